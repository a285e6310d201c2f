"""`attend`: checks the arguments and hands them to a method."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from ..arrays import as_float, as_times, as_weights
from .dense import dense

METHODS = ("auto", "dense")


def attend(
    q: Float[ArrayLike, "m H k"],
    k: Float[ArrayLike, "n H k"],
    v: Float[ArrayLike, "n H dv"],
    weights: Float[ArrayLike, " n"] | None = None,
    query_times: Real[ArrayLike, " m"] | None = None,
    key_times: Real[ArrayLike, " n"] | None = None,
    method: str = "auto",
) -> Float[Array, "m H dv"]:
    """Softmax attention against a measure: Σⱼ wⱼ e^{⟨q, kⱼ⟩/√k} vⱼ / Σⱼ wⱼ e^{⟨q, kⱼ⟩/√k}.

    A query sees the keys with `key_time <= query_time`, and gets 0 if those hold no mass. The
    result is differentiable in q, k, v and the weights; the gradient in a weight of 0 is 0.

    Args:
        q, k, v: Queries, keys and values, with the heads on the middle axis.
        weights: The keys' non-negative masses; uniform by default.
        query_times, key_times: Both or neither.
        method: "dense" is the plain reference, which "auto" uses.
    """
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    q, k, v = as_float(q), as_float(k), as_float(v)
    if not (q.ndim == k.ndim == v.ndim == 3 and q.shape[1:] == k.shape[1:]) or (
        k.shape[:2] != v.shape[:2] or 0 in k.shape
    ):
        raise ValueError(
            "attend takes q [m, H, k], k [n, H, k] and v [n, H, dv] with n >= 1, got "
            f"{q.shape}, {k.shape} and {v.shape}. For a batch, use jax.vmap."
        )
    out_dtype = jnp.result_type(q, k, v)
    dtype = jnp.promote_types(out_dtype, jnp.float32)
    q, k, v = q.astype(dtype), k.astype(dtype), v.astype(dtype)

    if weights is not None:
        weights = as_weights(weights, dtype)
        _check_length("weights", weights, len(k))
    times = None
    if query_times is not None and key_times is not None:
        query_times, key_times = as_times(query_times, key_times)
        _check_length("query_times", query_times, len(q))
        _check_length("key_times", key_times, len(k))
        times = query_times, key_times
    elif query_times is not None or key_times is not None:
        raise ValueError("A mask needs both query_times and key_times: pass both or neither.")

    return dense(q * q.shape[-1] ** -0.5, k, v, weights, times).astype(out_dtype)


def _check_length(name: str, array: Array, length: int) -> None:
    if array.shape != (length,):
        raise ValueError(f"{name} must have the shape ({length},), got {array.shape}.")
