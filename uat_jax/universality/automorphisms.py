"""The symmetries of coloured tokens under several directed relations, by igraph's BLISS."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Int, UInt64
from scipy import sparse

from .groups import Permutation

# [n, n], of 0 and 1 in uint64, whose sums wrap around as hashes do.
Relation: TypeAlias = sparse.csr_array
Labels = Int[np.ndarray, " n"]


class Symmetries(NamedTuple):
    order: int
    generators: list[Permutation]
    twins: Labels  # For each token, the first of those that it can be swapped with on its own.


def relation(n: int, readers: np.ndarray, sources: np.ndarray) -> Relation:
    return sparse.csr_array((np.ones(len(readers), np.uint64), (readers, sources)), (n, n))


def preserves(relations: Sequence[Relation], g: Permutation) -> bool:
    return all((r[g][:, g] != r).nnz == 0 for r in relations)


def automorphisms(relations: Sequence[Relation], colours: Labels) -> Symmetries:
    """The permutations that preserve the colours and every relation."""
    n = len(colours)
    colours = _rank(colours, *(r.diagonal() for r in relations))
    # BLISS is slow on twins, of which a dense mask or a global token makes many: set them aside.
    twins = _twins(relations, colours)
    firsts, classes, sizes = np.unique(twins, return_inverse=True, return_counts=True)
    by_class = np.argsort(classes, kind="stable")
    members = np.split(by_class, np.cumsum(sizes)[:-1])
    generators = []
    for tokens in members:
        # A swap and a cycle generate all permutations of a class.
        if len(tokens) >= 2:
            generators.append(_cycle(n, tokens[:2]))
        if len(tokens) >= 3:
            generators.append(_cycle(n, tokens))
    order = math.prod(map(math.factorial, sizes.tolist()))
    if only_twins_alike(refine(relations, colours), twins):
        return Symmetries(order, generators, twins)

    seconds = np.array([tokens[:2][-1] for tokens in members])
    within = (r[firsts, seconds] for r in relations)
    between = [r[firsts][:, firsts] for r in relations]
    factor, of_classes = _bliss(between, _rank(colours[firsts], sizes, *within))
    for images in of_classes:
        generators.append(g := np.empty(n, int))
        g[np.argsort(images[classes], kind="stable")] = by_class
    return Symmetries(order * factor, generators, twins)


def refine(
    relations: Sequence[Relation], colours: Labels, rows: Bool[np.ndarray, "layers n"] | None = None
) -> UInt64[np.ndarray, " n"]:
    """A hash of each token's surroundings, which every isomorphism preserves.

    Only the `rows` of each relation count, if they are given.
    """
    rows = np.ones((len(relations), len(colours)), bool) if rows is None else rows
    parts = [(r, r.T, kept) for r, kept in zip(relations, rows, strict=True)]
    hashes, cells = _scramble(colours), 0
    while cells < (cells := len(np.unique(hashes))):
        previous = hashes
        for forward, backward, kept in parts:
            hashes = _scramble(hashes + kept * (forward @ _scramble(previous) + 1))
            hashes = _scramble(hashes + backward @ (kept * _scramble(previous)))
    return hashes


def only_twins_alike(hashes: UInt64[np.ndarray, " n"], twins: Labels) -> bool:
    """If so, a permutation that preserves the hashes can do no more than exchange twins."""
    _, first, cell = np.unique(hashes, return_index=True, return_inverse=True)
    return bool((twins == twins[first[cell]]).all())


def _cycle(n: int, tokens: Int[np.ndarray, " length"]) -> Permutation:
    """The permutation of n tokens that sends each of `tokens` to the next."""
    g = np.arange(n)
    g[tokens] = np.roll(tokens, -1)
    return g


def _twins(relations: Sequence[Relation], colours: Labels) -> Labels:
    """Twins have the same links to all others, and the same link to each other both ways."""
    n = len(colours)
    rng = np.random.default_rng(0)
    z = rng.integers(2**64, size=n, dtype=np.uint64)
    codes = sparse.csr_array((n, n), dtype=np.uint64)
    for r in relations:
        forward, backward = rng.integers(2**64, size=2, dtype=np.uint64) | np.uint64(1)
        codes = codes + r * forward + r.T * backward
    hashes = codes @ z - codes.diagonal() * z + _scramble(colours)
    _, first, cell = np.unique(hashes, return_index=True, return_inverse=True)
    twins = first[cell]
    # Linked twins differ in each other's term, and agree once each has its own added.
    links = codes.tocoo()
    i, j, code = links.row, links.col, links.data
    alike = hashes[i] + code * z[i] == hashes[j] + code * z[j]
    np.minimum.at(twins, i[alike], j[alike])
    # Each hash has 64 bits, but the answer is to be exact: two that collide cost only time.
    sizes = np.bincount(twins, minlength=n)
    onto = relation(n, np.arange(n), twins).astype(int)
    for r in relations:
        loops = r.diagonal().astype(int)
        counts = (onto.T @ (r.astype(int) - sparse.diags_array(loops, dtype=int)) @ onto).tocoo()
        full = sizes[counts.row] * (sizes[counts.col] - (counts.row == counts.col))
        if ((counts.data != full) & (counts.data != 0)).any():
            return np.arange(n)
    return twins if (colours[twins] == colours).all() else np.arange(n)


def _bliss(relations: Sequence[Relation], colours: Labels) -> tuple[int, list[Permutation]]:
    import igraph

    # BLISS colours vertices and not edges, so each further relation gets a copy of the tokens.
    n, tokens, edges = len(colours), np.arange(len(colours)), []
    for layer, r in enumerate(relations):
        links = np.stack(r.nonzero(), 1).astype(int)
        edges.append(links[links[:, 0] != links[:, 1]] + layer * n)
        if layer:
            edges.append(np.stack([tokens, tokens + layer * n], 1))
    graph = igraph.Graph(n * len(relations), np.concatenate(edges).tolist(), directed=True)
    color = np.concatenate([colours + layer * n for layer in range(len(relations))]).tolist()
    generators = [np.array(g[:n]) for g in graph.automorphism_group(color=color)]
    return graph.count_automorphisms(color=color), generators


def _rank(*columns: np.ndarray) -> Labels:
    table = np.stack([np.asarray(column).astype(int) for column in columns], 1)
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()


def _scramble(values: np.ndarray) -> UInt64[np.ndarray, " n"]:
    x = values.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        x = (x ^ (x >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(32))
