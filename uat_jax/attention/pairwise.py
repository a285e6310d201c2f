"""Integrals of any kernel, in time linear in the pairs, and memory linear in the tokens."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Real

from ..arrays import divide, einsum
from ..masking import finite_part, nan_where
from ..measure import Measure

LogKernel = Callable[[Float[Array, " k"], Float[Array, " k"]], Float[Array, ""]]

_PAIRS_AT_ONCE = 2**18
_ROWS_GATHERED_AT_ONCE = 64


def safe_log(x: Array) -> Array:
    """log x, with a gradient of 0 at 0. A negative number still gives NaN."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def finite_shift(top: Array) -> Array:
    """The largest exponent as a constant to subtract, or 0 where every term is 0."""
    return jax.lax.stop_gradient(jnp.where(top == -jnp.inf, 0, top))


def log_scores(
    log_kernel: LogKernel,
    q: Float[Array, "#n H k"],
    k: Float[Array, "n H k"],
    seen: Bool[Array, " n"],
) -> Float[Array, "n H"]:
    """log κ of each pair, and −∞ where the query does not see the key."""
    # Hiding the arguments too keeps an unseen pair's overflow out of the gradients.
    pairs = (jnp.where(seen[:, None, None], a, 0) for a in (q, k))
    return jnp.where(seen[:, None], jax.vmap(jax.vmap(log_kernel))(*pairs), -jnp.inf)


def average(
    log_kernel: LogKernel,
    q: Float[Array, "H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    weights: Float[Array, " n"],
) -> Float[Array, "H dv"]:
    """Σⱼ wⱼ κ(q, kⱼ) vⱼ / Σⱼ wⱼ κ(q, kⱼ) for one query, or 0 if the denominator is 0."""
    scores = log_scores(log_kernel, q[None], k, weights > 0) + safe_log(weights)[:, None]
    shares = jnp.exp(scores - finite_shift(scores.max(0, keepdims=True)))
    result = divide((shares[..., None] * finite_part(v)).sum(0), shares.sum(0)[:, None])
    return nan_where(((weights > 0)[:, None, None] & ~jnp.isfinite(v)).any(0), result)


def integral(
    log_kernel: LogKernel,
    q: Float[Array, "H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    weights: Float[Array, " n"],
) -> Float[Array, "H dv"]:
    """Σⱼ wⱼ κ(q, kⱼ) vⱼ / Σⱼ wⱼ for one query, or 0 if there is no mass."""
    kernel = jnp.exp(log_scores(log_kernel, q[None], k, weights > 0))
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


def over_table(
    log_kernel: LogKernel,
    q: Float[Array, "m H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    table: Int[np.ndarray, "m degree"],
    seen: Bool[Array, "m degree"],
) -> Float[Array, "m H dv"]:
    """`average` of query i over the keys `table[i]`, where they are `seen`."""
    if len(table) <= _ROWS_GATHERED_AT_ONCE:
        return jax.vmap(partial(average, log_kernel))(q, k[table], v[table], seen.astype(q.dtype))

    # A column at a time: a copy of the keys for every link would not stay in the cache.
    def score(column: tuple[Array, Array]) -> Array:
        return log_scores(log_kernel, q, k[column[0]], column[1])

    def add(total: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
        sources, visible, share = column
        return total + share[..., None] * jnp.where(visible[:, None, None], v[sources], 0), None

    columns = jnp.asarray(table.T)
    scores = jax.lax.map(jax.checkpoint(score), (columns, seen.T))
    shares = jnp.exp(scores - finite_shift(scores.max(0, keepdims=True)))
    total = jnp.zeros((len(q), *v.shape[1:]), v.dtype)
    total = jax.lax.scan(jax.checkpoint(add), total, (columns, seen.T, shares))[0]
    return divide(total, shares.sum(0)[..., None])
