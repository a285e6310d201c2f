"""How fast samples approach their law, and how fast a transformer's output on them does."""

from collections.abc import Sequence

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from ..analysis import fit_rate
from ..errors import ArgumentError
from ..measure import Measure
from ..transformer import MeasureTransformer
from ..transport import wasserstein
from .comparison import (
    CLOSED_FORM,
    ERRORS,
    Outcome,
    curve,
    furthest,
    require_float64,
    standard_error,
)

Distances = Float[np.ndarray, "samples sizes"]

_LINE_SIZES = np.array([4, 16, 64])
_CELLS = 2**10  # midpoints that stand in for U[0, 1] against samples
_FINE_CELLS = 2**16  # and against midpoints, where no noise hides their own error
_QUERIES = 8


def wasserstein_rates(seed: int, sizes: Sequence[int], samples: int, pairs: int) -> Outcome:
    """W₂² on a line, W_p in a cube, and a transformer's output in that cube.

    Args:
        sizes: The n over which an exponent is fitted.
        samples: The clouds of each size on the line, and the pairs of them for the transformer.
        pairs: The pairs of clouds of each size for W_p in a cube, which costs far more.
    """
    require_float64()
    n = np.unique(sizes)
    if len(n) < 2 or n[0] < 1 or min(samples, pairs) < 2:
        raise ArgumentError(
            "An exponent and its error need two positive sizes, two samples and two pairs, got "
            f"sizes={list(sizes)}, samples={samples} and pairs={pairs}."
        )
    rngs = np.random.default_rng(seed).spawn(4)
    parts = [
        _line(rngs[0], samples),
        _cube(rngs[1], n, pairs, p=1, d=3),
        _cube(rngs[2], n, pairs, p=2, d=5),
        _transformer(rngs[3], n, samples, d=5),
    ]
    return Outcome(
        [c for part in parts for c in part.comparisons], [p for part in parts for p in part.points]
    )


def _midpoints(n: int) -> Measure:
    return Measure((np.arange(n)[:, None] + 0.5) / n)


def _line(rng: np.random.Generator, samples: int) -> Outcome:
    def square(mu: Measure, nu: Measure) -> float:
        return float(wasserstein(mu, nu).value) ** 2

    n, uniform = _LINE_SIZES, _midpoints(_CELLS)
    drawn = np.array(
        [[square(Measure(rng.random((k, 1))), uniform) for k in n] for _ in range(samples)]
    ).mean(0)
    # n·W₂² is Cramér and von Mises's statistic, whose variance is (4n − 3)/(180n).
    errors = np.sqrt((4 * n - 3) / (180 * n) / samples)
    allowed = ERRORS * errors + n / (12 * _CELLS**2)
    even = np.array([square(_midpoints(k), _midpoints(_FINE_CELLS)) for k in n])
    # The grid's own share is (n/M)²/12 exactly, and twice that keeps rounding off the edge.
    grid = 2 * (n / _FINE_CELLS) ** 2 / 12
    return Outcome(
        [
            furthest("n W₂², samples", CLOSED_FORM, 1 / 6, n * drawn, allowed, "4 SE + grid"),
            furthest("n² W₂², midpoints", CLOSED_FORM, 1 / 12, n**2 * even, grid, "grid"),
        ],
        curve("line", "samples", n, 1 / (6 * n), drawn, errors / n)
        + curve("line", "midpoints", n, 1 / (12 * n**2), even),
    )


def _cube(rng: np.random.Generator, sizes: np.ndarray, pairs: int, p: int, d: int) -> Outcome:
    """Two samples are between one and two times as far apart as one is from the law."""

    def distance(n: int) -> float:
        first, second = map(Measure, rng.uniform(-1, 1, (2, n, d)))
        return float(wasserstein(first, second, p, "exact").value)

    distances = np.array([[distance(n) for n in sizes] for _ in range(pairs)])
    # The cube's faces add a share of order n^{−1/d}, whose slope in log n is 1/d of that.
    boundary = _middle(sizes) ** (-1 / d) / d
    name = f"W{'₁₂'[p - 1]}, d = {d}"
    return _exponent(name, "Fournier, Guillin", -1 / d, sizes, distances, boundary, "faces")


def _transformer(rng: np.random.Generator, sizes: np.ndarray, samples: int, d: int) -> Outcome:
    """The RMS difference between an untrained transformer's outputs on two samples."""
    seed, x = rng.integers(2**31), rng.uniform(-1, 1, (_QUERIES, d))
    model = MeasureTransformer(d, 1, depth=2, rngs=nnx.Rngs(int(seed)))
    answers = jax.jit(lambda batch: jax.lax.map(lambda mu: model(mu, x), batch))

    def differences(n: int) -> np.ndarray:
        # Padding to one size lets the model be compiled only once.
        points = rng.uniform(-1, 1, (2 * samples, sizes[-1], d))
        weights = np.broadcast_to(np.arange(sizes[-1]) < n, points.shape[:2])
        y = np.asarray(answers(Measure(points, weights))).reshape(2, samples, -1)
        return np.sqrt(np.square(y[0] - y[1]).mean(1))

    distances = np.column_stack([differences(n) for n in sizes])
    return _exponent(
        "transformer", "central limit", -0.5, sizes, distances, 1 / _middle(sizes), "1/n"
    )


def _middle(sizes: np.ndarray) -> float:
    return float(np.exp(np.log(sizes).mean()))


def _exponent(
    name: str,
    source: str,
    theirs: float,
    sizes: np.ndarray,
    distances: Distances,
    bias: float,
    why: str,
) -> Outcome:
    """Each sample gives an exponent of its own, and their scatter gives the standard error."""
    exponents = np.array([fit_rate(sizes, row).exponent for row in distances])
    allowed = ERRORS * standard_error(exponents) + bias
    comparison = furthest(
        f"{name}, exponent", source, theirs, exponents.mean(), allowed, f"4 SE + {why}"
    )
    logs = np.log(distances)
    # Only the slope is known, so both curves are 1 at the middle size.
    ours, known = np.exp(logs.mean(0) - logs.mean()), (sizes / _middle(sizes)) ** theirs
    return Outcome(
        [comparison], curve("rates", name, sizes, known, ours, ours * standard_error(logs))
    )
