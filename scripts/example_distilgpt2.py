"""One attention layer of distilgpt2 as Γ: its output on real text, and its sampling error.

It needs the extra `pretrained`, and downloads the model once.
See docs/library.md#pretrained-layers.
"""

import argparse
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from experiments.datafiles.read import decode
from experiments.errors import InputError, describe, warn
from experiments.figures import Canvas, Exhibit, publish
from experiments.store import results
from experiments.system import files
from uat_jax import Measure, pretrained
from uat_jax.analysis import fit_rate

FEWEST_TOKENS = 64
TOLERANCE = 1e-4  # Rounding in float32 stays far below it, and a wrong layer far above.
SIZES = 2 ** np.arange(4, 19)
DRAWS = 32


class Recording(NamedTuple):
    """A layer, with what went into the model's own implementation of it and what came out.

    Attributes:
        tokens_read: 1 / Σⱼ aⱼ² for the attention a, as a median over the heads and last queries.
    """

    layer: pretrained.LoadedAttention
    inputs: Float[np.ndarray, "N d"]
    outputs: Float[np.ndarray, "N d"]
    tokens_read: float


def last_tokens(size: int) -> slice:
    """The queries of the sampling error, which see nearly all of the context."""
    return slice(size - size // 16, size)


def read_text(path: Path | None, encoding: str | None) -> str:
    if path is None:  # Two chapters of Python's language reference, which every Python has.
        words = (topics["objects"] + topics["execmodel"]).split()
        return " ".join(word for word in words if word.strip("*="))
    try:
        text = decode(path.expanduser().read_bytes(), encoding, ())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --text.") from error
    except InputError as error:
        raise InputError(
            f"{path} is not plain text{f' in {encoding}' if encoding else ''}. Save it as UTF-8, "
            "or name its encoding with --encoding."
        ) from error
    return "\n".join(text.splitlines()).strip()


def load_model(name: str, index: int) -> tuple[Any, Any]:
    """The tokenizer and the model, whose config is checked before its weights are downloaded."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError(
            "This example needs torch and transformers. Run `scripts/setup pretrained`; "
            "docs/library.md#pretrained-layers says how to get the small CPU build of torch first."
        )
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type != "gpt2":
            raise InputError(
                f"{name} is a {config.model_type} model, and this example reads GPT-2's layers. "
                "For others, see uat_jax.pretrained.from_matrices."
            )
        if not 0 <= index < config.n_layer:
            raise InputError(f"{name} has no layer {index}. Choose 0 to {config.n_layer - 1}.")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not tokenizer("a").input_ids:  # Without its files, it loads with no vocabulary.
            raise InputError(f"{name} holds no tokenizer. Save the model's own beside it.")
        settings = {"dtype": "float32", "attn_implementation": "eager"}
        return tokenizer, transformers.GPT2Model.from_pretrained(name, **settings)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load {name}. Check the name and the connection, or pass a folder that holds "
            f"the model. {describe(error)}"
        ) from error


def record(tokenizer: Any, model: Any, index: int, text: str) -> Recording:
    import torch

    config, attention = model.config, model.h[index].attn
    ids = tokenizer(text, truncation=True, max_length=config.n_positions).input_ids
    if len(ids) < FEWEST_TOKENS:
        raise InputError(f"Give a text of {FEWEST_TOKENS} tokens or more. This has {len(ids)}.")
    if len(ids) < config.n_positions:
        warn(f"the text fills only {len(ids)} of the model's {config.n_positions} positions.")
    print(f"text: {len(ids):,} tokens, from {text[:60]!r}")

    seen = {}
    model.h[index].ln_1.register_forward_hook(lambda _, __, y: seen.update(inputs=y[0]))
    attention.register_forward_hook(lambda _, __, y: seen.update(outputs=y[0][0], shares=y[1][0]))
    with torch.no_grad():
        model(torch.tensor([ids]), use_cache=False)

    state = {  # GPT-2 stores its matrices as [inputs, outputs].
        "in_proj_weight": attention.c_attn.weight.T,
        "in_proj_bias": attention.c_attn.bias,
        "out_proj.weight": attention.c_proj.weight.T,
        "out_proj.bias": attention.c_proj.bias,
    }
    scale = attention.head_dim**-0.5 if config.scale_attn_weights else 1
    scale /= index + 1 if config.scale_attn_by_inverse_layer_idx else 1
    layer = pretrained.from_torch(state, heads=config.n_head, scale=scale)
    read = 1 / seen["shares"][:, last_tokens(len(ids))].square().sum(-1)
    return Recording(layer, seen["inputs"].numpy(), seen["outputs"].numpy(), read.median().item())


def agreement(recording: Recording) -> dict[str, float]:
    """Γ against the model's own layer, under the causal mask, at every token."""
    layer, inputs, outputs, _ = recording
    errors = np.asarray(jax.jit(layer)(Measure(inputs, times=np.arange(len(inputs))))) - outputs
    return {
        "rel_rmse": float(np.linalg.norm(errors) / np.linalg.norm(outputs)),
        "max_error": float(np.linalg.norm(errors, axis=1).max()),
    }


def sampling_errors(recording: Recording, seed: int) -> pd.DataFrame:
    """The layer on n tokens drawn with replacement, against the layer on the whole context."""
    layer, inputs, *_ = recording
    size, rng = len(inputs), np.random.default_rng(seed)
    mu, last = Measure(inputs, times=np.arange(size)), last_tokens(size)

    @jax.jit
    @jax.vmap
    def answers(weights: jax.Array) -> jax.Array:
        # A sample is the same atoms weighted by their counts, so every n costs the same.
        return layer(mu.replace(weights=weights), mu.points[last], mu.times[last])

    whole, rows = np.asarray(answers(np.ones((1, size))))[0], []
    for n in SIZES:
        counts = rng.multinomial(n, np.full(size, 1 / size), DRAWS)
        errors = np.linalg.norm(np.asarray(answers(counts / n)) - whole, axis=(1, 2))
        rows += [{"n": n, "value": float(error / np.linalg.norm(whole))} for error in errors]
    return results.over_seeds(pd.DataFrame(rows)).drop(columns="method")


def rates(summary: pd.DataFrame, size: int) -> pd.DataFrame:
    """Fitted on either side of the context's size, where a sample begins to hold most tokens."""
    rows = []
    for _, own in summary.groupby(summary.n > size):
        rate = fit_rate(own.n, own["median"])
        fit = {"exponent": rate.exponent, "low": rate.low, "high": rate.high, "theory": -0.5}
        rows.append({"from n": own.n.min(), "to n": own.n.max()} | fit)
    return pd.DataFrame(rows)


def exhibits(
    subject: str, recording: Recording, match: dict[str, float], summary: pd.DataFrame
) -> Iterator[Exhibit]:
    size, last = len(recording.inputs), last_tokens(len(recording.inputs))
    caption = f"{subject}: Γ against the model's own output, in float32."
    yield Exhibit("agreement", caption, pd.DataFrame([{"tokens": size} | match]))

    canvas = Canvas(f"Sampling error of {subject}", 1, height=2.8)
    (axes,) = canvas.panels
    canvas.lines(axes, summary, "n", name="the layer on a sample")
    axes.lines[0].set_markevery(1)
    ends = np.array([SIZES[0], SIZES[-1]])
    guide = 0.6 * summary["min"].min() * (ends / ends[1]) ** -0.5
    axes.plot(ends, guide, color="0.3", linestyle=":", label="$n^{-1/2}$")
    axes.axvline(size, color="0.5", linewidth=0.7, label=f"the context's {size:,} tokens")
    axes.set(xlabel="tokens drawn, $n$", ylabel="relative RMSE")
    note = f"Median and range of {DRAWS} draws."
    caption = (
        f"{subject}, on n tokens drawn with replacement from a context of {size:,}, against the "
        f"whole context. The queries are its last {last.stop - last.start} tokens. {note}"
    )
    table = summary.rename(columns={"seeds": "draws"})
    yield Exhibit("sampling_error", caption, table, canvas.finish(note))

    caption = (
        "The exponent of n in the median sampling error, with its 95% interval. A typical head "
        f"spreads its attention over {recording.tokens_read:.1f} of the {size:,} tokens."
    )
    yield Exhibit("sampling_rates", caption, rates(summary, size))


def run(options: argparse.Namespace) -> int:
    text, folder = read_text(options.text, options.encoding), options.output_dir.expanduser()
    if options.seed < 0:
        raise InputError(f"--seed must be 0 or more, got {options.seed}.")
    files.require_writable(folder)
    local = Path(options.model).expanduser()
    name = str(local.resolve()) if local.is_dir() else options.model
    recording = record(*load_model(name, options.layer), options.layer, text)
    match = agreement(recording)
    if not match["rel_rmse"] < TOLERANCE:
        print(f"error: Γ is {match['rel_rmse']:.2g} away from the model's layer.", file=sys.stderr)
        return 1
    subject = f"{Path(name).name}, attention layer {options.layer}"
    found = subject, recording, match, sampling_errors(recording, options.seed)
    wide, narrow = ((("", exhibit) for exhibit in exhibits(*found)) for _ in range(2))
    figures, tables = publish(wide, folder, narrow)
    for text in (*tables, f"figure: {figures[0]}"):
        print(f"\n{text}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a GPT-2 on Hugging Face, or its folder"
    )
    parser.add_argument("--layer", type=int, default=2, help="from 0; by default 2")
    parser.add_argument("--text", type=Path, help="a text file; by default, Python's reference")
    parser.add_argument("--encoding", help="of --text, if it is not Unicode or Windows-1252")
    parser.add_argument("--seed", type=int, default=0, help="of the draws")
    parser.add_argument("--output-dir", "-o", type=Path, default=Path("outputs/distilgpt2"))
    try:
        return run(parser.parse_args())
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
