"""How far the worst and the mean error fall with the depth, with and without refinement."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note
from ..store.view import View
from .base import rates
from .witness import witness_exhibit
from .worst_case import WorstCase

_METRICS = {"worst_error": "worst error found", "rel_rmse": "relative RMSE"}
_AXES = {"depth": "depth $L$", "parameters": "parameters"}


@dataclass(frozen=True)
class Precision(WorstCase):
    """The search of `WorstCase`, drawn against the depth and the parameters."""

    shown = ("model.", "refine.")

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        n, errors = view.jobs[0].typical_size, view.metrics("refine.name", "parameters")
        errors = errors[(errors.n == n) & errors.metric.isin(_METRICS)]
        steps = view.jobs[0].config.train.steps
        caption = (
            f"{view.subject}: the worst error that a search finds over contexts of up to {n} "
            "atoms, which is a lower bound on the sup norm, and the relative RMSE on random "
            f"contexts of {n} tokens. Runs without refinement end after {steps:,} first-order "
            f"steps, where the others begin to refine. {seeds_note(errors)}"
        )
        yield Exhibit("precision", caption, errors, _figure(view, errors))

        errors = errors.drop(columns=["n", "contexts", "method"])
        yield Exhibit("precision_errors", caption, errors.sort_values("metric", kind="stable"))
        caption = (
            f"{view.subject}: each error's exponent in the depth, with its 95% interval. No fit "
            "holds a copy of a shallower model."
        )
        yield Exhibit("depth_rates", caption, rates(errors, "depth"))
        refined = [job for job in view.jobs if job.config.refines]
        yield witness_exhibit(View(refined or view.jobs, view.variant))


def _figure(view: View, errors: pd.DataFrame) -> Figure:
    canvas = Canvas(view.subject, 4, columns=2, height=1.9)
    panels = iter(canvas.panels)
    for metric, name in _METRICS.items():
        for x, label in _AXES.items():
            axes = next(panels)
            canvas.lines(axes, errors[errors.metric == metric], x, "depth")
            axes.set(xlabel=label, ylabel=name)
    return canvas.finish(seeds_note(errors))
