"""The maximum and the sum of what each query sees. Unlike the mean, neither is continuous in μ."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from ..measure import Measure
from ..moments import in_order, mean, prefix_sums, sees_mass


def maximum(mu: Measure, t: Real[Array, " m"] | None) -> Float[Array, "#m d"]:
    """Each coordinate's maximum over the support of μ_t, or 0 where it is empty."""
    held = mu.replace(points=jnp.where(mu.weights[:, None] > 0, mu.points, -jnp.inf))
    if t is None:
        largest = held.points.max(0, keepdims=True)
    else:
        held, count = in_order(held, t)
        largest = jax.lax.cummax(held.points)[count - 1]
    return jnp.where(sees_mass(mu, t)[:, None], largest, 0)


def total(mu: Measure, t: Real[Array, " m"] | None) -> Float[Array, "#m d"]:
    """The mean of μ_t times the number of its atoms: their sum, if they weigh the same."""
    if t is None:
        atoms = (mu.weights > 0).sum(keepdims=True)
    else:
        ordered, count = in_order(mu, t)
        atoms = prefix_sums(jnp.where(ordered.weights > 0, 1, 0))[count]
    return atoms[:, None].astype(mu.points.dtype) * mean(mu, t)


POOLINGS = {"mean": mean, "sum": total, "max": maximum}
