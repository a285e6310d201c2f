"""The second paper's error, and what its studies share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import Field

from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note, span, word
from ..jobs.job import Findings, Job, Study
from ..store.grouping import groups, join
from ..store.record import Record
from ..store.view import View
from ..training.evaluate import Row, in_pieces, lp_error
from . import floors

FLOOR_NOTE = (
    f"Each floor is lowered by {floors.STANDARD_ERRORS} standard errors of the measurement, so "
    "that chance does not take a model below it."
)


@dataclass(frozen=True)
class LpError(Study):
    """`lp_error` at every evaluated size, and its `floor` where one is known."""

    p: Annotated[float, Field(ge=1)]

    def measure(self, job: Job, params: Any) -> Findings:
        predict = partial(job.learner.predict, params)
        rows = [
            lp_error(in_pieces(predict, eval_set.judged, eval_set.judged.mu.n), eval_set, self.p)
            for eval_set in job.eval_sets
        ]
        # A floor of the mean square holds for every higher power too, and for no lower one.
        if self.p >= 2 and (bound := floors.bound(job)):
            method = f"{bound.value:.4f} ({bound.method}), less {bound.noise:.4f} for noise"
            rows.append(Row(job.typical_size, "floor", bound.drawn, rows[0].contexts, method))
        return Findings(rows, {})

    @property
    def label(self) -> str:
        return f"$L^{{{self.p:g}}}$ error per token"

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        yield from self.against(view, "lp_error", "depth", "depth $L$")

    def against(self, view: View, name: str, x: str, x_label: str) -> Iterator[Exhibit]:
        """One panel of errors against a column of `errors`, and its table."""
        rows = self.errors(view)
        canvas = Canvas(view.subject, 1, height=2.8)
        for model, line in rows.groupby("model", sort=False):
            canvas.lines(canvas.panels[0], line, x, name=word("model", model), model=str(model))
        canvas.panels[0].set(xlabel=x_label, ylabel=self.label)
        caption = f"{view.subject}: lp_error at the training size. {seeds_note(rows)}"
        yield Exhibit(name, caption, rows, canvas.finish(seeds_note(rows)))
        yield Exhibit(f"{name}_errors", caption, printable(rows))

    def errors(self, view: View) -> pd.DataFrame:
        return measured(view, "parameters")


def measured(view: View, *always: str, metric: str = "lp_error") -> pd.DataFrame:
    """One metric at the training size, over the seeds."""
    rows = view.metrics(*always)
    # A target that follows the model repeats its settings.
    repeats = [c for c in rows if rows[c].equals(rows.get(c.replace("target.", "model.")))]
    rows = rows.drop(columns=[c for c in repeats if c.startswith("target.")])
    return rows[(rows.metric == metric) & (rows.n == view.jobs[0].typical_size)]


def with_floor(view: View, *always: str) -> pd.DataFrame:
    """`measured`, with a column `floor` that is NaN where none is known."""
    errors, bounds = measured(view, *always), measured(view, *always, metric="floor")
    statistics = ["metric", "median", "min", "max", "seeds", "method"]
    bounds = bounds.assign(floor=bounds["median"]).drop(columns=statistics)
    return errors.merge(bounds, how="left", on=list(errors.columns.drop(statistics)))


def printable(rows: pd.DataFrame, metric: str = "lp_error") -> pd.DataFrame:
    """The columns that a reader needs."""
    rows = rows.drop(columns=["target", "n", "metric", "contexts", "method"], errors="ignore")
    if (rows.seeds == 1).all():
        rows = rows.drop(columns=["min", "max", "seeds"])
    return rows.rename(columns={"median": metric})


def with_lengths(view: View) -> str:
    """A title: the subject, and the training sizes."""
    return f"{view.subject}; n = {span(pd.Series([job.typical_size for job in view.jobs]))}"


@dataclass(frozen=True)
class ModelView(View):
    """The jobs of one model.

    Attributes:
        words: What a figure calls it.
    """

    words: str = ""

    @property
    def model(self) -> str:
        return self.jobs[0].config.model["name"]


def by_model(
    view: View, separates: Callable[[str], bool] = lambda key: False
) -> dict[str, ModelView]:
    """The jobs by model, and by the settings that `separates` accepts, in the sweep's order."""
    models: dict[tuple[str, str], list[Record]] = {}
    for job in view.jobs:
        code = job.code_names.get("model")
        models.setdefault((job.config.model["name"], f" ({code})" if code else ""), []).append(job)
    return {
        join(name + code, variant): ModelView(
            members, view.variant, join(word("model", name) + code, variant.words)
        )
        for (name, code), jobs in models.items()
        for variant, members in groups(jobs, separates)
    }


def shade_floor(axes: Axes, places: Any, heights: Any, width: float = 1) -> None:
    """Greys out what no model can reach, around each place."""
    for place, height in zip(places, heights, strict=True):
        if height > 0:
            ends = place + width * np.array([-0.5, 0.5])
            axes.fill_between(ends, 0, height, color="0.88", lw=0, zorder=0)
            axes.plot(ends, [height] * 2, color="0.2", lw=0.8, label="floor", zorder=1)
