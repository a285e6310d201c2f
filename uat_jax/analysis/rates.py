"""Power laws."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float


class Rate(NamedTuple):
    """y ≈ constant · x^exponent, and a 95% interval for the exponent."""

    exponent: float
    low: float
    high: float
    constant: float


def fit_rate(x: Float[ArrayLike, " points"], y: Float[ArrayLike, " points"]) -> Rate:
    """Least squares in the logarithms, with Student's interval, which is NaN for two points.

    The interval takes the points' errors as independent. All is NaN unless there are two distinct
    x, and every value is positive.
    """
    from scipy import stats  # slow to import

    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if len(np.unique(x)) < 2 or not (np.isfinite([x, y]) & (np.array([x, y]) > 0)).all():
        return Rate(np.nan, np.nan, np.nan, np.nan)
    line = stats.linregress(np.log(x), np.log(y))
    radius = stats.t.ppf(0.975, len(x) - 2) * line.stderr if len(x) > 2 else np.nan
    return Rate(line.slope, line.slope - radius, line.slope + radius, np.exp(line.intercept))
