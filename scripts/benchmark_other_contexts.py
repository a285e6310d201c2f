"""The rel_rmse of trained masked models with d = 1 on sequences unlike those they trained on.

    .venv/bin/python scripts/benchmark_other_contexts.py outputs/causal/runs/*depth8*

Each generator gives 1,024 sequences of 32 equal-weight tokens at the times 0, 1, 2, ...
"""

import argparse

import jax
import numpy as np

import experiments
from uat_jax import Measure

SHAPE = (1024, 32, 1)


def sequences() -> dict[str, np.ndarray]:
    rng, steps = np.random.default_rng(0), np.arange(SHAPE[1])[:, None]

    def each(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (SHAPE[0], 1, 1))

    return {
        "uniform": rng.uniform(-1, 1, SHAPE),
        "sorted uniform": np.sort(rng.uniform(-1, 1, SHAPE), axis=1),
        "random signs": rng.choice([-1.0, 1.0], SHAPE),
        "Beta(0.3, 0.3)": 2 * rng.beta(0.3, 0.3, SHAPE) - 1,
        "narrow Gaussian": each(-0.8, 0.8) + rng.normal(0, 0.05, SHAPE),
        "random walk": rng.normal(0, 0.2, SHAPE).cumsum(1),
        "sine": np.sin(steps * each(0, 1) + each(0, 2 * np.pi)),
        "noisy jump": np.where(steps < each(0, 32), each(-1, 1), each(-1, 1))
        + rng.normal(0, 0.05, SHAPE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", help="run folders")
    runs = [experiments.load(path) for path in parser.parse_args().runs]
    maps = [[jax.jit(jax.vmap(f)) for f in (run.model, run.target)] for run in runs]
    for name, points in sequences().items():
        mu = Measure(points.clip(-1, 1), times=np.tile(np.arange(SHAPE[1]), (SHAPE[0], 1)))
        errors = [np.linalg.norm(f(mu) - g(mu)) / np.linalg.norm(g(mu)) for f, g in maps]
        print(f"{name:16}", *(f"{error:.1e}" for error in errors))


if __name__ == "__main__":
    main()
