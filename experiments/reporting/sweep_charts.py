"""The figures of a whole sweep: those that compare its settings, and the user's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from ..errors import InputError, describe
from ..figures import Exhibit, charts
from ..figures.points import combinations, distinguishing, points, settings_of
from ..settings.chart import Chart
from ..store import results
from ..store.record import Record

COMPARISONS = ("comparison", "comparison_parameters")
OWN, UNDRAWN = "figure_", "undrawn_figures"
# These say what is learned, and get a panel each. The other settings say how, and share the panels.
_OF_THE_PROBLEM = ("target", "data", "eval", "masked", "queries", "train.tokens")
_MOST_PANELS, _MOST_CURVES = 12, 12


@dataclass(frozen=True)
class SweepChart:
    """A chart, with its name and what reads the rows to draw."""

    name: str
    table: Callable[[], pd.DataFrame]
    chart: Chart


def own(jobs: Sequence[Record]) -> list[SweepChart]:
    """Those of the setting `figures`."""
    described = {name: chart for job in jobs for name, chart in job.config.charts.items()}
    return [
        SweepChart(f"{OWN}{name}", partial(_table, jobs, chart.keys, chart.study_table), chart)
        for name, chart in described.items()
    ]


def comparing(jobs: Sequence[Record]) -> list[SweepChart]:
    """The relative RMSE of all the runs on common axes. A sweep too large for that gets none."""
    table = _table(jobs, ())
    x = "depth" if table.depth.nunique() > 1 else "n"
    try:
        summary = points(table, Chart(x=x))
    except InputError:  # Drawing it fails in the same way, and lists the reason.
        return [SweepChart(COMPARISONS[0], table.copy, Chart(x=x))]
    keys = distinguishing(summary, [x, "model"], _problem_first(summary))
    panel = [key for key in keys if key.startswith(_OF_THE_PROBLEM)]
    color = ["model", *(key for key in keys if key not in panel)]
    if len(combinations(summary, panel)) > _MOST_PANELS:
        return []
    if len(combinations(summary, color)) > _MOST_CURVES:
        return []
    axes = [x, "parameters"] if summary.parameters.nunique() > 1 else [x]
    return [
        SweepChart(name, table.copy, Chart(x=axis, color=tuple(color), panel=tuple(panel)))
        for name, axis in zip(COMPARISONS, axes, strict=False)
    ]


def exhibits(planned: Sequence[SweepChart], narrow: bool) -> Iterator[Exhibit]:
    """A figure that cannot be drawn is listed with the reason, since the runs are worth more."""
    undrawn = []
    for one in planned:
        sizes = dict.fromkeys(["width", "height", "columns"]) if narrow else {}
        try:
            yield charts.exhibit(one.name, one.table(), one.chart.model_copy(update=sizes))
        except Exception as error:
            reason = str(error) if isinstance(error, InputError) else describe(error)
            undrawn.append({"figure": one.name, "reason": reason})
    if undrawn:
        caption = "These figures were not drawn. uat-jax plot draws others from the same runs."
        yield Exhibit(UNDRAWN, caption, pd.DataFrame(undrawn))


def _problem_first(summary: pd.DataFrame) -> list[str]:
    """A setting that only follows the problem, such as its best learning rate, needs no colour."""
    keys = settings_of(summary.drop(columns="n"))
    return sorted(keys, key=lambda key: not key.startswith(_OF_THE_PROBLEM))


def _table(
    jobs: Sequence[Record], columns: Sequence[str], study_table: str | None = None
) -> pd.DataFrame:
    """The jobs' rows of results.csv, under this command's settings and labels."""
    runs: dict[Path, results.StoredRun] = {}
    for job in (job for job in jobs if job.trains):
        if (path := job.run.path) not in runs:
            manifest = job.run.manifest() | {"settings": job.settings}
            runs[path] = results.StoredRun(job.run, manifest, {})
        runs[path].evaluations.update(zip(job.evaluations, job.findings, strict=True))
    table = results.of_runs(list(runs.values()), columns, study_table)
    return table.assign(label=table.run.map({job.run.path.name: job.target_label for job in jobs}))
