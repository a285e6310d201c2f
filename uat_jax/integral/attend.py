"""`attend`: checks the arguments and hands them to a method."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from ..arrays import as_float, as_times, as_weights, concrete, underflows
from ..errors import ArgumentError
from ..masking import finite_part, shielded
from . import fused, streaming
from .blocked import BLOCKED
from .dense import dense
from .driver import Context, apply
from .kernel import Kernel
from .scalar import SCALAR
from .sharded import Sharded

METHODS = ("auto", "dense", "blocked", "fused", "scalar", "sharded")


def attend(
    q: Float[ArrayLike, "m H k"],
    k: Float[ArrayLike, "n H k"],
    v: Float[ArrayLike, "n H dv"],
    weights: Float[ArrayLike, " n"] | None = None,
    query_times: Real[ArrayLike, " m"] | None = None,
    key_times: Real[ArrayLike, " n"] | None = None,
    method: str | Sharded = "auto",
) -> Float[Array, "m H dv"]:
    """Softmax attention against a measure: Σⱼ wⱼ e^{⟨q, kⱼ⟩/√k} vⱼ / Σⱼ wⱼ e^{⟨q, kⱼ⟩/√k}.

    A query sees the keys with `key_time <= query_time`, and gets 0 if those hold no mass. The
    result is differentiable in q, k, v and the weights, by `grad`, `jvp` and `hessian`; the
    gradient in a weight of 0 is 0.
    A key or value that a query does not see cannot change its output, even if it is NaN.

    Args:
        q, k, v: Queries, keys and values, with the heads on the middle axis.
        weights: The keys' non-negative masses; uniform by default.
        query_times, key_times: Both or neither.
        method: All are exact to rounding, and "auto" picks the fastest for the shapes.
            "dense" holds all m × n scores, and alone takes `grad` of another derivative.
            "blocked" takes memory linear in the tokens, and "fused" is the same as one kernel, on
            a CPU with a C compiler. "scalar", for k = 1, takes linear time too. "sharded" splits
            the tokens over all devices, and a `Sharded` over a mesh.

    Returns:
        Each query's average of the values, for each head: [m, H, dv].

    Example:
        >>> import jax.numpy as jnp
        >>> from uat_jax import attend
        >>> q = k = jnp.zeros((2, 1, 1))  # All scores are equal, so only the weights count.
        >>> v = jnp.array([4.0, 8.0]).reshape(2, 1, 1)
        >>> print(attend(q, k, v, weights=[3, 1]).ravel().round(4))
        [5. 5.]
        >>> print(attend(q, k, v, query_times=[0, 1], key_times=[0, 1]).ravel())
        [4. 6.]
    """
    check_method(method)
    q, k, v = as_float(q), as_float(k), as_float(v)
    if not (q.ndim == k.ndim == v.ndim == 3 and q.shape[1:] == k.shape[1:]) or (
        k.shape[:2] != v.shape[:2] or 0 in k.shape
    ):
        raise ArgumentError(
            "attend takes q [m, H, k], k [n, H, k] and v [n, H, dv] with n >= 1, got "
            f"{q.shape}, {k.shape} and {v.shape}. For a batch, use jax.vmap."
        )
    if method == "scalar" and k.shape[2] != 1:
        raise ArgumentError(f'"scalar" needs keys of size 1, got {k.shape[2]}. Use "blocked".')
    log_weights = None
    if weights is not None:
        dtype = jnp.result_type(q, k, v, jnp.float32)
        host, weights = concrete(weights), as_weights(weights, dtype)
        _check_length("weights", weights, len(k))
        if host is not None and underflows(host, dtype).any():
            # A weight too small for the dtype may be all that a query sees. Its logarithm fits.
            with np.errstate(divide="ignore"):
                log_weights = jnp.asarray(np.log(host.astype(np.float64)), dtype)
    if query_times is not None and key_times is not None:
        query_times, key_times = as_times(query_times, key_times)
        _check_length("query_times", query_times, len(q))
        _check_length("key_times", key_times, len(k))
    elif query_times is not None or key_times is not None:
        raise ArgumentError("A mask needs both query_times and key_times: pass both or neither.")

    if v.size == 0:
        return jnp.zeros((len(q), *v.shape[1:]), jnp.result_type(q, k, v))
    method = Sharded.over_all_devices() if method == "sharded" else method
    return _attend(q, k, v, weights, log_weights, query_times, key_times, method)


def check_method(method: str | Sharded) -> None:
    if not isinstance(method, Sharded) and method not in METHODS:
        raise ArgumentError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    if getattr(method, "method", method) == "fused" and (obstacle := fused.obstacle()):
        raise ArgumentError(f'"fused" cannot be built: {obstacle}. Set CC, or use "blocked".')


def choose(m: int, n: int, key_dim: int, masked: bool, can_fuse: bool = False) -> str:
    """What "auto" takes for m queries and n keys. The CPU's thresholds are measured."""
    on_cpu = jax.default_backend() == "cpu"
    if min(m, n) <= 32 or m * n <= (64 if on_cpu else 1024) ** 2:
        return "dense"
    scores_per_token = 2 * m * n / (m + n)
    fuse = can_fuse and on_cpu and key_dim <= 64
    shortest_on_cpu = 384 if masked else 192
    if key_dim == 1 and scores_per_token >= (shortest_on_cpu if on_cpu else 4096):
        return "scalar"
    return "fused" if fuse else "blocked"


