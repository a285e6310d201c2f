"""Our value beside a known one, and the rules that the tolerances share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Float

from ..attention import MeasureAttention
from ..errors import ArgumentError

ROUNDING = 1e-12  # a few thousand roundings in float64, on numbers of order 1
ERRORS = 4  # standard errors: a correct normal estimate misses once in 16,000 times
CLOSED_FORM = "closed form"


class Comparison(NamedTuple):
    """`ours` should be within `tolerance` of `theirs`, or with `at_most` not further above it.

    Attributes:
        source, basis: Where `theirs` and the tolerance come from, in a few words.
    """

    quantity: str
    source: str
    theirs: float
    ours: float
    tolerance: float
    basis: str
    at_most: bool = False

    @property
    def gap(self) -> float:
        difference = self.ours - self.theirs
        return float(np.maximum(difference, 0) if self.at_most else abs(difference))

    @property
    def within(self) -> bool:
        """Never true for a value that is not finite."""
        return bool(np.isfinite([self.ours, self.tolerance]).all() and self.gap <= self.tolerance)


class Point(NamedTuple):
    """A point of a curve, with the standard error of `ours` if that is random."""

    panel: str
    series: str
    x: float
    theirs: float
    ours: float
    error: float


class Outcome(NamedTuple):
    comparisons: list[Comparison]
    points: list[Point]


def furthest(
    quantity: str,
    source: str,
    theirs: ArrayLike,
    ours: ArrayLike,
    tolerance: ArrayLike,
    basis: str,
    at_most: bool = False,
) -> Comparison:
    """The entry that uses most of its tolerance, so that it is within only if all are."""
    known, measured, allowed = (np.ravel(a) for a in np.broadcast_arrays(theirs, ours, tolerance))
    shares = (measured - known if at_most else np.abs(measured - known)) / allowed
    i = np.where(np.isfinite(shares), shares, np.inf).argmax()
    values = float(known[i]), float(measured[i]), float(allowed[i])
    return Comparison(quantity, source, *values, basis, at_most)


def curve(
    panel: str, series: str, x: ArrayLike, theirs: ArrayLike, ours: ArrayLike, error: ArrayLike = 0
) -> list[Point]:
    rows = np.column_stack(np.broadcast_arrays(x, theirs, ours, error)).tolist()
    return [Point(panel, series, *row) for row in rows]


def standard_error(samples: Float[np.ndarray, "samples ..."]) -> Float[np.ndarray, "..."]:
    """Of the mean along the first axis."""
    return samples.std(0, ddof=1) / len(samples) ** 0.5


def solve_ode(
    slope: Callable[[np.ndarray], np.ndarray], start: np.ndarray, times: Float[np.ndarray, " times"]
) -> Float[np.ndarray, "times ..."]:
    """SciPy's solution, far more precise than any tolerance that it is used with."""
    from scipy.integrate import solve_ivp  # slow to import

    solution = solve_ivp(
        lambda _, y: slope(y.reshape(start.shape)).ravel(),
        (0, times[-1]),
        start.ravel(),
        "DOP853",
        times,
        rtol=1e-12,
        atol=1e-14,
    )
    return solution.y.T.reshape(-1, *start.shape)


def head(
    query: Float[ArrayLike, "k d"], key: Float[ArrayLike, "k d"], value: Float[ArrayLike, "d d"]
) -> MeasureAttention:
    """Γ with one head of these weights, and W = I."""
    k, d = jnp.shape(query)
    layer = nnx.eval_shape(lambda: MeasureAttention(d, 1, k, d, rngs=nnx.Rngs(0)))
    layer.query, layer.key, layer.value, layer.out = (
        nnx.Param(jnp.asarray(matrix, float)[None]) for matrix in (query, key, value, np.eye(d))
    )
    return layer


def require_float64() -> None:
    if not jax.enable_x64.value:
        raise ArgumentError("The tolerances assume float64. Call this under jax.enable_x64(True).")
