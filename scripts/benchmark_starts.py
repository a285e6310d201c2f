"""What makes a good start for Gauss–Newton: depth 4 on causal `standardize`, from random weights.

    .venv/bin/python scripts/benchmark_starts.py

`spread` changes the MLPs and the attention. Each change is tried alone, and both together. The
sharpness is the largest total variation, in any layer, between a head's weights and even ones,
averaged over the tokens of one context, after the steps.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy.stats import spearmanr

from uat_jax import Measure, MeasureTransformer, contexts, refine, targets
from uat_jax.analysis.inside import attention_weights, through_layers
from uat_jax.refinement import spread

TARGET, SAMPLE = targets.Standardize(), contexts.Generated(1, True)
STARTS = {
    "the usual weights": (),
    "steeper hidden units": ("mlp",),
    "even attention": ("attention",),
    "both": ("mlp", "attention"),
}


def start(seed: int, parts: tuple[str, ...]) -> MeasureTransformer:
    rngs = nnx.Rngs(seed)
    model = MeasureTransformer(1, 1, depth=4, rngs=rngs)
    for block, changed in zip(model.blocks, spread(model, rngs).blocks, strict=True):
        for part in parts:
            setattr(block, part, getattr(changed, part))
    return model


def rel_rmse(model: MeasureTransformer) -> jax.Array:
    batch = jax.vmap(lambda key: SAMPLE(key, 32))(jax.random.split(jax.random.key(1), 256))
    answers, truth = jax.vmap(model)(batch), jax.vmap(TARGET)(batch)
    return jnp.linalg.norm(answers - truth) / jnp.linalg.norm(truth)


def sharpness(model: MeasureTransformer) -> jax.Array:
    layers = through_layers(model, Measure(jnp.linspace(-1, 1, 16)[:, None]))
    gaps = [
        jnp.abs(attention_weights(block.attention, mu) - 1 / mu.n).sum(-1).mean() / 2
        for block, mu in zip(model.blocks, layers[:-1], strict=True)
    ]
    return jnp.array(gaps).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    @nnx.jit
    def outcome(model: MeasureTransformer) -> jax.Array:
        model = refine(model, TARGET, SAMPLE, key=jax.random.key(0), steps=options.steps)
        return jnp.array([rel_rmse(model), sharpness(model)])

    print(
        "| start | median `rel_rmse` | least | largest | median sharpness |\n|---|---|---|---|---|"
    )
    outcomes = []
    for name, parts in STARTS.items():
        outcomes.append([outcome(start(seed, parts)) for seed in range(options.seeds)])
        errors, gaps = np.transpose(outcomes[-1])
        cells = [f"{value:.1e}" for value in np.quantile(errors, [0.5, 0, 1])]
        print(f"| {name} | {' | '.join(cells)} | {np.median(gaps):.2f} |", flush=True)
    correlation = spearmanr(np.concatenate(outcomes)).statistic
    print(f"The rank correlation of error and sharpness is {correlation:.2f}.")


if __name__ == "__main__":
    main()
