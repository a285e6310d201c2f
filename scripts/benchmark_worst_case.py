"""The worst-case search beside 100,000 random contexts, on trained models.

    .venv/bin/python scripts/benchmark_worst_case.py outputs/worst_case/runs/*

The random contexts come from the built-in generator, each with all the queries of one training
example.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp

import experiments
from experiments.training.problem import ask
from uat_jax import worst_case
from uat_jax.contexts import Generated, truncate


def sampled(run: Any) -> float:
    config, n = run.config, run.config.train.tokens

    def largest(keys: jax.Array) -> jax.Array:
        mu = truncate(keys[0], Generated(config.data.dim, config.masked)(keys[1], n), 1)
        example = ask(run.target, mu, keys[2], config.queries, n)
        errors = jnp.linalg.norm(example.answer(run.model) - example.y, axis=1)
        return jnp.where(example.share > 0, errors, 0).max()

    keys = jax.random.split(jax.random.key(0), (100_000, 3))
    return float(jax.jit(lambda keys: jax.lax.map(largest, keys, batch_size=250).max())(keys))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", help="folders of finished runs")
    print("| run | masked | queries | search | random contexts |\n|---|---|---|---|---|")
    for run in map(experiments.load, parser.parse_args().runs):
        config = run.config
        found = worst_case(
            run.model,
            run.target,
            d=config.data.dim,
            n=config.train.tokens,
            key=jax.random.key(0),
            masked=config.masked,
            queries=config.queries,
            heavy_query=False,
        )
        cells = run.path.name, config.masked, config.queries, f"{found.error:.3g}"
        print("|", " | ".join(map(str, cells)), f"| {sampled(run):.3g} |", flush=True)


if __name__ == "__main__":
    main()
