"""Exact distances from POT, in float64 on the host."""

import warnings
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import ot
from jax import Array
from jaxtyping import Bool, Float
from scipy.spatial.distance import cdist

from ..measure import Measure


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def exact(
    mu: Measure, nu: Measure, p: float, max_iterations: int
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """W_p, and whether the simplex method reached the optimum."""
    arrays = mu.points, mu.weights, nu.points, nu.weights
    dtype = jnp.result_type(*arrays)

    def on_host(*arrays: Any) -> tuple[np.ndarray, np.ndarray]:
        x, a, y, b = (np.asarray(array, np.float64) for array in arrays)
        value, converged = solve(x[a > 0], a[a > 0], y[b > 0], b[b > 0], p, max_iterations)
        return np.asarray(value, dtype), np.asarray(converged)

    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return jax.tree.map(jnp.asarray, on_host(*arrays))
    shapes = jax.ShapeDtypeStruct((), dtype), jax.ShapeDtypeStruct((), bool)
    return jax.pure_callback(on_host, shapes, *arrays, vmap_method="sequential")


@exact.defjvp
def _no_gradient(*_: Any) -> NoReturn:
    raise TypeError('The exact distance has no gradient. Pass method="sinkhorn" or "sliced".')


def solve(
    x: np.ndarray, a: np.ndarray, y: np.ndarray, b: np.ndarray, p: float, max_iterations: int
) -> tuple[float, bool]:
    if not (len(a) and len(b) and all(np.isfinite(array).all() for array in (x, a, y, b))):
        return np.nan, False
    a, b = a / a.sum(), b / b.sum()
    # The simplex method compares costs with an absolute tolerance, so they must be of order 1.
    scale = np.ptp(np.concatenate([x, y]), axis=0).max() or 1.0
    x, y = (x - x[0]) / scale, (y - x[0]) / scale
    if x.shape[1] == 1:
        return scale * float(ot.wasserstein_1d(x[:, 0], y[:, 0], a, b, p=p)) ** (1 / p), True
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "numItermax")  # reported as not converged instead
        cost, log = ot.emd2(a, b, cdist(x, y) ** p, numItermax=max_iterations, log=True)
    return scale * max(float(cost), 0.0) ** (1 / p), log["result_code"] == 1
