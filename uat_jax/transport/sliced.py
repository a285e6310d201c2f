"""The sliced distance, with an estimate of what rounding can do to it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from ..arrays import divide, einsum
from ..measure import Measure
from .clouds import Scalar, coincide, root, without_padding

_TOLERANCE = 0.01  # of the rounding error, relative to the distance

# The positions and the weights of a cloud's projection, from left to right.
Line = tuple[Float[Array, " n"], Float[Array, " n"]]


@partial(jax.jit, static_argnums=(2, 3))
def sliced_with_check(
    mu: Measure, nu: Measure, p: float, directions: int, key: PRNGKeyArray
) -> tuple[Scalar, Bool[Array, ""]]:
    """(mean over random directions θ of W_p(θ♯μ, θ♯ν)^p)^{1/p}, and whether rounding spares it."""
    same = coincide(mu, nu)
    mu, nu = without_padding(mu, nu)
    # Unlike the mean, the median takes away a common offset without following an outlier.
    origin = jnp.quantile(jax.lax.stop_gradient(mu.points), 0.5, 0, method="lower", keepdims=True)
    x, y = mu.points - origin, nu.points - origin
    theta = jax.random.normal(key, (directions if mu.d > 1 else 1, mu.d), x.dtype)
    theta /= jnp.linalg.norm(theta, axis=1, keepdims=True)
    eps = float(jnp.finfo(x.dtype).eps)

    def along(direction: Float[Array, " d"]) -> Float[Array, " 3"]:
        """The distance, then the same with the cumulative weights rounded each way."""
        left, right = _project(x, mu.weights, direction), _project(y, nu.weights, direction)
        distances = jnp.stack([_monotone(left, right, p, shift * eps) for shift in (0, -1, 1)])
        if mu.n != nu.n:
            return distances
        # Equal weights round alike, so the plan pairs the atoms off.
        paired = _norm(left[0] - right[0], left[1], p)
        exact = distances[0] + jax.lax.stop_gradient(paired - distances[0])
        return jnp.where((left[1] == right[1]).all(), exact, distances)

    shares = jnp.full(len(theta), 1 / len(theta), x.dtype)
    value, *rounded = (_norm(each, shares, p) for each in jax.vmap(along)(theta).T)
    error = jnp.abs(jnp.stack(rounded) - value).max()
    for points, weights in ((x, mu.weights), (y, nu.weights)):
        error += eps * _norm(jnp.abs(points).max(1), weights, p)
    return jnp.where(same, 0, value), same | (error <= _TOLERANCE * value)


def _project(points: Float[Array, "n d"], weights: Float[Array, " n"], direction: Array) -> Line:
    positions = einsum("nd,d->n", points, direction)
    order = jnp.argsort(positions)
    return positions[order], weights[order]


def _monotone(left: Line, right: Line, p: float, shift: float) -> Scalar:
    """W_p on a line, with the left cumulative weights raised by `shift` and the right lowered."""
    (x, a), (y, b) = left, right
    a_levels, b_levels = (jnp.minimum(weights.cumsum()[:-1], 1) for weights in (a, b))
    levels = jnp.clip(jnp.concatenate([a_levels + shift, b_levels - shift]), 0, 1)
    order = jnp.argsort(levels)
    masses = jnp.diff(levels[order], prepend=0, append=1)
    # Each level ends an atom of one cloud, so i + j counts the levels that have passed.
    i = jnp.cumulative_sum(order < len(x) - 1, dtype=int, include_initial=True)
    j = jnp.arange(len(masses)) - i
    return _norm(x[i] - y[j], masses, p)


def _norm(values: Float[Array, " k"], masses: Float[Array, " k"], p: float) -> Scalar:
    """(Σ masses · |values|^p)^{1/p}, without overflow or underflow at any p."""
    lengths = jnp.abs(values)
    longest = jax.lax.stop_gradient(jnp.where(masses > 0, lengths, 0).max())
    # Terms without mass have a gradient in it, so they are kept, but must stay finite.
    ratios = divide(lengths, longest)
    ratios = jnp.where(masses > 0, ratios, jnp.minimum(ratios, 1e12 ** (1 / p)))
    return longest * root((masses * root(ratios, 1 / p)).sum(), p)
