"""The parts of the scalar method: panels of queries, Taylor series, and running moments."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from ..arrays import einsum
from .kernel import empty_shift, rescale, take

PANELS = 16
_TILE = 128  # chunks whose powers fit a CPU's cache

Carry = TypeVar("Carry")


class Pass(NamedTuple):
    """The centres of a pass's panels, its queries, and each one's panel and offset in it."""

    centres: Float[Array, "B P"]
    member: Bool[Array, "B m"]
    panel: Int[Array, "B m"]
    offset: Float[Array, "B m"]


class Table(NamedTuple):
    """Moments times e^{−shift}."""

    shift: Float[Array, "B chunks P"]
    moments: Float[Array, "B chunks P C R"]


def each_pass(
    q: Float[Array, "B m"],
    half: Float[Array, "B 1"],
    step: Callable[[Pass, Carry], Carry],
    carry: Carry,
    limit: int | None = None,
) -> tuple[Carry, Bool[Array, ""]]:
    """Folds `step` over at most `limit` passes, and says whether they served every query."""
    # Only a query's offset has a derivative, since any panels give the same result.
    moving, q = q, jax.lax.stop_gradient(q)
    top = q.max(1, keepdims=True)
    # The series magnifies rounding by up to e^reach. That shows when large scores put the mass on
    # a few keys, where the gradient in q cancels, so those get narrower panels.
    reach = jnp.where((top - q.min(1, keepdims=True)) * half < 2.5 * PANELS, 2.5, 1.6)

    def body(state: tuple[Array, Array, Carry]) -> tuple[Array, Array, Carry]:
        count, left, carry = state
        start = jnp.where(left, q, top).min(1, keepdims=True)
        # No wider than the queries need, since a centre far from them would cost digits.
        width = jnp.minimum(
            reach.astype(q.dtype) / half, jnp.maximum((top - start) / (PANELS - 0.5), 1e-20)
        )
        position = (q - start) / width
        member = left & (position < PANELS)
        panel = jnp.where(member, position, 0).astype(jnp.int32)
        centres = start + width * (jnp.arange(PANELS, dtype=q.dtype)[None] + 0.5)
        offset = jnp.where(member, moving - take(centres, panel), 0)
        return count + 1, left & ~member, step(Pass(centres, member, panel, offset), carry)

    def unfinished(state: tuple[Array, Array, Carry]) -> Array:
        return state[1].any() & (state[0] < (limit or q.shape[1]))

    start = jnp.asarray(0), jnp.ones(q.shape, bool), carry
    _, left, carry = jax.lax.while_loop(unfinished, body, start)
    return carry, ~left.any()


def _terms(dtype: jnp.dtype) -> int:
    """Enough for 1.25^r / r! to fall below rounding, and one more for the derivative."""
    return 14 if dtype == jnp.float32 else 22


def powers(
    x: Float[Array, "*a size"], factor: Float[Array, "*a size"]
) -> Float[Array, "*a R size"]:
    """factor · x^r."""
    # Multiply by the bits of r, which XLA fuses into one loop. A stack would take a loop each.
    r = np.arange(_terms(x.dtype)).reshape(*[1] * (x.ndim - 1), -1, 1)
    terms, x = factor[..., None, :], x[..., None, :]
    for bit in range(int(r.max()).bit_length()):
        terms, x = terms * jnp.where(r >> bit & 1, x, 1), x * x
    return terms


def moments(
    weights: Float[Array, "B chunks P size"],
    x: Float[Array, "B chunks size"],
    u: Float[Array, "B chunks C size"],
) -> Float[Array, "B chunks P C R"]:
    """Σ weights · u · x^r over each chunk."""

    def of_chunk(chunk: tuple[Array, Array, Array]) -> Float[Array, "P C R"]:
        weights, x, u = chunk
        terms = powers(x[None], u)
        # With the panels last, a row of the product fills the CPU's vector registers exactly.
        sums = einsum("fj,pj->fp", jax.lax.collapse(terms, 0, 2), weights)
        return jax.lax.optimization_barrier(sums).T.reshape(-1, *terms.shape[:2])

    chunks = jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), (weights, x, u))
    if jax.default_backend() == "cpu" and len(chunks[0]) > 4 * _TILE:
        sums = jax.lax.map(of_chunk, chunks, batch_size=_TILE)
    else:
        sums = jax.vmap(of_chunk)(chunks)
    return sums.reshape(*x.shape[:2], *sums.shape[1:])


def series(
    coefficients: Float[Array, "*a R size"], x: Float[Array, "*a size"]
) -> tuple[Float[Array, "*a size"], Float[Array, "*a size"]]:
    """Σ_r coefficients[r] x^r / r!, and its derivative in x."""
    value = slope = jnp.zeros((), x.dtype)
    for r in reversed(range(_terms(x.dtype) - 1)):
        value = value * x + coefficients[..., r, :] * (1 / math.factorial(r))
        slope = slope * x + coefficients[..., r + 1, :] * (1 / math.factorial(r))
    return value, slope


def running(table: Table, reverse: bool = False) -> Table:
    """For each chunk, the sum of those before it, or of those after it.

    The sums form a tree, so rounding grows with the logarithm of their length.
    """

    def add(a: Table, b: Table) -> Table:
        shift = jnp.maximum(a.shift, b.shift)
        left, right = (rescale(t.shift - shift)[..., None, None] for t in (a, b))
        return Table(shift, left * a.moments + right * b.moments)

    moved = (
        _next(table.shift, empty_shift(table.shift.dtype), reverse),
        _next(table.moments, 0, reverse),
    )
    return jax.lax.associative_scan(add, Table(*moved), reverse, axis=1)


def running_shift(shift: Float[Array, "B chunks P"]) -> Float[Array, "B chunks P"]:
    """The shifts of `running` alone."""
    return jax.lax.cummax(_next(shift, empty_shift(shift.dtype), reverse=False), axis=1)


def _next(array: Array, fill: float, reverse: bool) -> Array:
    """Moves each chunk's entry on to the next chunk."""
    edges = [(0, 0, 0), (-1, 1, 0) if reverse else (1, -1, 0), *[(0, 0, 0)] * (array.ndim - 2)]
    return jax.lax.pad(array, jnp.asarray(fill, array.dtype), edges)
