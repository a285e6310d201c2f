"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv 2409.11321)."""

from collections import defaultdict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int

from .arrays import einsum, require_positive

Stack = Float[Array, "leaves rows columns"]
Square = Float[Array, "leaves size size"]


class _Moments(NamedTuple):
    """The state of all the parameters of one shape. A side that is not rotated holds None."""

    first: Stack
    second: Stack  # in the rotated coordinates
    covariances: tuple[Square | None, ...]
    bases: tuple[Square | None, ...]


class SoapState(NamedTuple):
    steps: Int[Array, ""]
    moments: list[_Moments]


def scale_by_soap(
    b1: float = 0.95, b2: float = 0.99, eps: float = 1e-8, every: int = 10, max_dim: int = 1024
) -> optax.GradientTransformation:
    """SOAP's direction, to be followed by a learning rate like `optax.scale_by_adam`.

    Each parameter is read as a matrix whose columns are its last axis. Parameters of one shape
    are stacked, so that compilation does not grow with the depth of a model.

    Args:
        b1, b2, eps: Adam's. `b2` also averages the covariances of the gradients.
        every: The number of steps between updates of the eigenbases.
        max_dim: A side of a matrix that is longer than this is not rotated.
    """
    require_positive(eps=eps, every=every)
    if not (0 <= b1 < 1 and 0 <= b2 < 1):
        raise ValueError(f"b1 and b2 must lie in [0, 1), got {b1} and {b2}.")

    def start(stack: Stack) -> _Moments:
        bases = tuple(
            jnp.tile(jnp.eye(size, dtype=stack.dtype), (len(stack), 1, 1))
            if 1 < size <= max_dim
            else None
            for size in stack.shape[1:]
        )
        zeros = jnp.zeros_like
        return _Moments(zeros(stack), zeros(stack), jax.tree.map(zeros, bases), bases)

    def accumulate(old: _Moments, g: Stack) -> _Moments:
        covariances = tuple(
            None if c is None else b2 * c + (1 - b2) * einsum(product, g, g)
            for c, product in zip(old.covariances, ("lik,ljk->lij", "lki,lkj->lij"), strict=True)
        )
        return old._replace(first=b1 * old.first + (1 - b1) * g, covariances=covariances)

    def init(params: Any) -> SoapState:
        return SoapState(jnp.zeros((), jnp.int32), [start(s) for s in _stack(params)])

    def update(updates: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        gradients, steps = _stack(updates), state.steps + 1
        moments = [accumulate(m, g) for m, g in zip(state.moments, gradients, strict=True)]
        moments = jax.lax.cond(
            steps % every == 0, lambda: [_rebase(m) for m in moments], lambda: moments
        )
        directions = []
        for i, (m, g) in enumerate(zip(moments, gradients, strict=True)):
            second = b2 * m.second + (1 - b2) * _rotate(g, m.bases) ** 2
            first = optax.tree.bias_correction(_rotate(m.first, m.bases), b1, steps)
            step = first / (jnp.sqrt(optax.tree.bias_correction(second, b2, steps)) + eps)
            directions.append(_rotate(step, jax.tree.map(lambda q: q.mT, m.bases)))
            moments[i] = m._replace(second=second)
        return _unstack(directions, updates), SoapState(steps, moments)

    return optax.GradientTransformation(init, update)


def _rotate(stack: Stack, bases: tuple[Square | None, ...]) -> Stack:
    left, right = bases
    stack = stack if left is None else einsum("lij,lik->ljk", left, stack)
    return stack if right is None else einsum("lik,lkj->lij", stack, right)


def _rebase(old: _Moments) -> _Moments:
    """New eigenbases, with the second moments carried into them as independent variances."""
    bases = jax.tree.map(lambda c: jnp.linalg.eigh(c)[1], old.covariances)
    overlaps = jax.tree.map(lambda a, b: einsum("lki,lkj->lij", a, b) ** 2, old.bases, bases)
    return old._replace(second=_rotate(old.second, overlaps), bases=bases)


def _groups(leaves: list[Array]) -> dict[tuple[int, int], list[int]]:
    groups = defaultdict(list)
    for i, leaf in enumerate(leaves):
        columns = leaf.shape[-1] if leaf.ndim else 1
        groups[leaf.size // columns, columns].append(i)
    return groups


def _stack(tree: Any) -> list[Stack]:
    leaves = jax.tree.leaves(tree)
    return [
        jnp.stack([leaves[i].reshape(shape) for i in members])
        for shape, members in _groups(leaves).items()
    ]


def _unstack(stacks: list[Stack], like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    for stack, members in zip(stacks, _groups(leaves).values(), strict=True):
        for matrix, i in zip(stack, members, strict=True):
            leaves[i] = matrix.reshape(leaves[i].shape).astype(leaves[i].dtype)
    return jax.tree.unflatten(structure, leaves)
