"""Contexts drawn from a finite data set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, PRNGKeyArray

from ..measure import Measure


class Pool(NamedTuple):
    """Contexts of any sizes, stored end to end without padding. A pytree.

    Attributes:
        atoms: Every atom of every context, each with a positive weight.
        starts, sizes: Where each context lies in `atoms`.
    """

    atoms: Measure
    starts: Int[Array, " contexts"]
    sizes: Int[Array, " contexts"]

    def subsample(self, key: PRNGKeyArray, index: ArrayLike, n: ArrayLike, slots: int) -> Measure:
        """n different atoms of a context, or all if it has fewer, padded to `slots` atoms.

        One atom comes from each of n runs of neighbours, after a random rotation, so every atom
        is equally likely and the cost does not grow with the context.
        """
        size = self.sizes[index]
        n = jnp.minimum(n, size)
        rotation_key, pick_key = jax.random.split(key)
        i = jnp.arange(slots)
        lengths = size // n + (i < size % n)
        picks = jnp.cumsum(lengths) - lengths + jax.random.randint(pick_key, (slots,), 0, lengths)
        picks += jax.random.randint(rotation_key, (), 0, size)
        return self._take(self.starts[index] + picks % size, n)

    def window(self, key: PRNGKeyArray, index: ArrayLike, n: ArrayLike, slots: int) -> Measure:
        """n consecutive atoms of a context, or all if it has fewer, padded to `slots` atoms."""
        n = jnp.minimum(n, self.sizes[index])
        first = self.starts[index] + jax.random.randint(key, (), 0, self.sizes[index] - n + 1)
        return self._take(first + jnp.minimum(jnp.arange(slots), n - 1), n)

    def _take(self, rows: Int[Array, " slots"], n: Array) -> Measure:
        mu = jax.tree.map(lambda leaf: leaf[rows], self.atoms)
        return mu.replace(weights=jnp.where(jnp.arange(mu.n) < n, mu.weights, 0)).normalized()
