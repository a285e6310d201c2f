"""A model's parameters as stacks of matrices of one shape each."""

import math
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Stacks = list[Float[Array, "parameters rows columns"]]


class Packing:
    """Parameters as a few stacks of matrices, so that an optimizer's cost is not one for each.

    Each parameter is a matrix whose columns are its last axis, transposed if it is tall.
    """

    def __init__(self, shapes: Any) -> None:
        self._leaves, self._structure = jax.tree.flatten(shapes)
        self._groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for i, leaf in enumerate(self._leaves):
            self._groups[tuple(sorted(_matrix_shape(leaf)))].append(i)

    def pack(self, params: Any) -> Stacks:
        matrices = [leaf.reshape(_matrix_shape(leaf)) for leaf in jax.tree.leaves(params)]
        return [
            jnp.stack([matrices[i] if matrices[i].shape == shape else matrices[i].T for i in group])
            for shape, group in self._groups.items()
        ]

    def unpack(self, stacks: Stacks) -> Any:
        leaves = list(self._leaves)
        for stack, group in zip(stacks, self._groups.values(), strict=True):
            for matrix, i in zip(jnp.unstack(stack), group, strict=True):
                upright = matrix.shape == _matrix_shape(leaves[i])
                leaves[i] = (matrix if upright else matrix.T).reshape(leaves[i].shape)
        return jax.tree.unflatten(self._structure, leaves)


def _matrix_shape(leaf: Any) -> tuple[int, int]:
    columns = leaf.shape[-1] if leaf.ndim else 1
    return math.prod(leaf.shape[:-1]), columns
