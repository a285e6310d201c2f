"""The reference method, which holds every score at once."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from ..arrays import divide, einsum


def dense(
    q: Float[Array, "m H k"],
    k: Float[Array, "n H k"],
    v: Float[Array, "n H dv"],
    weights: Float[Array, " n"] | None,
    times: tuple[Real[Array, " m"], Real[Array, " n"]] | None,
) -> Float[Array, "m H dv"]:
    """Attention with scores ⟨q, k⟩, which the caller has scaled."""
    log_weights = jnp.zeros(len(k), q.dtype)
    if weights is not None:
        present = weights > 0
        # Padding may sit anywhere, even where its scores would overflow.
        k, v = (jnp.where(present[:, None, None], a, 0) for a in (k, v))
        log_weights = jnp.where(present, jnp.log(jnp.where(present, weights, 1)), -jnp.inf)
    scores = einsum("mhk,nhk->hmn", q, k) + log_weights[None, None]
    if times is not None:
        scores = jnp.where(times[1][None, None, :] <= times[0][None, :, None], scores, -jnp.inf)
    top = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    kernel = jnp.exp(scores - jnp.where(top > -jnp.inf, top, 0))
    return divide(einsum("hmn,nhv->mhv", kernel, v), kernel.sum(-1).T[..., None])
