"""Training depth 8 on causal `standardize`: the runner's loop beside plain PyTorch with Adam.

    .venv/bin/pip install torch
    .venv/bin/python scripts/benchmark_training.py

Both start from the same weights, see the same batches and are judged on the same contexts of 32
tokens. Each side trains the seeds one after another in this process. Our time includes making the
batches and all compilation, with no cache on disk, so the first seed compiles for the others, as in
a sweep. PyTorch gets its batches for free.
The default steps and rates are each side's tuned way to a rel_rmse of 1e-2.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from torch.nn.functional import silu

from experiments.jobs import plan
from experiments.jobs.execute import train
from experiments.optimizers import warmup_then_decay
from experiments.settings import sweep
from experiments.store.checkpoints import Checkpoints
from experiments.training.first_order import steps_per_scan
from experiments.training.problem import Example


def jobs_for(seeds: int, *overrides: str) -> list[plan.Job]:
    fixed = [
        "+exp=causal",
        "model.depth=8",
        "refine=none",
        "baselines=[]",
        "eval.sizes=[32]",
        "eval.contexts=2048",
    ]
    return plan.plan(sweep.expand([*fixed, f"seed=range({seeds})", *overrides]))


def rel_rmse(answers: Any, examples: Example) -> float:
    share, y = np.asarray(examples.share)[..., None], np.asarray(examples.y)
    return float(np.sqrt((share * (np.asarray(answers) - y) ** 2).sum() / (share * y**2).sum()))


def ours(job: plan.Job) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        params, _ = train(job, Checkpoints(Path(folder)), lambda _: None)
        seconds = time.perf_counter() - start
    examples = job.eval_sets[0].judged
    return seconds, rel_rmse(job.learner.predict(params, examples), examples)


class TorchTransformer(torch.nn.Module):
    """A theorem-size `MeasureTransformer` with one head, from its weights."""

    def __init__(self, model: Any) -> None:
        super().__init__()

        def linear(kernel: Any, bias: Any = None) -> torch.nn.Linear:
            layer = torch.nn.Linear(*kernel.shape, bias=bias is not None)
            layer.weight.data = torch.tensor(np.asarray(kernel).T.copy())
            if bias is not None:
                layer.bias.data = torch.tensor(np.asarray(bias))
            return layer

        def affine(layer: Any) -> torch.nn.Linear:
            return linear(layer.kernel[...], layer.bias[...])

        def block(b: Any) -> torch.nn.ModuleList:
            qkv = np.concatenate(
                [p[0] for p in (b.attention.query, b.attention.key, b.attention.value)]
            )
            return torch.nn.ModuleList(
                [linear(qkv.T), linear(b.attention.out[0].T), *map(affine, b.mlp.layers)]
            )

        self.lift, self.readout = affine(model.lift), affine(model.readout)
        self.blocks = torch.nn.ModuleList(map(block, model.blocks))

    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        x = self.lift(x)
        for qkv, out, up, down in self.blocks:
            q, k, v = qkv(x)[:, None].split(1, dim=-1)
            x = x + out(torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)[:, 0])
            x = x + down(silu(up(x)))
        return self.readout(x)


def as_tensors(examples: Example) -> list[torch.Tensor]:
    """The tokens, the log weights and mask as one bias, the targets and their shares."""
    mu: Any = jax.tree.map(np.asarray, examples.mu)
    with np.errstate(divide="ignore"):
        seen = mu.times[..., None, :] <= mu.times[..., None]
        bias = np.log(mu.weights[..., None, :] * seen)[..., None, :, :]
    return [torch.tensor(np.asarray(a)) for a in (mu.points, bias, examples.y, examples.share)]


def pytorch(job: plan.Job, steps: int, rate: float) -> tuple[float, float]:
    model = TorchTransformer(job.learner.untrained(job.config.seed))
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
    rates = np.asarray(warmup_then_decay(rate, steps, 0.05, "linear")(np.arange(steps))).tolist()
    seconds, scan = 0.0, steps_per_scan(job.config)
    for first in range(0, steps, scan):
        batches = as_tensors(job.problem.batches(job.config, first, scan))
        start = time.perf_counter()
        for rate, x, bias, y, share in zip(rates[first:], *batches, strict=False):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            (share * ((model(x, bias) - y) ** 2).sum(-1)).sum(-1).mean().sqrt().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
        seconds += time.perf_counter() - start
    examples = job.eval_sets[0].judged
    with torch.no_grad():
        return seconds, rel_rmse(model(*as_tensors(examples)[:2]), examples)


def print_row(name: str, a: float, a_error: float, b: float, b_error: float) -> None:
    cells = f"{a:.1f} | {a_error:.2e} | {b:.1f} | {b_error:.2e} | {b / a:.1f}"
    print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--rate", type=float, default=2e-2)
    parser.add_argument("--torch-steps", type=int, default=6000)
    parser.add_argument("--torch-rate", type=float, default=1e-2)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    print("| seed | uat-jax: s | rel_rmse | PyTorch: s | rel_rmse | ratio |\n" + "|---" * 6 + "|")
    settings = f"train.steps={options.steps}", f"optimizer.learning_rate={options.rate}"
    rows = []
    for job in jobs_for(options.seeds, *settings):
        rows.append((*ours(job), *pytorch(job, options.torch_steps, options.torch_rate)))
        print_row(str(job.config.seed), *rows[-1])
    totals, medians = np.sum(rows, axis=0), np.median(rows, axis=0)
    print_row("all, and the median error", totals[0], medians[1], totals[2], medians[3])


if __name__ == "__main__":
    main()
