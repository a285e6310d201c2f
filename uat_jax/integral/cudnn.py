"""cuDNN's fused attention, for the arguments on which it means the same as `attend`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from ..arrays import concrete
from .derivatives import known, linear


def available() -> bool:
    """Whether the default device is an NVIDIA GPU of the Ampere generation or later."""
    capability = str(getattr(jax.devices()[0], "compute_capability", "0"))
    return capability.replace(".", "").isdigit() and float(capability) >= 8


def applies(q: Array, k: Array, v: Array, times: tuple[ArrayLike, ArrayLike] | None) -> bool:
    """cuDNN takes half precision, no weights, and no mask but the lower triangle.

    Times that JAX traces could be any mask, so they rule it out.
    """
    size, half = q.shape[2], q.dtype in (jnp.float16, jnp.bfloat16)
    if not (half and q.dtype == k.dtype == v.dtype and size == v.shape[2]):
        return False
    # Short contexts gain nothing, and cuDNN's backward pass refuses some odd lengths.
    if size % 8 or size > 128 or any(len(a) < 128 or len(a) % 2 for a in (q, k)):
        return False
    if times is not None:
        t, s = map(concrete, times)
        if (
            t is None
            or s is None
            or t.shape != s.shape
            or (t != s).any()
            or (s[1:] <= s[:-1]).any()
        ):
            return False
    return available()


def attend(
    q: Float[Array, "m H k"], k: Float[Array, "n H k"], v: Float[Array, "n H k"], causal: bool
) -> Float[Array, "m H k"]:
    batch = q[None], k[None], v[None]
    return jax.nn.dot_product_attention(*batch, is_causal=causal, implementation="cudnn")[0]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(
    portable: Callable[..., Array], causal: bool, q: Array, k: Array, v: Array
) -> Array:
    """cuDNN has only a first derivative in reverse mode. Its equal `portable` gives the others."""
    return attend(q, k, v, causal)


@differentiable.defjvp
def _jvp(portable: Callable[..., Array], causal: bool, qkv: Any, tangents: Any) -> Any:
    out, pullback = jax.vjp(partial(attend, causal=causal), *jax.lax.stop_gradient(qkv))

    def gradients(qkv: Any, g: Array) -> Any:
        return jax.vjp(portable, *qkv)[1](g)

    def push(point: Any, tangents: Any) -> Array:
        return jax.jvp(portable, point[0], tangents)[1]

    def pull(point: Any, g: Array) -> Any:
        qkv, pullback = point
        return known(gradients, pullback(jax.lax.stop_gradient(g)), qkv, g)

    return known(portable, out, *qkv), linear(push, pull, (qkv, pullback), tangents, like=out)
