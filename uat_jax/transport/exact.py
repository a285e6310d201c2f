"""Exact distances from POT, in float64 on the host."""

from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from ..measure import Measure
from .certified import solve


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def exact(
    mu: Measure, nu: Measure, p: float, max_iterations: int
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """W_p, and whether it is proved to be the optimum."""
    arrays = mu.points, mu.weights, nu.points, nu.weights
    dtype = jnp.result_type(*arrays)

    def on_host(*arrays: Any) -> tuple[np.ndarray, np.ndarray]:
        x, a, y, b = (np.asarray(array, np.float64) for array in arrays)
        value, converged = solve(x, a, y, b, p, max_iterations)
        return np.asarray(value, dtype), np.asarray(converged)

    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return jax.tree.map(jnp.asarray, on_host(*arrays))
    shapes = jax.ShapeDtypeStruct((), dtype), jax.ShapeDtypeStruct((), bool)
    return jax.pure_callback(on_host, shapes, *arrays, vmap_method="sequential")


@exact.defjvp
def _no_gradient(*_: Any) -> NoReturn:
    raise TypeError('The exact distance has no gradient. Pass method="sinkhorn" or "sliced".')
