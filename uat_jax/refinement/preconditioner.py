"""Coordinates in which the directions of each weight matrix have more equal effects.

For the gradients G of the residuals in a matrix, the two sides' covariances are L = Σ G Gᵀ and
R = Σ Gᵀ G. Gauss–Newton then steps in L^{1/4} W R^{1/4}, as Shampoo does (Gupta, Koren and Singer,
arXiv 1802.09568). A batch corrects only as many directions as it has residuals, and without this
those are always the same few.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from ..arrays import einsum
from ..packing import Packing
from ..soap import eigenbases

Square = Float[Array, "matrices size size"]

_DECAY = 0.8  # of the covariances, at each update
_LEAST_EIGENVALUE = 1e-3  # as a share of the mean. Directions below it are not told apart.
_LONGEST_SIDE = 128  # A longer one would cost more than the Gram matrix does.
_TINY = 1e-30


class Side(NamedTuple):
    """The rows or the columns of a stack of matrices."""

    covariance: Square
    root: Square


# For each stack of matrices, its two sides. One that is left as it is holds None.
Sides = list[tuple[Side | None, Side | None]]


class Preconditioner:
    """Acts on the parameters as one vector, in float32. `shapes` are those of the parameters."""

    def __init__(self, shapes: Any) -> None:
        zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, jnp.float32), shapes)
        self._packing, self._unravel = Packing(zeros), ravel_pytree(zeros)[1]
        self._sizes = [stack.shape for stack in self._packing.pack(zeros)]

    def init(self) -> Sides:
        """It needs an `update` before it is applied."""

        def side(matrices: int, size: int) -> Side | None:
            zeros = jnp.zeros((matrices, size, size), jnp.float32)
            return Side(zeros, zeros) if 1 < size <= _LONGEST_SIDE else None

        return [(side(count, rows), side(count, columns)) for count, rows, columns in self._sizes]

    def update(self, sides: Sides, jacobian: Float[Array, "residuals parameters"]) -> Sides:
        # Each residual counts alike, since a few steep ones would otherwise be all that is seen.
        rows = jacobian / (jnp.linalg.norm(jacobian, axis=1, keepdims=True) + _TINY)

        def updated(side: Side | None, subscripts: str, stack: Array) -> Side | None:
            if side is None:
                return None
            covariance = _DECAY * side.covariance + einsum(subscripts, stack, stack)
            return Side(covariance, _inverse_fourth_root(covariance))

        return [
            (updated(left, "nsij,nskj->sik", stack), updated(right, "nsij,nsik->sjk", stack))
            for (left, right), stack in zip(sides, jax.vmap(self._stacks)(rows), strict=True)
        ]

    def apply(self, sides: Sides, gradient: Float[Array, " parameters"]) -> Array:
        """The gradient in the new coordinates, which have an order of their own."""
        parts = []
        for (left, right), stack in zip(sides, self._stacks(gradient), strict=True):
            if right is not None:
                stack = einsum("sij,sjl->sil", stack, right.root)
            if left is not None:
                stack = einsum("ski,sil->skl", left.root, stack)
            parts.append(stack.ravel())
        return jnp.concatenate(parts)

    def _stacks(self, vector: Float[Array, " parameters"]) -> list[Array]:
        return self._packing.pack(self._unravel(vector.astype(jnp.float32)))


def _inverse_fourth_root(covariance: Square) -> Square:
    """Scaled so that it keeps the length of a random vector, and the paces keep their meaning."""
    basis = eigenbases(covariance)
    values = jnp.maximum(einsum("sik,sij,sjk->sk", basis, covariance, basis), 0)
    scales = (values / (values.mean(1, keepdims=True) + _TINY) + _LEAST_EIGENVALUE) ** -0.25
    scales /= jnp.sqrt((scales**2).mean(1, keepdims=True))
    return einsum("sik,sk,sjk->sij", basis, scales, basis)
