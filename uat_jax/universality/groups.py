"""Permutation groups, held by their generators and never listed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..attention.patterns import require_whole
from ..errors import ArgumentError

Permutation = Int[np.ndarray, " n"]


@dataclass(frozen=True)
class Group:
    """The group that `generators` generate. A permutation g turns the tokens X into X[g]."""

    n: int
    generators: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        require_whole(1, n=self.n)
        for g in self.generators:
            if not np.array_equal(np.sort(np.atleast_1d(g)), np.arange(self.n)):
                raise ArgumentError(
                    f"A generator must list each of 0 to {self.n - 1} once, got {g}."
                )
        distinct = dict.fromkeys(tuple(map(int, g)) for g in self.generators)
        distinct.pop(tuple(range(self.n)), None)
        object.__setattr__(self, "generators", tuple(distinct))

    @classmethod
    def trivial(cls, n: int) -> Self:
        return cls(n)

    @classmethod
    def cyclic(cls, n: int) -> Self:
        return cls(n, [(*range(1, n), 0)])

    @classmethod
    def dihedral(cls, n: int) -> Self:
        return cls(n, [(*range(1, n), 0), range(n)[::-1]])

    @classmethod
    def symmetric(cls, n: int) -> Self:
        return cls(n, [(1, 0, *range(2, n)), (*range(1, n), 0)] if n > 1 else [])

    @cached_property
    def order(self) -> int:
        within = math.prod(map(math.factorial, np.bincount(self._classes).tolist()))
        return within * math.prod(len(level.cosets) for level in self._chain)

    def __contains__(self, permutation: Any) -> bool:
        images = self._classes[np.asarray(permutation)]
        of_classes = self._of_classes(permutation)
        return np.array_equal(of_classes[self._classes], images) and _sifts(self._chain, of_classes)

    def sample(self, rng: np.random.Generator) -> Permutation:
        """A uniformly random element."""
        of_classes = np.arange(self._classes.max() + 1)
        for level in self._chain:
            cosets = list(level.cosets.values())
            of_classes = of_classes[cosets[rng.integers(len(cosets))][0]]
        g = np.empty(self.n, int)
        g[np.argsort(of_classes[self._classes])] = np.lexsort((rng.random(self.n), self._classes))
        return g

    def orbits(self) -> Int[np.ndarray, " n"]:
        """Labels from 0, equal for the positions that the group exchanges."""
        labels = np.arange(self.n)
        for g in self.generators:
            labels = _merge(labels, labels[list(g)])
        return labels

    def orbitals(self) -> Int[np.ndarray, "n n"]:
        """The same for ordered pairs of positions."""
        labels = np.arange(self.n**2).reshape(self.n, self.n)
        for g in self.generators:
            labels = _merge(labels, labels[np.ix_(g, g)])
        return labels

    @cached_property
    def _classes(self) -> Int[np.ndarray, " n"]:
        """Sets of positions that the group permutes freely, as its transpositions show.

        The stabiliser chain then only has to permute whole classes, so S_n costs nothing.
        """
        labels, generators = np.arange(self.n), [np.array(g) for g in self.generators]
        moved = (np.flatnonzero(g != np.arange(self.n)) for g in generators)
        swaps = [pair for pair in moved if len(pair) == 2]
        while swaps:
            a, b = labels[pair := swaps.pop()]
            if a != b:
                labels[labels == b] = a
                swaps += [g[pair] for g in generators]
        return np.unique(labels, return_inverse=True)[1]

    def _of_classes(self, permutation: Any) -> Permutation:
        images = np.empty(self._classes.max() + 1, int)
        images[self._classes] = self._classes[np.asarray(permutation)]
        return images

    @cached_property
    def _chain(self) -> list["_Level"]:
        chain: list[_Level] = []
        for g in self.generators:
            _extend(chain, 0, self._of_classes(g))
        return chain


class _Level:
    """One stabiliser: for each image of `point`, an element that gives it, and its inverse."""

    def __init__(self, point: int, n: int) -> None:
        self.point = point
        self.generators: list[Permutation] = []
        self.cosets = {point: (np.arange(n), np.arange(n))}


def _sifts(chain: list[_Level], g: Permutation) -> bool:
    for level in chain:
        if (image := int(g[level.point])) not in level.cosets:
            return False
        g = level.cosets[image][1][g]
    return bool((g == np.arange(len(g))).all())


def _extend(chain: list[_Level], depth: int, g: Permutation) -> None:
    """Adds g, which fixes the points of the earlier levels, by the method of Schreier and Sims."""
    if _sifts(chain[depth:], g):
        return
    if depth == len(chain):
        chain.append(_Level(int((g != np.arange(len(g))).argmax()), len(g)))
    level = chain[depth]
    level.generators.append(g)
    products = [g[element] for element, _ in level.cosets.values()]
    while products:
        h = products.pop()
        if (image := int(h[level.point])) in level.cosets:
            _extend(chain, depth + 1, level.cosets[image][1][h])
        else:
            level.cosets[image] = h, np.argsort(h)
            products += [generator[h] for generator in level.generators]


def _merge(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    size = labels.max() + 1
    links = coo_array((np.ones(labels.size, bool), (labels.ravel(), others.ravel())), (size, size))
    return connected_components(links, directed=False)[1][labels]
