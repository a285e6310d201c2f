"""The time and memory of a trained model on up to 2^20 tokens, and `attend`'s error there.

    .venv/bin/python scripts/benchmark_long_context.py outputs/causal/runs/*depth8-seed0*

Memory is the whole process's peak so far. The errors are against float64 NumPy at 64 queries,
relative to the largest value: `attend` on standard normal inputs, and then on the queries, keys
and values of each of the model's own layers.
"""

import argparse
import resource
import statistics
import sys
import time
from typing import Any

import jax
import numpy as np

import experiments
from uat_jax import Measure, attend, push_forward
from uat_jax.contexts import Generated

N = 2**20
CONTEXTS = 3


def error(q: Any, k: Any, v: Any, mu: Measure) -> float:
    """Of one scalar head, with mu's weights and times."""
    rows = np.unique(np.geomspace(1, mu.n, 64).astype(int) - 1)
    found = np.asarray(
        attend(*(a[:, None, None] for a in (q, k, v)), mu.weights, mu.times, mu.times)
    )
    q, k, v, weights = (np.asarray(a, np.float64) for a in (q, k, v, mu.weights))
    times = np.zeros(mu.n) if mu.times is None else np.asarray(mu.times)
    exact = []
    for i in rows:
        scores = np.where(times <= times[i], q[i] * k, -np.inf)
        kernel = weights * np.exp(scores - scores.max())
        exact.append(kernel @ v / kernel.sum())
    return np.abs(found[rows, 0, 0] - exact).max() / np.abs(exact).max()


def worst_layer_error(model: Any, mu: Measure) -> float:
    mu, errors = mu.replace(points=model.lift(mu.points)), []
    for block in model.blocks:
        matrices = block.attention.query, block.attention.key, block.attention.value
        errors.append(error(*(mu.points @ matrix[0, 0] for matrix in matrices), mu))
        mu = push_forward(block, mu)
    return max(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", help="the folder of a theorem-size transformer with d' = 1")
    run = experiments.load(parser.parse_args().run)
    model = jax.jit(run.model)
    print("| mask | tokens | seconds | peak GiB | error: normal | error: trained |")
    print("|---|---|---|---|---|---|")
    for masked in (True, False):
        sample = jax.jit(Generated(run.config.data.dim, masked), static_argnums=1)
        for n in (N // 100, N // 10, N):
            seconds = []
            for seed in (0, *range(CONTEXTS)):  # The first call compiles.
                mu = jax.block_until_ready(sample(jax.random.key(seed), n))
                start = time.perf_counter()
                model(mu).block_until_ready()
                seconds.append(time.perf_counter() - start)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peak /= 2**30 if sys.platform == "darwin" else 2**20
            errors = "| |"
            if n == N:
                plain = Measure(mu.points, times=np.arange(n) if masked else None)
                normal = error(*np.random.default_rng(0).standard_normal((3, n), np.float32), plain)
                errors = f"{normal:.0e} | {worst_layer_error(run.model, mu):.0e} |"
            mask = "causal" if masked else "none"
            print(f"| {mask} | {n:,} | {statistics.mean(seconds[1:]):.2f} | {peak:.2f} | {errors}")


if __name__ == "__main__":
    main()
