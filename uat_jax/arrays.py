"""Keeps numbers exact and repeatable: float types, casts, matrix products and compilation."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, Real

from .errors import ArgumentError

_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # This level compiles in half the time, and our programs run no slower.
    "cpu": {"xla_backend_optimization_level": 1},
    # Scatters and autotuned products would round differently from one command to the next.
    "gpu": {"xla_gpu_exclude_nondeterministic_ops": True},
}


def default_float() -> np.dtype:
    """float64 under `jax_enable_x64`, otherwise float32."""
    return jax.dtypes.canonicalize_dtype(float)


@contextmanager
def float64() -> Iterator[None]:
    """`jax.enable_x64`. A TPU has no float64, so its host's CPU computes meanwhile."""
    on_tpu = jax.default_backend() == "tpu"
    with (
        jax.enable_x64(True),
        jax.default_device(jax.local_devices(backend="cpu")[0]) if on_tpu else nullcontext(),
    ):
        yield


def precision() -> str:
    """Full precision in matrix products, unless the user has set JAX's default.

    Accelerators otherwise round float32 to about 1e-3, the size of the errors we measure.
    """
    return jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]


def einsum(subscripts: str, *operands: Array) -> Array:
    """`jnp.einsum` at `precision()`."""
    return jnp.einsum(subscripts, *operands, precision=precision())


def concrete(value: Any) -> np.ndarray | None:
    """`value` as a NumPy array, or None while JAX traces it."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return None
    return np.asarray(value)


def as_float(value: ArrayLike) -> Float[Array, "..."]:
    """A floating-point JAX array. Floats keep their precision where JAX has it."""
    if not isinstance(value, jax.Array) and (host := concrete(value)) is not None:
        # Cast on the host, where a large integer cannot wrap around.
        value = host.astype(float) if host.dtype.kind in "biu" else host
    array = jnp.asarray(value)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(default_float())


def as_weights(weights: ArrayLike, dtype: DTypeLike) -> Float[Array, "..."]:
    """Weights as `dtype`. Concrete ones must be finite and non-negative."""
    if (host := concrete(weights)) is None:
        return jnp.asarray(weights).astype(dtype)
    with np.errstate(over="ignore"):
        cast = host.astype(dtype)
    bad = ~np.isfinite(cast) | (host < 0)
    if bad.any():
        raise ArgumentError(
            f"Weights must be finite and non-negative, but weights{np.argwhere(bad)[0].tolist()} "
            f"is {host[bad][0]}. Use a weight of 0 to leave an atom out."
        )
    if host.any() and cast.max() < jnp.finfo(dtype).tiny:
        raise ArgumentError(f"Every weight rounds to 0 in {cast.dtype}. Divide them by their sum.")
    return jnp.asarray(cast)


def underflows(weights: np.ndarray, dtype: DTypeLike) -> Bool[np.ndarray, "..."]:
    """Which positive weights count as 0 in `dtype`. XLA flushes subnormal numbers to 0."""
    return (weights > 0) & (weights.astype(dtype) < jnp.finfo(dtype).tiny)


def as_times(*times: ArrayLike) -> list[Real[Array, "..."]]:
    """Times in one dtype, so that they can be compared. Refuses a cast that merges two of them.

    Integers stay integers where they fit, since float32 cannot count past 2**24.
    """
    hosts = [concrete(t) for t in times]
    arrays = [jnp.asarray(t) if h is None else h for t, h in zip(times, hosts, strict=True)]
    known = [host for host in hosts if host is not None]
    if any(host.dtype.kind in "mMOSU" or np.isnan(host).any() for host in known):
        raise ArgumentError(
            "Times must be numbers, and not NaN. Only their order matters: rank them."
        )

    dtype = jax.dtypes.canonicalize_dtype(int)
    whole = all(array.dtype.kind in "biu" for array in arrays)
    if not whole or any((host.astype(dtype) != host).any() for host in known):
        dtype = default_float()

    changed = [host.ravel() for host in known if host.dtype != dtype]
    if changed:
        distinct = np.unique(np.concatenate(changed))
        cast = distinct.astype(dtype)
        if (merged := np.flatnonzero(cast[1:] == cast[:-1])).size:
            first, second = distinct[merged[0] : merged[0] + 2].tolist()
            raise ArgumentError(
                f"The times {first!r} and {second!r} are equal in {dtype}, so the earlier token "
                "would see the later one. Subtract the first time, or pass the times' ranks."
            )
    return [jnp.asarray(array.astype(dtype)) for array in arrays]


def divide(numerator: Array, mass: Array) -> Array:
    """A ratio of integrals, taken as 0 with finite gradients where there is no mass."""
    return numerator / jnp.where(mass > 0, mass, 1)


def initial_weights(key: Array, shape: tuple[int, ...], fan_in: int) -> Float[Array, "..."]:
    """Gaussian entries of variance 1 / fan_in, in JAX's default float type."""
    # Small arrays are cut from one size, since the generator is slow to compile for each.
    # They are drawn in float32, since a key gives unrelated numbers in float64.
    numbers = jax.random.normal(key, (max(math.prod(shape), 4096),), jnp.float32)
    return _cut(numbers, shape, fan_in)


@partial(jax.jit, static_argnums=(1, 2))
def _cut(numbers: Array, shape: tuple[int, ...], fan_in: int) -> Array:
    return numbers[: math.prod(shape)].reshape(shape).astype(default_float()) / fan_in**0.5


def require_positive(**settings: float) -> None:
    """Raises an ArgumentError that names the first setting that is not above 0."""
    for name, value in settings.items():
        if not value > 0:
            raise ArgumentError(f"{name} must be greater than 0, got {value}.")


def jit(function: Callable[..., Any], static_argnums: tuple[int, ...] = ()) -> Any:
    """`jax.jit` for an outermost function."""
    flags = os.environ.get("XLA_FLAGS", "")
    ours = _COMPILER_OPTIONS.get(jax.default_backend(), {})
    options = {name: value for name, value in ours.items() if name not in flags}
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options or None)
