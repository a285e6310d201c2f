"""Keeps NaN and infinity behind a mask away from the outputs.

A mask gives a hidden key the share 0, but 0 · NaN is NaN. So sums are taken with zeros in place of
the numbers that are not finite, and the outputs that depend on those are then set to NaN.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Real

Heads = Float[Array, "tokens H size"]


@jax.custom_jvp
def finite_part(array: Array) -> Array:
    """The array with 0 in place of NaN and infinity."""
    return jnp.where(jnp.isfinite(array), array, 0)


# The identity's derivative adds nothing to the backward pass, whose cost and rounding stay put.
finite_part.defjvps(lambda tangent, _out, _array: tangent)


def nan_where(spoiled: Bool[Array, "..."], outputs: Array) -> Array:
    """The outputs, with NaN where they are `spoiled`."""
    # Use a sum, since `where` would keep a NaN in the loss out of its gradient.
    return outputs + jnp.where(spoiled, jnp.nan, 0).astype(outputs.dtype)


def sees(
    marked: Bool[Array, "n ..."], query_times: Real[Array, " m"], key_times: Real[Array, " n"]
) -> Bool[Array, "m ..."]:
    """For each entry, whether a query sees a key at which it is marked. It takes linear time."""
    entries = tuple(range(1, marked.ndim))
    times = jnp.where(marked, jnp.expand_dims(key_times, entries), key_times.max())
    first = times.min(0, keepdims=True)
    return marked.any(0, keepdims=True) & (first <= jnp.expand_dims(query_times, entries))


def shielded(
    attention: Callable[[Heads, Heads, Heads], Heads],
    q: Float[Array, "m H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    query_times: Real[Array, " m"] | None,
    key_times: Real[Array, " n"] | None,
) -> Float[Array, "m H dv"]:
    """`attention(q, k, v)`, where a number that is not finite spoils only what depends on it.

    Padding must already hold finite keys and values.
    """
    spoiled = ~jnp.isfinite(q).all(-1, keepdims=True)
    if query_times is not None and key_times is not None:
        broken = ~(jnp.isfinite(k).all(-1, keepdims=True) & jnp.isfinite(v))
        spoiled = spoiled | sees(broken, query_times, key_times)
        k, v = finite_part(k), finite_part(v)
    return nan_where(spoiled, attention(finite_part(q), k, v))
