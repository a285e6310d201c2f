"""The reference method, which holds every score at once."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..arrays import divide, einsum
from .driver import Context


def dense(context: Context) -> Float[Array, "m H dv"]:
    q, k, v, log_weights, query_times, key_times = context
    scores = einsum("mhk,nhk->hmn", q, k)
    if log_weights is not None:
        scores += log_weights[None, None]
    if query_times is not None and key_times is not None:
        scores = jnp.where(key_times[None, None] <= query_times[None, :, None], scores, -jnp.inf)
    top = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    kernel = jnp.exp(scores - jnp.where(top > -jnp.inf, top, 0))
    return divide(einsum("hmn,nhv->mhv", kernel, v), kernel.sum(-1).T[..., None])
