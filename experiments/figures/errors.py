"""The error against context size, depth and position, and the training curves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ..settings import words
from .canvas import Canvas
from .curves import Curves, Wording, places, scale_x, scale_y
from .exhibits import Exhibit
from .labels import seeds_note, span
from .points import as_texts

_METRICS = ("rel_rmse", "max_error", "w2_output")
# The names of the exhibits that this module makes.
NAMES = ("errors", *_METRICS, "position_rmse", "training", "refinement")
_BY_DEPTH = ("model", "depth", "details")


@dataclass(frozen=True)
class Comparison:
    """One model at several depths and its baselines, on one problem.

    Attributes:
        variant: The settings that tell it from the sweep's other comparisons.
        details: Those of them that the title does not say, in words.
        names: For a name in the tables that holds settings too, its model, and those in words.
        errors: `median`, `min`, `max`, `seeds`, by `model`, `depth`, `parameters`, `metric`, `n`.
            It has a `note` too, if any run has.
        curves: The same, by `model`, `depth` and `step`.
        refinements: The same for the refinement, if there is one.
        in_context: Whether the models predict labels from the examples in their context.
    """

    variant: str
    target: str
    masked: bool
    data: str
    d: int
    queries: str
    typical_size: int
    errors: pd.DataFrame
    curves: pd.DataFrame
    details: str = ""
    refinements: pd.DataFrame | None = None
    names: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    in_context: bool = False

    @property
    def title(self) -> str:
        where = "at the tokens" if self.queries == "atoms" else "anywhere in Ω"
        mask = "causal" if self.masked else "unmasked"
        return f"{self.target} ({mask}; {self.data} data, d = {self.d}; queries {where})"


def error_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    spread = seeds_note(comparison.errors)
    subject = (
        f"{comparison.title}, {comparison.details}" if comparison.details else comparison.title
    )
    n = comparison.typical_size
    errors = comparison.errors.astype({"n": float})
    errors = errors[np.isfinite(errors.n)].astype({"n": int})
    yield _overview(errors, comparison.target, subject, n)

    # With examples, pooling the positions can hide which model is best, so this figure leads.
    if comparison.in_context:
        yield from _by_position(comparison, subject, errors)

    pooled = ", all prefixes pooled" if comparison.masked else ""
    for metric in _METRICS:
        rows, label = errors[errors.metric == metric], words.metric(metric)
        points = _points(comparison, rows)
        canvas = Canvas(subject, 2 if rows.depth.nunique() > 1 else 1, sharey=True)
        by_size, *by_depth = canvas.panels
        Curves(canvas, points, _BY_DEPTH).draw(by_size, points, "n")
        scale_x(by_size, rows.n, "log")
        scale_y(by_size, points, "log")
        by_size.axvline(n, color="0.6", linewidth=0.6, zorder=1)
        by_size.set(xlabel=f"context size $n${pooled}", ylabel=label)
        for axes in by_depth:
            deep = points.model[points.depth != ""]
            wording = Wording({f"model={m}": f"{words.value('model', m)}, by depth" for m in deep})
            lines = Curves(canvas, points, ["model", "details"], wording=wording)
            lines.draw(axes, points[points.n == str(n)], "depth")
            scale_x(axes, places(points, "depth"), "log")
            axes.set(xlabel=f"depth $L$, at $n = {n}${pooled}")
        basis = f"Contexts per point: {span(rows.contexts)}. Vertical line: the training size."
        methods = "; ".join(dict.fromkeys(rows.method))
        caption = (
            f"The {label} ({metric}) on {subject}, against the context size"
            f"{' and depth' if by_depth else ''}. The vertical line is the training size, {n}. "
            f"{spread} Each point is over {span(rows.contexts)} unseen contexts ({methods})."
        )
        yield Exhibit(metric, caption, rows, canvas.finish(f"{spread} {basis}"))

    if not comparison.in_context:
        yield from _by_position(comparison, subject, errors)
    if not comparison.curves.empty:
        stage = "training" if comparison.refinements is None else "first-order training"
        points = _points(comparison, comparison.curves)
        canvas = _progress(subject, points, f"{stage} step", "relative RMSE of a batch")
        caption = f"{stage.capitalize()} on {subject}; medians over windows of steps. {spread}"
        yield Exhibit("training", caption, comparison.curves, canvas.finish(spread))
    if (logs := comparison.refinements) is not None and not logs.empty:
        points = _points(comparison, logs)
        canvas = _progress(subject, points, "refinement step", "least relative RMSE so far")
        caption = f"Refinement on {subject}, over all its starts, on validation contexts. {spread}"
        yield Exhibit("refinement", caption, logs, canvas.finish(spread))


def _by_position(comparison: Comparison, subject: str, errors: pd.DataFrame) -> Iterator[Exhibit]:
    rows, spread = errors[errors.metric == "position_rmse"], seeds_note(comparison.errors)
    if rows.empty:
        return
    seen = "examples" if comparison.in_context else "tokens"
    xlabel = f"number of {seen} that the query sees"
    canvas = _progress(subject, _points(comparison, rows), xlabel, "relative RMSE", "n")
    caption = (
        f"The relative RMSE (position_rmse) on {subject}, of the queries that see exactly n "
        f"{seen}. {spread} Each point is over {span(rows.contexts)} unseen contexts."
    )
    note = f"{spread} Contexts per point: {span(rows.contexts)}."
    yield Exhibit("position_rmse", caption, rows, canvas.finish(note))


def _progress(
    subject: str, points: pd.DataFrame, xlabel: str, ylabel: str, x: str = "step"
) -> Canvas:
    """Curves against a count, on a linear axis."""
    canvas = Canvas(subject, 1)
    (axes,) = canvas.panels
    Curves(canvas, points, _BY_DEPTH).draw(axes, points, x)
    end = max(places(points, x).max(), 1)
    scale_y(axes, points, "log")
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02 * end, 1.02 * end))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return canvas


def _points(comparison: Comparison, rows: pd.DataFrame) -> pd.DataFrame:
    """A summary as `Curves` takes it. `details` tells two baselines of one kind apart."""
    rows = rows.reset_index(drop=True).rename(columns={"min": "low", "max": "high"})
    models, details = zip(
        *(comparison.names.get(name, (name, "")) for name in rows.model), strict=True
    )
    texts = {key: as_texts(rows[key]) for key in ("depth", "n", "step") if key in rows}
    return rows.assign(model=models, details=details, **texts)


def _overview(errors: pd.DataFrame, label: str, subject: str, n: int) -> Exhibit:
    at_n = [m for m in ("max_error", "worst_error", "w2_output") if m in set(errors.metric)]
    sizes = np.unique(errors.n[errors.metric == "rel_rmse"])
    shown = sizes[np.linspace(0, len(sizes) - 1, min(len(sizes), 7)).round().astype(int)]
    last = errors.n[errors.metric == "position_rmse"].max()
    at_last = ["position_rmse"] if pd.notna(last) else []
    rows = []
    for (model, depth), one in errors.groupby(["model", "depth"], dropna=False, sort=False):
        medians = one.set_index(["metric", "n"])["median"]
        row = {"label": label, "model": model, "depth": depth}
        row |= {"parameters": one.parameters.iloc[0], "seeds": one.seeds.min()}
        row |= {f"n={size}": medians["rel_rmse", size] for size in sorted({*shown, n})}
        row |= {metric: medians[metric, n] for metric in at_n}
        row |= {metric: medians.get((metric, last)) for metric in at_last}
        rows.append(row | ({"note": one.note.fillna("").iloc[0]} if "note" in one else {}))
    method = errors.method[(errors.metric == "w2_output") & (errors.n == n)].max()
    caption = (
        f"{subject}. Medians over the seeds: rel_rmse at n tokens, then {', '.join(at_n)} "
        f"({method}) at n={n}."
    )
    if at_last:
        caption += (
            " With a mask, each of those pools the queries at all positions. position_rmse is of "
            f"the queries that see {last} tokens."
        )
    return Exhibit("errors", caption, pd.DataFrame(rows).astype({"depth": "Int64"}))
