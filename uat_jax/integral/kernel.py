"""A kernel is a forward and a backward pass over a batch of heads. Here is what they share."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Real

Tree = TypeVar("Tree")


class Heads(NamedTuple):
    """B attention problems, with scores ⟨q, k⟩ + log_weights. Padding has −∞, and k = v = 0."""

    q: Float[Array, "B m k"]
    k: Float[Array, "B n k"]
    v: Float[Array, "B n dv"]
    log_weights: Float[Array, "B n"] | None
    query_times: Real[Array, "B m"] | None
    key_times: Real[Array, "B n"] | None


class Sums(NamedTuple):
    """Σ e^{score − shift} and Σ e^{score − shift} v, for a shift near each query's top score."""

    shift: Float[Array, "B m"]
    total: Float[Array, "B m"]
    values: Float[Array, "B m dv"]


class Cotangents(NamedTuple):
    """The cotangents of the `Sums`, and their shift."""

    shift: Float[Array, "B m"]
    total: Float[Array, "B m"]
    values: Float[Array, "B m dv"]


class Gradients(NamedTuple):
    q: Float[Array, "B m k"]
    k: Float[Array, "B n k"]
    v: Float[Array, "B n dv"]
    log_weights: Float[Array, "B n"] | None


class Kernel(NamedTuple):
    """A method. `forward` may leave arrays for `backward`, each with a leading axis of heads.

    `group(m, n)` is the number of heads that it should get at once.
    """

    forward: Callable[[Heads], tuple[Sums, Any]]
    backward: Callable[[Heads, Any, Cotangents], Gradients]
    group: Callable[[int, int], int]


def empty_shift(dtype: Any) -> float:
    """The shift of an empty sum. It is finite, so that no ∞ − ∞ arises."""
    return float(jnp.finfo(dtype).min) / 4


def largest(array: Array, axis: int) -> Array:
    """A maximum that is only a shift or a scale, so that the result has no derivative in it.

    JAX's own derivative is NaN if XLA computes the array twice, and rounds it differently.
    """
    return jax.lax.stop_gradient(array).max(axis)


def rescale(exponent: Array) -> Array:
    """e^exponent, for an exponent that is small or negative but for rounding.

    A score of 1e30 that is computed twice can differ from itself by 1e23.
    """
    return jnp.exp(jnp.where(exponent > 20, 20, exponent))


def add_up(array: Array, axis: int) -> Array:
    """A sum. On the CPU, XLA's is slow over a short axis, or fused with a product before it."""
    if array.shape[axis] > 4:
        return jax.lax.optimization_barrier(array).sum(axis)
    return reduce(jnp.add, jnp.unstack(array, axis=axis))


def merge(a: Sums, b: Sums) -> Sums:
    """The sums over two disjoint sets of keys, together."""
    shift = jnp.maximum(a.shift, b.shift)
    left, right = rescale(a.shift - shift), rescale(b.shift - shift)
    values = left[..., None] * a.values + right[..., None] * b.values
    return Sums(shift, left * a.total + right * b.total, values)


def in_blocks(array: Array, size: int, fill: float | None = 0) -> Array:
    """[B, n, ...] as [B, blocks, size, ...]. The last block is filled up, by default with 0."""
    width = [(0, 0), (0, -array.shape[1] % size)] + [(0, 0)] * (array.ndim - 2)
    if fill is None:
        array = jnp.pad(array, width, mode="edge")
    else:
        array = jnp.pad(array, width, constant_values=fill)
    return array.reshape(len(array), -1, size, *array.shape[2:])


def from_blocks(array: Array, length: int) -> Array:
    return array.reshape(len(array), -1, *array.shape[3:])[:, :length]


def time_order(times: Real[Array, "B n"]) -> tuple[Int[Array, "B n"], Int[Array, "B n"]]:
    """The permutation that sorts the times, and its inverse. Sorted times cost no sort."""

    def sort() -> tuple[Array, Array]:
        order = jnp.argsort(times, axis=1).astype(jnp.int32)
        return order, jax.vmap(lambda o, i: i.at[o].set(i, unique_indices=True))(order, identity)

    identity = jax.lax.broadcasted_iota(jnp.int32, times.shape, 1)
    return jax.lax.cond((times[:, 1:] >= times[:, :-1]).all(), lambda: (identity, identity), sort)


def take(tree: Tree, rows: Int[Array, "B m"]) -> Tree:
    """Of each array [B, n, ...], each head's own rows."""
    gather = jax.vmap(lambda array, rows: array.at[rows].get(mode="promise_in_bounds"))
    return jax.tree.map(lambda array: gather(array, rows), tree)
