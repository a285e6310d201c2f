"""A sparse pattern cannot use a token that has not reached it yet, or that it cannot place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from uat_jax import check_pattern
from uat_jax.attention import SparseAttention
from uat_jax.targets import FarthestToken, OppositeToken

from ..errors import InputError
from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note
from ..jobs.job import Findings, Job
from ..sequence_targets import SequenceTarget
from ..store.view import View
from . import floors
from .base import rms, typical_eval_set
from .lp_error import (
    FLOOR_NOTE,
    LpError,
    by_model,
    measured,
    printable,
    shade_floor,
    with_floor,
    with_lengths,
)

_CONTRADICTION = (
    "A floor remains at the depth at which the pattern is connected. This appears to contradict "
    "the count of layers in Corollary 2 of Cheng, Lin, Shen and Li, though not universality at a "
    "greater depth."
)


@dataclass(frozen=True)
class Connectivity(LpError):
    # The hub has a length of its own, which would otherwise enter every figure's name.
    shown = ("model.", "target.", "train.tokens", "data.n", "eval.sizes")

    def check(self, job: Job) -> None:
        target = job.problem.target
        kinds = FarthestToken, OppositeToken
        if not (isinstance(target, SequenceTarget) and isinstance(target.map, kinds)):
            raise InputError(
                "study=connectivity needs target=farthest or target=opposite. Or set "
                "study=lp_error."
            )

    def measure(self, job: Job, params: Any) -> Findings:
        target: Any = job.problem.target
        rows = super().measure(job, params).rows
        if isinstance(target.map, OppositeToken):
            return Findings(rows, {"hub": [hub_facts(job, target.map)]})
        return Findings(rows, {"hops": [{"hops": target.map.hops}]})

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        if (farthest := view.having("hops")).jobs:
            yield from self._farthest(farthest)
        if (opposite := view.having("hub")).jobs:
            yield from _hub_exhibits(opposite)

    def _farthest(self, view: View) -> Iterator[Exhibit]:
        # A panel has one floor, so it holds one pattern and one target.
        panels = by_model(view, lambda key: key != "model.depth")
        title = with_lengths(view)
        canvas, tables = Canvas(title, len(panels), sharey=True), []
        for axes, (name, part) in zip(canvas.panels, panels.items(), strict=True):
            rows, hops = with_floor(part, "parameters"), int(part.table("hops").hops.iloc[0])
            deep = rows[rows.depth.notna()]
            # No line joins the depths: it would cut through the steps of the floor.
            errors = rows.drop(columns="floor")
            canvas.lines(
                axes, errors, "depth", name=part.words, log=False, joined=False, model=part.model
            )
            shade_floor(axes, deep.depth, deep.floor)
            axes.axvline(hops, color="0.4", ls=":", lw=0.9, label="hops to the farthest token")
            axes.set(xscale="linear", xlabel="depth $L$", xticks=sorted({*deep.depth, hops}))
            canvas.title(axes, part.words)
            tables.append(rows.assign(model=name, hops=hops))
        table = pd.concat(tables)
        top = table["max"].max()
        canvas.panels[0].set(ylabel=self.label, ylim=(-0.03 * top, 1.1 * top))
        caption = (
            f"{title}: lp_error against depth. The floor is the size of the tokens that the layers "
            f"do not reach. {FLOOR_NOTE} {seeds_note(table)}"
        )
        yield Exhibit("connectivity", caption, table, canvas.finish(seeds_note(table)))
        yield Exhibit("connectivity_errors", caption, printable(table))


def hub_facts(job: Job, target: OppositeToken) -> dict[str, Any]:
    """The floor of rel_rmse, exact and as drawn, and how it stands to the pattern's hop count."""
    found: dict[str, Any] = {"hops": None, "exact_floor": None, "floor": None, "contradicts": False}
    if (bound := floors.bound(job)) is None:
        return found
    # rel_rmse divides by the size of the target on the contexts that were drawn.
    found |= {
        "exact_floor": bound.value / target.floor(0, job.problem.d / 3),
        "floor": bound.drawn / rms(np.asarray(typical_eval_set(job).judged.y, np.float64)),
    }
    blocks = job.learner.network.blocks
    mixer, matrix = blocks[0].attention, target.matrix
    report = check_pattern(mixer.patterns)
    # Corollary 2 is on kernel attention, and on targets that have the pattern's symmetries.
    is_covered = isinstance(mixer, SparseAttention) and all(
        (matrix[np.ix_(g, g)] == matrix).all() for g in report.generators
    )
    is_connected = report.hops is not None and len(blocks) >= report.hops
    contradicts = is_covered and is_connected and bound.value > 0
    return found | {"hops": report.hops, "contradicts": contradicts}


def _hub_exhibits(view: View) -> Iterator[Exhibit]:
    panels = by_model(view, lambda key: key != "model.depth")
    title = with_lengths(view)
    canvas, tables = Canvas(title, len(panels), height=2.6, sharey=True), []
    for axes, (name, part) in zip(canvas.panels, panels.items(), strict=True):
        rows = measured(part, "parameters", metric="rel_rmse")
        canvas.lines(axes, rows, "depth", name="trained", log=False, joined=False, model=part.model)
        known = part.table("hub").astype({"exact_floor": float, "floor": float, "hops": "Int64"})
        known = known[["depth", "hops", "exact_floor", "floor"]].drop_duplicates("depth")
        rows = rows.merge(known, on="depth")
        deep, hops = rows[rows.floor.notna()], rows.hops.dropna().unique()
        shade_floor(axes, deep.depth, deep.floor)
        for place in hops:
            axes.axvline(place, color="0.4", ls=":", lw=0.9, label="hops that connect the pattern")
        axes.set(xscale="linear", xlabel="depth $L$", xticks=sorted({*rows.depth.dropna(), *hops}))
        canvas.title(axes, part.words)
        tables.append(rows.assign(model=name))
    table = pd.concat(tables)
    top = table["max"].max()
    canvas.panels[0].set(ylabel="relative RMSE", ylim=(-0.03 * top, 1.1 * top))
    finding = f"{_CONTRADICTION} " if view.table("hub").contradicts.any() else ""
    caption = (
        f"{title}: rel_rmse against depth. The floor comes from the tokens that the layers do not "
        f"reach, or know only as a set. {finding}{FLOOR_NOTE} {seeds_note(table)}"
    )
    yield Exhibit("hub", caption, table, canvas.finish(seeds_note(table)))
    yield Exhibit("hub_errors", caption, printable(table, "rel_rmse"))
