"""Divides a file's contexts in two, so that no observation is on both sides.

A *unit* is what is held out: a context, or a row of a population or a series.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from ..errors import InputError
from .fingerprint import Fingerprint, Links, Observations

Units = Int[np.ndarray, " units"]

_IF_BY_CHANCE = "If equal rows are separate observations, set data.equal_rows=chance."


class Split(NamedTuple):
    """A unit that shares a row with a held-out one is in neither part."""

    kept: Units
    held: Units


class Sharing:
    """Which observations each unit holds. With `is_series`, the units keep their order."""

    def __init__(self, rows: Fingerprint, observations: Observations, is_series: bool) -> None:
        self._is_series, self._has_copies = is_series, observations.max() + 1 < len(observations)
        self._observations = observations
        self._unit = unit_of_each_row(rows)

    def divide(self, order: Units, count: int, allowed: Units | None = None) -> Split | None:
        """Holds out about the last `count` units of those `allowed`. None if too few are left."""
        held = self._held_out(order if allowed is None else order[np.isin(order, allowed)], count)
        taken = self._observations[np.isin(self._unit, held)]
        kept = order[~np.isin(order, self._unit[np.isin(self._observations, taken)])]
        return Split(kept, held) if 3 * len(kept) >= len(order) - len(held) > 0 else None

    def _held_out(self, order: Units, count: int) -> Units:
        """About the last `count` units. Those that share rows go together if they can."""
        if not self._has_copies or self._is_series or count >= len(order):
            return order[-count:]
        graph = self._graph(order)
        group = connected_components(graph, directed=False)[1][: len(order)]
        # Each group moves to the place of its first context in the file, whatever its size.
        by_unit = np.argsort(order)
        place = by_unit[np.unique(group[by_unit], return_index=True)[1]][group]
        grouped = np.argsort(place, kind="stable")
        counts = len(order) - 1 - np.flatnonzero(np.diff(place[grouped]))
        if len(counts) and abs((best := counts[abs(counts - count).argmin()]) - count) <= count / 2:
            return order[grouped[-best:]]

        # One group is too large, as the windows of a series are. Its end is held out.
        members = np.flatnonzero(group == group[grouped[-count]])
        reached = breadth_first_order(graph, members[order[members].argmax()], False, False)
        grouped[np.isin(grouped, members)] = reached[reached < len(order)][::-1]
        return order[grouped[-count:]]

    def _graph(self, order: Units) -> sparse.csr_array:
        """Its first nodes are the units in this order, and each is linked to its observations."""
        node = np.full(self._unit.max() + 1, -1)
        node[order] = np.arange(len(order))
        rows = np.flatnonzero(node[self._unit] >= 0)
        links = node[self._unit[rows]], len(order) + self._observations[rows]
        size = len(order) + self._observations.max() + 1
        return sparse.csr_array((np.ones(len(rows), bool), links), (size, size))


def unit_of_each_row(rows: Fingerprint) -> Int[np.ndarray, " rows"]:
    units = np.arange(rows.units)
    return np.repeat(units, rows.sizes) if rows.has_contexts else units


def unseen(rows: Fingerprint, ancestors: Sequence[Fingerprint], by_chance: bool) -> Units:
    """The units that have no row on which an earlier run was trained."""
    is_seen = np.zeros(rows.units, bool)
    for earlier in ancestors:
        is_seen[unit_of_each_row(rows)[rows.seen_in(earlier, by_chance)]] = True
    if is_seen.all():
        raise InputError(
            "The trained model has seen every context of this file, or rows of each, so none is "
            f"left to judge it on. Add new ones. {'' if by_chance else _IF_BY_CHANCE}".strip()
        )
    return np.flatnonzero(~is_seen)


def split(
    rows: Fingerprint,
    overlaps: Sequence[Links],
    order: Units,
    allowed: Units,
    holdout: float,
    by_chance: bool,
) -> tuple[Split, Sharing]:
    """Holds out the share `holdout` of the units: the last in `order` of those `allowed`."""
    if len(order) < 2:
        unit = "contexts" if rows.has_contexts else "tokens"
        remedy = " To draw contexts from this one, delete the context column." * rows.has_contexts
        raise InputError(f"The data needs 2 {unit} or more: to train on, and to hold out.{remedy}")
    count = min(max(round(holdout * len(order)), 1), len(order) - 1)

    for observations in _readings(rows, overlaps, by_chance):
        sharing = Sharing(rows, observations, rows.is_ordered and not rows.has_contexts)
        if parts := sharing.divide(order, count, allowed):
            return parts, sharing
    raise InputError(
        "The same rows stand in so many places of the file that none can be held out: a model "
        "would have seen them in training. Give each row once. Without a context column, the "
        f"contexts are then drawn from the rows, after they are split. {_IF_BY_CHANCE}"
    )


def _readings(rows: Fingerprint, overlaps: Sequence[Links], by_chance: bool) -> list[Observations]:
    """The ways to take a file's equal rows, the most cautious first."""
    if by_chance:
        return [np.arange(len(rows.points))]
    if rows.has_labels:
        return [rows.observations(single_rows=True, known=overlaps)]
    # Tokens without labels that tie all contexts together are a vocabulary, as pixels are.
    cautions = dict.fromkeys([rows.has_contexts, False])
    return [rows.observations(single_rows, overlaps) for single_rows in cautions]