@partial(jax.jit, static_argnums=7)
def _attend(
    q: Array,
    k: Array,
    v: Array,
    weights: Array | None,
    log_weights: Array | None,
    query_times: Array | None,
    key_times: Array | None,
    method: str | Sharded,
) -> Array:
    out_dtype = jnp.result_type(q, k, v)
    q, k, v = (a.astype(jnp.promote_types(out_dtype, jnp.float32)) for a in (q, k, v))
    if weights is not None:
        present = weights > 0 if log_weights is None else log_weights > -jnp.inf
        if log_weights is None:
            log_weights = jnp.where(present, jnp.log(jnp.where(present, weights, 1)), -jnp.inf)
        # Padding may sit anywhere, even where its scores would overflow.
        k, v = (jnp.where(present[:, None, None], a, 0) for a in (k, v))

    def attention(q: Array, k: Array, v: Array) -> Array:
        return _compute(Context(q, k, v, log_weights, query_times, key_times), method)

    q = q * q.shape[2] ** -0.5
    return shielded(attention, q, k, v, query_times, key_times).astype(out_dtype)


def _compute(context: Context, method: str | Sharded) -> Array:
    if isinstance(method, Sharded):
        return method.map(partial(_compute, method=method.method), context)
    (m, _, key_dim), n = context.q.shape, len(context.k)
    if method == "auto":
        sizes = m, n, key_dim, context.key_times is not None
        method = choose(*sizes, can_fuse=fused.TUNED and fused.takes(context))
        # `obstacle` compiles the kernel, so it is called only when the kernel is wanted.
        if method == "fused" and fused.obstacle():
            method = choose(*sizes)
    if method == "dense" or m == 0:
        return dense(context)
    kernel = SCALAR if method == "scalar" and key_dim == 1 else BLOCKED
    if method == "fused" and fused.takes(context):
        kernel = fused.FUSED
    if kernel is SCALAR and streaming.takes(context):
        kernel = streaming.STREAMING
    if kernel is SCALAR and context.key_times is None:
        # Where all queries favour the same keys, a key's gradient is a small difference of its
        # value and the outputs. Measured from a typical output, that keeps its digits.
        typical = context._replace(q=context.q.mean(0, keepdims=True))
        centre = finite_part(dense(jax.lax.stop_gradient(typical)))
        return centre + _by_kernel(kernel, context._replace(v=context.v - centre))
    return _by_kernel(kernel, context)


def _by_kernel(kernel: Kernel, context: Context) -> Array:
    return apply(kernel, jax.tree.map(lambda a: a[None], context))[0]


def _check_length(name: str, array: Array, length: int) -> None:
    if array.shape != (length,):
        raise ArgumentError(f"{name} must have the shape ({length},), got {array.shape}.")
