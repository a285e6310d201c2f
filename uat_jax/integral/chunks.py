"""The scalar method's keys in chunks, and direct attention to the chunk that a query falls in."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from .kernel import Sums, add_up, empty_shift, in_blocks, largest, rescale, take

Result = TypeVar("Result")
Move = Callable[[Array], Array]


class Keys(NamedTuple):
    """The keys in chunks, with u = (1, v) so that the total is one more value."""

    k: Float[Array, "B chunks size"]
    log_weights: Float[Array, "B chunks size"]
    u: Float[Array, "B chunks C size"]
    middle: Float[Array, "B 1"]
    half: Float[Array, "B 1"]

    @property
    def kappa(self) -> Float[Array, "B chunks size"]:
        return (self.k - self.middle[..., None]) / self.half[..., None]


class Mask(NamedTuple):
    """Each query's near chunk, how many keys it sees there, and the keys' way back from sorting."""

    chunk: Int[Array, "B m"]
    seen: Int[Array, "B m"]
    inverse: Int[Array, "B n"]


def scatter(
    terms: Float[Array, "B m size"], rows: Int[Array, "B m"], count: int
) -> Float[Array, "B count size"]:
    """The sum of the terms of each of `count` rows."""
    # Each stretch of queries adds to its own copy of the rows, which keeps the sums short.
    heads, m, size = terms.shape
    copies = min(16, -(-m // 4096))
    copy = jnp.arange(m)[None] // -(-m // copies)
    rows = (copy * heads + jnp.arange(heads)[:, None]) * count + rows
    sums = jnp.zeros((copies * heads * count, size), terms.dtype)
    sums = sums.at[rows.ravel()].add(terms.reshape(-1, size), mode="promise_in_bounds")
    return add_up(sums.reshape(copies, heads, count, size), 0)


def near_forward(q: Float[Array, "B m"], keys: Keys, mask: Mask) -> Sums:
    def run(to_queries: Move, _: Move) -> Sums:
        scores, _k, values = _scores(q, keys, mask, to_queries)
        shift = jnp.maximum(largest(scores, -1), empty_shift(q.dtype))
        p = rescale(scores - shift[..., None])
        return Sums(shift, p.sum(-1), jnp.stack([add_up(p * v, -1) for v in values], -1))

    return _with_moves(run, keys, mask)


def near_backward(
    q: Float[Array, "B m"],
    keys: Keys,
    mask: Mask,
    shift: Float[Array, "B m"],
    g: Float[Array, "B C m"],
) -> tuple[Float[Array, "B m"], Float[Array, "B chunks size"], Float[Array, "B chunks C size"]]:
    """The gradients in q, k and u."""

    def run(to_queries: Move, to_chunks: Move) -> tuple[Array, Array, Array]:
        scores, k, values = _scores(q, keys, mask, to_queries)
        p = rescale(scores - shift[..., None])
        terms = [p * channel[..., None] for channel in jnp.unstack(g, axis=1)]
        ds = terms[0] + sum(a * v for a, v in zip(terms[1:], values, strict=True))
        dk, *du = map(to_chunks, (ds * q[..., None], *terms))
        return add_up(ds * k, -1), dk, jnp.stack(du, 2)

    return _with_moves(run, keys, mask)


def _with_moves(run: Callable[[Move, Move], Result], keys: Keys, mask: Mask) -> Result:
    """Gives `run` a copy from each chunk to its queries, and the sum that goes the other way."""
    (_, chunks, size), m = keys.k.shape, mask.chunk.shape[1]

    def anywhere() -> Result:
        return run(lambda a: take(a, mask.chunk), lambda a: scatter(a, mask.chunk, chunks))

    def in_step() -> Result:  # as in an ordinary causal mask, where no index is needed
        return run(lambda a: a.repeat(size, 1)[:, :m], lambda a: add_up(in_blocks(a, size), 2))

    if -(-m // size) != chunks:
        return anywhere()
    return jax.lax.cond((mask.chunk == jnp.arange(m)[None] // size).all(), in_step, anywhere)


def _scores(q: Array, keys: Keys, mask: Mask, to_queries: Move) -> tuple[Array, Array, list[Array]]:
    """The scores [B, m, size] of each query's own chunk, with that chunk's k and each of its v."""
    k, log_weights, *values = map(
        to_queries, (keys.k, keys.log_weights, *jnp.unstack(keys.u, axis=2)[1:])
    )
    visible = jnp.arange(k.shape[-1])[None, None] < mask.seen[..., None]
    return jnp.where(visible, q[..., None] * k + log_weights, -jnp.inf), k, values
