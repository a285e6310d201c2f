"""The time of one layer of each linear family at n and at 10 n tokens, beside softmax.

    .venv/bin/python scripts/benchmark_families.py [--tokens 2048]

Forward and backward in float32, with a width of 16 and two heads of size 8. The exit status is 1
if a linear family takes more than 15 times as long at 10 times the tokens.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from flax import nnx

from uat_jax import Measure, MeasureAttention
from uat_jax.attention import (
    CircularConvolution,
    KernelAttention,
    Linformer,
    SkyFormer,
    SparseAttention,
    kernels,
    patterns,
)

WIDTH, HEADS, SIZE = 16, 2, 8
LIMIT = 15


def families(n: int) -> dict[str, Callable[..., nnx.Module]]:
    return {
        "softmax": MeasureAttention,
        "Performer": partial(KernelAttention, kernel=kernels.Performer(16)),
        "exp⟨w, x + y⟩": partial(KernelAttention, kernel=kernels.ExpSum()),
        "ReLU linear": partial(KernelAttention, kernel=kernels.ReLU()),
        "Nyström": partial(SkyFormer, landmarks=16),
        "Linformer": partial(Linformer, n=n, rank=16),
        "Longformer": partial(SparseAttention, pattern=patterns.longformer(n, 4, 1)),
        "BigBird": partial(SparseAttention, pattern=patterns.bigbird(n, 4, 1, 2)),
        "dihedral": partial(SparseAttention, pattern=patterns.dihedral(n, 4)),
        "cyclic": partial(SparseAttention, pattern=patterns.cyclic(n, 4)),
        "convolution": partial(CircularConvolution, n=n, window=4),
    }


def milliseconds(name: str, n: int, masked: bool) -> float:
    """The median of at least three calls and half a second, after one that compiles."""
    graph, state = nnx.split(families(n)[name](WIDTH, HEADS, SIZE, SIZE, rngs=nnx.Rngs(0)))
    points = np.random.default_rng(0).uniform(-1, 1, (n, WIDTH))
    mu = Measure(points, times=np.arange(n) if masked else None)
    step = jax.jit(jax.grad(lambda state, mu: (nnx.merge(graph, state)(mu) ** 2).mean()))
    jax.block_until_ready(step(state, mu))
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        jax.block_until_ready(step(state, mu))
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=2048, help="the smaller length, n")
    parser.add_argument("--only", nargs="+", choices=list(families(8)), help="the families to time")
    arguments = parser.parse_args()
    n, slow = arguments.tokens, []
    sizes = f"{n:,} | {10 * n:,} | ratio"
    print(f"| family | {sizes} | masked, {sizes} |\n|{'---|' * 7}")
    for name in arguments.only or families(n):
        cells = []
        for masked in (False, True):
            short, long = (milliseconds(name, size, masked) for size in (n, 10 * n))
            cells += [f"{short:.2f}", f"{long:.1f}", f"{long / short:.1f}"]
            if name != "softmax" and long > LIMIT * short:
                slow.append(name + " masked" * masked)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if slow:
        sys.exit(f"More than {LIMIT} times as long: {', '.join(slow)}.")


if __name__ == "__main__":
    main()
