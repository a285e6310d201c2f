"""Attention one block of scores at a time: any head size, in memory linear in the tokens.

With a mask, the tokens are sorted by time, and a block of queries stops at the last block of keys
that it can see.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from ..arrays import einsum
from .kernel import (
    Cotangents,
    Gradients,
    Heads,
    Kernel,
    Sums,
    empty_shift,
    from_blocks,
    in_blocks,
    largest,
    merge,
    rescale,
    take,
    time_order,
)


class _Keys(NamedTuple):
    k: Float[Array, "*blocks B size k"]
    v: Float[Array, "*blocks B size dv"]
    log_weights: Float[Array, "*blocks B size"] | None
    times: Real[Array, "*blocks B size"] | None


def _longest_block() -> int:
    """On a CPU a block fits the cache. An accelerator wants few, large operations."""
    return 512 if jax.default_backend() == "cpu" else 2048


def _block(length: int) -> int:
    blocks = -(-length // _longest_block())
    return length if blocks == 1 else 16 * -(-length // (16 * blocks))


def group(m: int, n: int) -> int:
    scores = 2**19 if jax.default_backend() == "cpu" else 2**26
    return max(1, scores // (_block(m) * _block(n))) if max(m, n) <= _longest_block() else 1


class _Axis:
    """The queries' or the keys' axis: to blocks in order of time, and back."""

    def __init__(self, length: int, times: Real[Array, "B length"] | None, sort: bool) -> None:
        self.length, self.size = length, _block(length)
        self.order = time_order(times) if times is not None and sort else None

    def split(self, tree: Any, fill: float | None = 0) -> Any:
        tree = tree if self.order is None else take(tree, self.order[0])
        return jax.tree.map(lambda a: in_blocks(a, self.size, fill).swapaxes(0, 1), tree)

    def join(self, tree: Any) -> Any:
        tree = jax.tree.map(lambda a: from_blocks(a.swapaxes(0, 1), self.length), tree)
        return tree if self.order is None else take(tree, self.order[1])


def _layout(heads: Heads) -> tuple[_Axis, _Axis, _Keys]:
    m, n = heads.q.shape[1], heads.k.shape[1]
    skips = n > _longest_block()
    rows, columns = _Axis(m, heads.query_times, skips), _Axis(n, heads.key_times, skips)
    k, v = columns.split((heads.k, heads.v))
    log_weights = heads.log_weights
    if log_weights is None and n % columns.size:
        log_weights = jnp.zeros_like(heads.k[..., 0])  # to mark the last block's padding
    log_weights = columns.split(log_weights, -jnp.inf)
    return rows, columns, _Keys(k, v, log_weights, columns.split(heads.key_times, None))


def _visible_blocks(keys: _Keys, t: Real[Array, "B size"] | None) -> int | Array:
    if t is None or keys.times is None or len(keys.k) == 1:
        return len(keys.k)
    return (keys.times[:, :, 0] <= t.max(1)[None]).any(1).sum()


def _dot(subscripts: str, a: Array, b: Array) -> Array:
    """A product over the heads. XLA's CPU kernels are faster without a batch axis of length 1."""
    if len(a) == 1:
        return einsum(subscripts.replace("b", ""), a[0], b[0])[None]
    return einsum(subscripts, a, b)


def _scores(q: Array, t: Array | None, keys: _Keys) -> Float[Array, "B m n"]:
    scores = _dot("bmk,bnk->bmn", q, keys.k)
    if keys.log_weights is not None:
        scores += keys.log_weights[:, None]
    if t is None or keys.times is None:
        return scores
    return jnp.where(keys.times[:, None] <= t[..., None], scores, -jnp.inf)


def forward(heads: Heads) -> tuple[Sums, None]:
    rows, _, keys = _layout(heads)
    lowest = empty_shift(heads.q.dtype)

    def row(queries: tuple[Array, Array | None]) -> Sums:
        q, t = queries

        def add(j: Array, sums: Sums) -> Sums:
            block = jax.tree.map(lambda a: a[j], keys)
            scores = _scores(q, t, block)
            shift = jnp.maximum(largest(scores, -1), lowest)
            p = rescale(scores - shift[..., None])
            return merge(sums, Sums(shift, p.sum(-1), _dot("bmn,bnv->bmv", p, block.v)))

        zeros = jnp.zeros((*q.shape[:2], heads.v.shape[-1]), q.dtype)
        nothing = Sums(zeros[..., 0] + lowest, zeros[..., 0], zeros)
        return jax.lax.fori_loop(0, _visible_blocks(keys, t), add, nothing)

    return rows.join(jax.lax.map(row, rows.split((heads.q, heads.query_times), None))), None


def backward(heads: Heads, _: None, cotangents: Cotangents) -> Gradients:
    rows, columns, keys = _layout(heads)

    def row(of_keys: Any, queries: Any) -> tuple[Any, Array]:
        (q, t, shift), (g_total, g) = queries
        # Left alone, XLA transposes each block of scores in place of these thin matrices.
        q_t, g_t = jax.lax.optimization_barrier((q.mT, g.mT))

        def add(j: Array, sums: tuple[Any, Array]) -> tuple[Any, Array]:
            block = jax.tree.map(lambda a: a[j], keys)
            p = rescale(_scores(q, t, block) - shift[..., None])
            ds = p * (_dot("bmv,bnv->bmn", g, block.v) + g_total[..., None])
            terms = _dot("bkm,bmn->bkn", q_t, ds), _dot("bvm,bmn->bvn", g_t, p)
            dw = None if heads.log_weights is None else ds.sum(1)
            of_keys = jax.tree.map(lambda a, term: a.at[j].add(term), sums[0], (*terms, dw))
            return of_keys, sums[1] + _dot("bmn,bnk->bmk", ds, block.k)

        start = of_keys, jnp.zeros_like(q)
        return jax.lax.fori_loop(0, _visible_blocks(keys, t), add, start)

    queries = (
        rows.split((heads.q, heads.query_times, cotangents.shift), None),
        rows.split((cotangents.total, cotangents.values)),
    )
    weights = None if heads.log_weights is None else keys.log_weights
    zeros = jax.tree.map(jnp.zeros_like, (keys.k.mT, keys.v.mT, weights))
    (dk, dv, dw), dq = jax.lax.scan(row, zeros, queries)
    return Gradients(rows.join(dq), *columns.join((dk.mT, dv.mT, dw)))


BLOCKED = Kernel(forward, backward, group)
