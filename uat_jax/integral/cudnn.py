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
    device: Any = jax.default_device.value or jax.local_devices()[0]
    if isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    capability = str(getattr(device, "compute_capability", "0"))
    return capability.replace(".", "").isdigit() and float(capability) >= 8


def applies(q: Array, k: Array, v: Array, times: tuple[ArrayLike, ArrayLike] | None) -> bool:
    """cuDNN takes half precision, no weights, and no mask but the lower triangle.

    Times that JAX traces could be any mask, so they rule it out.
    """
    size, half = q.shape[2], q.dtype in (jnp.float16, jnp.bfloat16)
    if not (half and q.dtype == k.dtype == v.dtype and size == v.shape[2]):
        return False
    known_devices = [a.devices() for a in (q, k, v) if not isinstance(a, jax.core.Tracer)]
    if any(device.platform != jax.default_backend() for one in known_devices for device in one):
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
    return _equally_batched(partial(attend, causal=causal))(q, k, v)


@differentiable.defjvp
def _jvp(portable: Callable[..., Array], causal: bool, qkv: Any, tangents: Any) -> Any:
    fused = partial(attend, causal=causal)
    out = _equally_batched(fused)(*jax.lax.stop_gradient(qkv))

    def gradients(qkv: Any, g: Array) -> Any:
        return jax.vjp(portable, *qkv)[1](g)

    def push(qkv: Any, tangents: Any) -> Array:
        return jax.jvp(portable, qkv, tangents)[1]

    def pull(qkv: Any, g: Array) -> Any:
        # The forward pass again, so that `vmap` batches its residuals as it does the cotangent.
        backward = _equally_batched(lambda qkv, g: jax.vjp(fused, *qkv)[1](g))
        return known(gradients, backward(*jax.lax.stop_gradient((qkv, g))), qkv, g)

    return known(portable, out, *qkv), linear(push, pull, qkv, tangents, like=out)


def _equally_batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, cuDNN takes the batch from the query alone. So all arguments get that axis."""
    call = jax.custom_batching.custom_vmap(function)

    @call.def_vmap
    def _(size: int, batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        def with_axis(array: Array, has_axis: bool) -> Array:
            return array if has_axis else jnp.broadcast_to(array, (size, *array.shape))

        arguments = jax.tree.map(with_axis, arguments, tuple(batched))
        results = _equally_batched(jax.vmap(function))(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return call
