"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv 2409.11321)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int

from .arrays import concrete, einsum, require_positive
from .errors import ArgumentError

Matrix = Float[Array, "*stack rows columns"]
Sides = tuple[Float[Array, "*stack size size"] | None, ...]


class _Moments(NamedTuple):
    """The state of one parameter. A side that is not rotated holds None."""

    first: Matrix
    second: Matrix  # in the rotated coordinates
    covariances: Sides
    bases: Sides


class SoapState(NamedTuple):
    steps: Int[Array, ""]
    moments: list[_Moments]


def scale_by_soap(
    b1: float = 0.95, b2: float = 0.99, eps: float = 1e-8, every: int = 10, max_dim: int = 1024
) -> optax.GradientTransformation:
    """SOAP's direction, to be followed by a learning rate like `optax.scale_by_adam`.

    A parameter's last two axes are a matrix, and any others a stack of independent matrices. A
    vector is one row. For a parameter in half precision, the state is kept in float32.

    `update` takes `rebase=True` or `False` from a caller that knows whether this step is one of
    each `every`. The step then holds no conditional, which suits `vmap` and accelerators.

    Args:
        b1, b2, eps: Adam's. `b2` also averages the covariances of the gradients.
        every: The number of steps between updates of the eigenbases.
        max_dim: A side of a matrix that is longer than this is not rotated.
    """
    require_positive(eps=eps, every=every)
    if concrete((b1, b2)) is not None and not (0 <= b1 < 1 and 0 <= b2 < 1):
        raise ArgumentError(f"b1 and b2 must lie in [0, 1), got {b1} and {b2}.")

    def start(matrix: Matrix) -> _Moments:
        bases = tuple(
            jnp.tile(jnp.eye(size, dtype=matrix.dtype), (*matrix.shape[:-2], 1, 1))
            if 1 < size <= max_dim
            else None
            for size in matrix.shape[-2:]
        )
        zeros = jnp.zeros_like
        return _Moments(zeros(matrix), zeros(matrix), jax.tree.map(zeros, bases), bases)

    def accumulate(old: _Moments, g: Matrix) -> _Moments:
        covariances = tuple(
            None if c is None else b2 * c + (1 - b2) * _product(side, side.mT)
            for c, side in zip(old.covariances, (g, g.mT), strict=True)
        )
        return old._replace(first=b1 * old.first + (1 - b1) * g, covariances=covariances)

    def init(params: Any) -> SoapState:
        moments = [start(_as_matrix(leaf)) for leaf in jax.tree.leaves(params)]
        return SoapState(jnp.zeros((), jnp.int32), moments)

    def update(
        updates: Any, state: SoapState, params: Any = None, rebase: bool | None = None, **_: Any
    ) -> tuple[Any, SoapState]:
        (leaves, structure), steps = jax.tree.flatten(updates), state.steps + 1
        gradients = [_as_matrix(leaf) for leaf in leaves]
        moments = [accumulate(m, g) for m, g in zip(state.moments, gradients, strict=True)]
        if rebase is None:
            moments = jax.lax.cond(
                steps % every == 0, lambda: [_rebase(m) for m in moments], lambda: moments
            )
        elif rebase:
            moments = [_rebase(m) for m in moments]
        for i, (m, g) in enumerate(zip(moments, gradients, strict=True)):
            second = b2 * m.second + (1 - b2) * _rotate(g, m.bases) ** 2
            first = optax.tree.bias_correction(_rotate(m.first, m.bases), b1, steps)
            step = first / (jnp.sqrt(optax.tree.bias_correction(second, b2, steps)) + eps)
            step = _rotate(step, jax.tree.map(lambda basis: basis.mT, m.bases))
            if g.dtype != jnp.result_type(leaves[i]):
                step = step.astype(leaves[i].dtype)
            leaves[i], moments[i] = step.reshape(leaves[i].shape), m._replace(second=second)
        return jax.tree.unflatten(structure, leaves), SoapState(steps, moments)

    return optax.GradientTransformationExtraArgs(init, update)


def _as_matrix(leaf: Array) -> Matrix:
    """In float32 at least: float16 cannot hold a squared gradient, and `eigh` takes no halves."""
    matrix = jnp.atleast_2d(leaf)
    return matrix.astype(jnp.float32) if matrix.dtype in (jnp.float16, jnp.bfloat16) else matrix


def _product(a: Matrix, b: Matrix) -> Matrix:
    return einsum("...ij,...jk->...ik", a, b)


def _rotate(matrix: Matrix, bases: Sides) -> Matrix:
    left, right = bases
    matrix = matrix if left is None else _product(left.mT, matrix)
    return matrix if right is None else _product(matrix, right)


def eigenbases(stack: Float[Array, "*stack size size"]) -> Float[Array, "*stack size size"]:
    def basis(matrix: Array) -> Array:
        return jnp.linalg.eigh(matrix, symmetrize_input=False)[1]

    if jax.default_backend() != "cpu":
        # A NaN could fail the whole batch, which under `vmap` holds other runs' matrices too.
        return basis(jnp.where(jnp.isfinite(stack), stack, 0))
    # jaxlib shares a batch among the CPU's threads and waits for them on one of those threads. With
    # as many batches at once as there are cores, it waits forever.
    one_by_one = jax.custom_batching.sequential_vmap(basis)
    return jax.lax.map(one_by_one, stack.reshape(-1, *stack.shape[-2:])).reshape(stack.shape)


def _rebase(old: _Moments) -> _Moments:
    """New eigenbases, with the second moments carried into them as independent variances."""
    bases = jax.tree.map(eigenbases, old.covariances)
    overlaps = jax.tree.map(lambda a, b: _product(a.mT, b) ** 2, old.bases, bases)
    return old._replace(second=_rotate(old.second, overlaps), bases=bases)
