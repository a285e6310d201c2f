"""Which tokens each token has heard of, layer by layer."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from jaxtyping import Bool, Int, UInt64

from ..attention.patterns import Pattern

# Column i is the set that token i has heard of, 64 tokens to a word.
Sets = UInt64[np.ndarray, "words n"]


def spread(patterns: Sequence[Pattern], first: int = 0) -> Iterator[Sets]:
    """(I + A_m) … (I + A_{first + 1}) for m = first, first + 1, …, the patterns used in turn."""
    n, tokens = patterns[0].n, np.arange(patterns[0].n)
    steps = []
    for layer in range(first, first + len(patterns)):
        readers, sources = patterns[layer % len(patterns)].links
        starts = np.searchsorted(readers, tokens)
        steps.append((np.insert(sources, starts, tokens), starts + tokens))
    sets = np.zeros((-(-n // 64), n), "<u8")
    sets[tokens // 64, tokens] = np.uint64(1) << (tokens % 64).astype(np.uint64)
    for sources, starts in cycle(steps):
        yield sets
        sets = np.stack([np.bitwise_or.reduceat(word[sources], starts) for word in sets])


def as_matrix(sets: Sets) -> Bool[np.ndarray, "n n"]:
    rows = np.ascontiguousarray(sets.T).view(np.uint8)
    return np.unpackbits(rows, axis=1, count=sets.shape[1], bitorder="little").view(bool)


def distances(patterns: Sequence[Pattern]) -> Int[np.ndarray, "n n"]:
    """The first layer after which token i has heard of token j, or −1 if it never does."""
    n = patterns[0].n
    first_heard = np.full((n, n), -1, np.int32)
    heard, last_news = np.zeros((1, n), np.uint64), 0
    for layer, sets in enumerate(spread(patterns)):
        words, tokens = np.nonzero(news := sets ^ heard)
        if len(words):
            bits = np.unpackbits(news[words, tokens].view(np.uint8), bitorder="little")
            index, bit = np.divmod(np.flatnonzero(bits), 64)
            first_heard[tokens[index], 64 * words[index] + bit] = layer
            heard, last_news = sets, layer
        elif layer - last_news >= len(patterns):  # A whole turn of the stack brought nothing.
            break
    return first_heard
