"""What the differentiable distances share."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from ..measure import Measure

Scalar = Float[Array, ""]


def without_padding(mu: Measure, nu: Measure) -> tuple[Measure, Measure]:
    """Both as probabilities in one dtype, with their padding moved onto their heaviest atom."""
    dtype = jnp.result_type(mu.points, mu.weights, nu.points, nu.weights)

    def move(cloud: Measure) -> Measure:
        cloud = jax.tree.map(lambda array: array.astype(dtype), cloud)
        weights = cloud.probabilities
        heaviest = cloud.points[jnp.argmax(weights)][None]
        points = jnp.where(weights[:, None] > 0, cloud.points, heaviest)
        return cloud.replace(points=points, weights=weights)

    return move(mu), move(nu)


def coincide(mu: Measure, nu: Measure) -> Bool[Array, ""]:
    """Whether the two have the same atoms and weights, in any order and with any padding."""

    def table(cloud: Measure) -> Float[Array, "atoms d+1"]:
        cloud = jax.lax.stop_gradient(cloud).padded(max(mu.n, nu.n))
        weights = cloud.weights[:, None] / cloud.weights.max()
        rows = jnp.where(weights > 0, jnp.concatenate([cloud.points, weights], 1), 0)
        return rows[jnp.lexsort(rows.T)]

    return (table(mu) == table(nu)).all()


def root(value: Array, p: float) -> Array:
    """value^{1/p}, and 0 with a gradient of 0 from 0 down."""
    return jnp.where(value <= 0, 0, jnp.where(value <= 0, 1, value) ** (1 / p))
