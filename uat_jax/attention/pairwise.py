"""Integrals of any kernel, pair by pair: quadratic in time, linear in memory."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Real

from ..arrays import divide, einsum
from ..measure import Measure

LogKernel = Callable[[Float[Array, " k"], Float[Array, " k"]], Float[Array, ""]]

_PAIRS_AT_ONCE = 2**18


def safe_log(x: Array) -> Array:
    """log x, with a gradient of 0 at 0. A negative number still gives NaN."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def finite_shift(top: Array) -> Array:
    """The largest exponent as a constant to subtract, or 0 where every term is 0."""
    return jax.lax.stop_gradient(jnp.where(top == -jnp.inf, 0, top))


def log_scores(
    log_kernel: LogKernel, q: Float[Array, "H k"], k: Float[Array, "n H k"], seen: Bool[Array, " n"]
) -> Float[Array, "n H"]:
    """log κ between one query and each key, and −∞ for the keys that it does not see."""
    # Hiding the arguments too keeps an unseen pair's overflow out of the gradients.
    pairs = (jnp.where(seen[:, None, None], a, 0) for a in (q[None], k))
    return jnp.where(seen[:, None], jax.vmap(jax.vmap(log_kernel))(*pairs), -jnp.inf)


def average(
    log_kernel: LogKernel,
    q: Float[Array, "H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    weights: Float[Array, " n"],
) -> Float[Array, "H dv"]:
    """Σⱼ wⱼ κ(q, kⱼ) vⱼ / Σⱼ wⱼ κ(q, kⱼ) for one query, or 0 if the denominator is 0."""
    scores = log_scores(log_kernel, q, k, weights > 0) + safe_log(weights)[:, None]
    shares = jnp.exp(scores - finite_shift(scores.max(0, keepdims=True)))
    return divide((shares[..., None] * v).sum(0), shares.sum(0)[:, None])


def integral(
    log_kernel: LogKernel,
    q: Float[Array, "H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    weights: Float[Array, " n"],
) -> Float[Array, "H dv"]:
    """Σⱼ wⱼ κ(q, kⱼ) vⱼ / Σⱼ wⱼ for one query, or 0 if there is no mass."""
    kernel = jnp.exp(log_scores(log_kernel, q, k, weights > 0))
    return einsum("nh,nhv->hv", divide(weights, weights.sum())[:, None] * kernel, v)


def for_each_query(
    answer: Callable[[Float[Array, "H k"], Float[Array, " n"]], Float[Array, "H dv"]],
    q: Float[Array, "m H k"],
    mu: Measure,
    t: Real[Array, " m"] | None,
) -> Float[Array, "m H dv"]:
    """`answer(query, the weights that it sees)`, for a few queries at a time."""

    def row(query: tuple[Array, Array | None]) -> Array:
        q, t = query
        if t is None or mu.times is None:
            return answer(q, mu.weights)
        return answer(q, jnp.where(mu.times <= t, mu.weights, 0))

    if len(q) * mu.n <= _PAIRS_AT_ONCE:
        return jax.vmap(row)((q, t))
    return jax.lax.map(jax.checkpoint(row), (q, t), batch_size=max(1, _PAIRS_AT_ONCE // mu.n))
