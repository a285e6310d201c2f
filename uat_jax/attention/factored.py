"""Sums under a kernel Σᵣ aᵣ(q) bᵣ(k), in time and memory linear in the tokens.

With times, the queries and keys are merged in order of time and cut into short chunks. Pairs
within a chunk are summed directly, and all earlier keys through a running sum per feature.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Real

from ..arrays import divide, einsum
from ..masking import finite_part, nan_where, sees, shielded
from ..measure import Measure
from .pairwise import finite_shift, safe_log

# The logarithmic form pays an exponential for each pair and feature, so its chunks are shorter.
_CHUNK, _LOG_CHUNK = 32, 16

# (the earlier keys' sums, queries, keys, who sees whom) -> (the new sums, the queries' answers).
Step = Callable[[Any, Array, Any, Bool[Array, "m n"]], tuple[Any, Array]]


def product(
    a: Float[Array, "m H r"],
    b: Float[Array, "n H r"],
    v: Float[Array, "n H dv"],
    times: Real[Array, " n"] | None,
    t: Real[Array, " m"] | None,
) -> Float[Array, "m H dv"]:
    """Σⱼ ⟨aᵢ, bⱼ⟩ vⱼ, over the j with times[j] ≤ t[i] if there are times."""
    if t is None or times is None:
        return einsum("mhr,hrv->mhv", a, einsum("nhr,nhv->hrv", b, v))

    def step(sums: Array, a: Array, keys: Any, seen: Array) -> tuple[Array, Array]:
        b, v = keys
        kernel = jnp.where(seen[None], einsum("mhr,nhr->hmn", a, b), 0)
        totals = einsum("hmn,nhv->mhv", kernel, v) + einsum("mhr,hrv->mhv", a, sums)
        return sums + einsum("nhr,nhv->hrv", b, v), totals

    def masked(a: Array, b: Array, v: Array) -> Array:
        sums = jnp.zeros((*b.shape[1:], v.shape[2]), jnp.result_type(b, v))
        return _in_time_order(step, sums, a, (b, v), times, t, _CHUNK)

    return shielded(masked, a, b, v, t, times)


def average(
    log_features: Callable[[Float[Array, "m H k"]], Float[Array, "m H r"]],
    q: Float[Array, "m H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    mu: Measure,
    t: Real[Array, " m"] | None,
) -> Float[Array, "m H dv"]:
    """Σⱼ wⱼ κ(q, kⱼ) vⱼ / Σⱼ wⱼ κ(q, kⱼ) for κ = φ(q)ᵀφ(k), from log φ.

    Each feature's sum is shifted by its own largest exponent so far. One shift for the whole
    context would let a large late key round every earlier one to 0.
    """

    def exponents(k: Array, weights: Array) -> Array:
        return log_features(k) + safe_log(weights)[:, None, None]

    def step(past: Any, q: Array, keys: Any, seen: Array) -> tuple[Any, Array]:
        (top, sums), (k, v, weights) = past, keys
        a, b = log_features(q), exponents(k, weights)
        pairs = jnp.where(seen[..., None, None], a[:, None] + b[None], -jnp.inf)
        shift = finite_shift(jnp.maximum(pairs.max(1), a + top[None]).max(-1, keepdims=True))
        totals = einsum("mnh,nhv->mhv", jnp.exp(pairs - shift[:, None]).sum(-1), v)
        totals += einsum("mhr,hrv->mhv", jnp.exp(a + top[None] - shift), sums)
        new_top = jax.lax.stop_gradient(jnp.maximum(top, b.max(0)))
        shift = finite_shift(new_top)
        new = einsum("nhr,nhv->hrv", jnp.exp(b - shift[None]), v)
        return (new_top, sums * jnp.exp(top - shift)[..., None] + new), totals

    v = jnp.concatenate([v, jnp.ones_like(v[..., :1])], -1)  # The last column sums the mass.
    b = exponents(k, mu.weights)
    if t is None or mu.times is None:
        top = jax.lax.stop_gradient(b).max(0, keepdims=True)
        a = log_features(q) + top
        a = a - finite_shift(a.max(-1, keepdims=True))
        totals = product(jnp.exp(a), jnp.exp(b - finite_shift(top)), v, None, None)
    else:
        nothing = jnp.full_like(b[0], -jnp.inf), jnp.zeros((*b.shape[1:], v.shape[2]), b.dtype)
        keys = k, finite_part(v), mu.weights
        totals = _in_time_order(step, nothing, q, keys, mu.times, t, _LOG_CHUNK)
        totals = nan_where(sees(~jnp.isfinite(v), t, mu.times), totals)
    return divide(totals[..., :-1], totals[..., -1:])


def _in_time_order(
    step: Step, sums: Any, queries: Array, keys: Any, times: Array, t: Array, size: int
) -> Array:
    """Runs `step` over chunks of events. Where an event is not a key, `keys` gives zeros."""
    n, m = len(times), len(t)
    if n + m <= 4 * size:  # One step costs less than the sort.
        return step(sums, queries, keys, times[None] <= t[:, None])[1]
    order = jnp.argsort(jnp.concatenate([times, t]), stable=True)  # In a tie, the keys come first.
    events = jnp.pad(order, (0, -(n + m) % size), constant_values=n + m).reshape(-1, size)

    def at(array: Array, index: Array) -> Array:
        return array.at[index].get(mode="fill", fill_value=0)

    chunks = (
        at(queries, jnp.where(events < n, m, events - n)),
        jax.tree.map(lambda array: at(array, events), keys),
    )
    earlier = jnp.tri(size, dtype=bool)
    answers = jax.lax.scan(
        jax.checkpoint(lambda sums, chunk: step(sums, chunk[0], chunk[1], earlier)), sums, chunks
    )[1]
    places = jnp.zeros_like(order).at[order].set(jnp.arange(n + m, dtype=order.dtype))
    return jax.lax.collapse(answers, 0, 2)[places[n:]]
