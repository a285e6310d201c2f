"""Which figures and tables a sweep has, and what their captions must add."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DamagedFile, NoRows, UnknownName, warn
from ..figures import Exhibit, charts
from ..figures.captions import remarks_on
from ..figures.charts import draw
from ..jobs.job import Job, Study
from ..settings import words
from ..settings.chart import Chart, study_charts
from ..settings.components import build
from ..settings.identity import LOOPS, OTHER_DATA
from ..store.record import Record
from ..store.results import Variant, View, groups, join, over_seeds, tabulate
from ..store.rundir import RunDir
from . import budgets

_OWN = "figure_"
_NOTES = ("convergence", "missing_seeds", "selection", "failed_runs", "pending_runs")
_COMPARISONS = ("comparison", "comparison_parameters")
_STANDARD = {"errors", "rel_rmse", "max_error", "w2_output", "position_rmse", "training"}
_STANDARD |= {"refinement", "accuracy", "cross_entropy", *_COMPARISONS, *budgets.NAMES}
_IN_THE_TITLE = ("masked", "target.name", "data.name", "data.dim", OTHER_DATA)
_NOT_BY_SIZE = ("position_rmse", "all_rows_")  # These metrics' n is no size of a context.
_WINDOWS = 100  # of steps, at most, in a training curve


def exhibits(records: Sequence[Record], notes: Sequence[Exhibit]) -> Iterator[tuple[str, Exhibit]]:
    """Every figure and table, with the settings that tell it from others of its name."""
    trained = [record for record in records if record.trains]
    reasons = dict.fromkeys(filter(None, (record.run.why_not_refined() for record in trained)))
    # The remedy after the reason is no matter for a caption.
    not_refined = [f"The sweep is not refined, since {why.rpartition('. ')[0]}." for why in reasons]
    unsettled = _unsettled(trained)
    for variant, exhibit in _results(records):
        table, remarks = exhibit.table, list(not_refined)
        if "worst_error" in {*table, *table.get("metric", ())}:
            remarks += unsettled
        remarks += remarks_on(table, drawn=exhibit.figure is not None, only=words.COPY)
        new = [remark for remark in remarks if remark not in exhibit.caption]
        yield variant, exhibit._replace(caption=" ".join([exhibit.caption, *new]))
    yield from (("", note) for note in notes)


def _results(records: Sequence[Record]) -> Iterator[tuple[str, Exhibit]]:
    for name, chart in {k: v for record in records for k, v in record.charts.items()}.items():
        tables = {key: f"{_OWN}{v}" for key in ("table", "rates") if (v := getattr(chart, key))}
        yield from _drawn(f"{_OWN}{name}", View(records), chart.model_copy(update=tables))
    yield from _standard_exhibits([record for record in records if record.error_figures])
    yield from (("", exhibit) for exhibit in budgets.exhibits(records))
    for name in dict.fromkeys(record.study_settings["name"] for record in records):
        studied = [record for record in records if record.study_settings["name"] == name]
        for figure, chart in study_charts(studied[0].study_settings).items():
            yield from _drawn(figure, View(studied), chart, _lacks_its_runs)
        for variant, members in groups(studied, _study(studied[0]).separates):
            found = _study(members[0]).exhibits(View(members, variant))
            yield from ((variant, exhibit) for exhibit in found)


def _lacks_its_runs(error: Exception) -> bool:
    """A study has figures for cases that a sweep may leave out."""
    return isinstance(error, NoRows) and not isinstance(error, UnknownName)


def _drawn(
    name: str, view: View, chart: Chart, *is_expected: Callable[[Exception], bool]
) -> Iterator[tuple[str, Exhibit]]:
    if chart.others and not chart.title:
        cases = {case or None for case in chart.where.get("case", ())}
        jobs = (view.having(chart.study_table) if chart.study_table else view).jobs
        drawn = [job for job in jobs if not cases or cases.intersection(job.cases)]
        chart = chart.model_copy(update={"title": View(drawn or view.jobs).subject})
    rows = partial(view.rows, *chart.keys, study_table=chart.study_table)
    return (("", exhibit) for exhibit in charts.attempt(name, rows, chart, *is_expected))


def _study(record: Record) -> Study:
    """A job has its study already, read from the user's files as they were when it was named."""
    return record.study if isinstance(record, Job) else build("study", record.study_settings)


def _unsettled(records: Sequence[Record]) -> list[str]:
    rows = (row for record in records for finding in record.findings for row in finding["rows"])
    methods = [row["method"] for row in rows if row["metric"] == "worst_error"]
    count = sum(words.UNSETTLED in method for method in methods)
    remark = (
        f"In {count} of the sweep's {len(methods)} runs, the search for the worst error "
        f"{words.UNSETTLED}, so a longer one may find more."
    )
    return [remark] if count else []


def topic(name: str) -> str | None:
    """The standard figures belong together, and a note only speaks of the command that left it."""
    name = name.removeprefix("undrawn_")
    if name.startswith(_NOTES):
        return None
    if name.startswith(_OWN):
        return "own"
    return "errors" if name in _STANDARD else name


def _standard_exhibits(records: Sequence[Record]) -> Iterator[tuple[str, Exhibit]]:
    """Those of each setting of the sweep and each deep model, after those that compare them."""
    views = list(_views(records))
    if len(views) > 1:
        rows = View(records).rows()
        x = "depth" if rows.depth.nunique() > 1 else "n"
        axes = [x, "parameters"] if rows.parameters.nunique() > 1 else [x]
        metric = "accuracy" if (rows.metric == "accuracy").any() else "rel_rmse"
        for name, axis in zip(_COMPARISONS, axes, strict=False):
            drawn = draw(name, rows, x=axis, y=metric, color="model")
            yield from (("", exhibit) for exhibit in drawn)
    for view in views:
        yield from ((view.variant, exhibit) for exhibit in _of_one_model(view))


def _views(records: Sequence[Record]) -> Iterator[View]:
    # Another run's weights fit one model alone, and its baselines must still stand beside it.
    has_origins = any("origin" in record.run.manifest() for record in records)
    of_model = ("model.", "train.init") if has_origins else ("model.",)
    for problem, members in groups(records, lambda key: not key.startswith(of_model)):
        deep = [record for record in members if "model.depth" in record.settings]
        baselines = [record for record in members if record not in deep]
        models = groups(deep, lambda key: key.startswith(of_model) and key != "model.depth")
        for model, group in list(models) or [(Variant(), [])]:
            yield View(group + baselines, Variant(problem.settings | model.settings))


def _of_one_model(view: View) -> Iterator[Exhibit]:
    first, rows = view.jobs[0], view.rows()
    settings, n = first.all_settings, first.typical_size
    # A study's rows on other data, or on a continuous context, have figures of their own.
    rows = rows[(rows[OTHER_DATA] == settings.get(OTHER_DATA, "")) & rows.n.map(math.isfinite)]
    where = "at the tokens" if settings["eval.queries"] == "atoms" else "anywhere in Ω"
    data = f"{settings.get(OTHER_DATA, settings['data.name'])} data, d = {settings['data.dim']}"
    mask, pooled = ("causal", ", all prefixes pooled") if settings["masked"] else ("unmasked", "")
    subject = f"{first.target_label} ({mask}; {data}; queries {where})"
    loops = words.word(LOOPS, settings.get(LOOPS))
    subject = join(subject, view.variant.without(*_IN_THE_TITLE, LOOPS).words, loops)
    common = {"color": ["model", "depth"], "title": subject, "yscale": "log"}

    def by_position() -> Iterator[Exhibit]:
        seen = "examples" if settings["target.name"] == "in_context" else "tokens"
        caption = f"The relative RMSE on {subject}, of the queries that see exactly n {seen}."
        labels = {"n": f"number of {seen} that the query sees", "position_rmse": "relative RMSE"}
        chart = {"x": "n", "y": "position_rmse", "xscale": "linear", "labels": labels}
        return draw("position_rmse", rows, caption=caption, **chart, **common)

    measured = dict.fromkeys(row["metric"] for row in first.findings[0]["rows"])
    standard = [metric for metric in measured if not metric.startswith(_NOT_BY_SIZE)]
    standard.sort(key=lambda metric: metric != "accuracy")
    yield _overview(over_seeds(rows), standard, subject, n)
    # With examples, pooling the positions can hide which model is best, so this figure leads.
    leads = settings["target.name"] == "in_context"
    yield from by_position() if leads else ()
    model = settings["model.name"]
    parts: list[dict[str, Any]] = [{"mark": "training_size"}]
    labels = {"n": f"context size{pooled}"}
    if rows.depth.nunique() > 1:
        own = {f"model={model}": f"{words.value('model', model)}, by depth"}
        own["depth"] = f"depth, at n = {n}{pooled}"
        parts.append({"x": "depth", "color": "model", "labels": own})
    for metric in standard:
        name = words.metric(metric) + f" ({metric})" * (metric != words.metric(metric))
        caption = f"The {name} on {subject}."
        chart = {"x": "n", "y": metric, "xscale": "log", "parts": parts, "labels": labels}
        scale = {"yscale": "linear"} if metric == "accuracy" else {}
        yield from draw(metric, rows, caption=caption, **chart, **common | scale)
    yield from () if leads else by_position()

    if LOOPS in settings:  # It was trained with another number.
        return
    stage = "first-order training" if first.is_refined else "training"
    caption = f"{stage.capitalize()} on {subject}; medians over windows of steps."
    labels = {"step": f"{stage} step", "rel_rmse": "relative RMSE of a batch"}
    common |= {"x": "step", "xscale": "linear"}
    yield from draw("training", _curves(view, _training), caption=caption, labels=labels, **common)
    if first.is_refined:
        caption = f"Refinement on {subject}, over all its starts, on validation contexts."
        labels = {"step": "refinement step", "rel_rmse": "least relative RMSE so far"}
        curves = _to_the_last_step(_curves(view, _refinement))
        yield from draw("refinement", curves, caption=caption, labels=labels, **common)


def _curves(view: View, read: Callable[[RunDir], pd.DataFrame]) -> pd.DataFrame:
    """`read` gives a run's `step` and `value`."""
    parts = []
    for record in {job.run.path: job for job in view.jobs if job.parameters}.values():
        try:
            rows = read(record.run).assign(metric="rel_rmse", n=math.nan).to_dict("records")
            parts.append((record, record.settings, rows))
        except DamagedFile as error:
            warn(f"the figure of training leaves a run out. {error}")
    return tabulate(parts)


def _training(run: RunDir) -> pd.DataFrame:
    curve = run.curve()
    windows = curve.groupby(curve.index // max(1, math.ceil(len(curve) / _WINDOWS)))
    return pd.DataFrame({"step": windows.step.max() + 1, "value": windows.rel_rmse.median()})


def _refinement(run: RunDir) -> pd.DataFrame:
    log = run.refinement()
    curve = pd.DataFrame({"step": log.step, "value": log.validation.cummin()})
    return curve.drop_duplicates("step", keep="last")  # Every start has a row at step 0.


def _to_the_last_step(curves: pd.DataFrame) -> pd.DataFrame:
    """A seed that has converged keeps its error, or the median would be of the worse seeds."""
    if curves.empty:
        return curves
    settings = list(curves.columns.drop(["run", "seed", "step", "value"]))
    parts = []
    for _, seeds in curves.groupby(settings, dropna=False, sort=False):
        steps = pd.Index(np.unique(seeds.step), name="step")
        for _, run in seeds.groupby("run"):
            parts.append(run.set_index("step").reindex(steps, method="ffill").reset_index())
    return pd.concat(parts).dropna(subset="run")[curves.columns]


def _overview(errors: pd.DataFrame, standard: Sequence[str], subject: str, n: int) -> Exhibit:
    leading = "accuracy" if "accuracy" in standard else "rel_rmse"
    heading = "accuracy, " * (leading == "accuracy")  # A bare size stands over an error.
    present = set(errors.metric) - {leading}
    at_n = [
        m
        for m in dict.fromkeys(["max_error", "worst_error", "zero_error", *standard])
        if m in present
    ]
    sizes = np.unique(errors.n[errors.metric == leading])
    all_rows = errors.n[errors.metric == "all_rows_accuracy"].max()
    shown = sizes[np.linspace(0, len(sizes) - 1, min(len(sizes), 7)).round().astype(int)]
    last = errors.n[errors.metric == "position_rmse"].max()
    # Two baselines of one kind differ in a setting of the model.
    keys = ["label", "model", "depth", *errors.filter(regex=r"^model\."), "parameters"]
    rows = []
    for values, one in errors.groupby(keys, dropna=False, sort=False):
        medians = one.set_index(["metric", "n"])["median"]
        row = dict(zip(keys, values, strict=True)) | {"seeds": one.seeds.min()}
        row |= {f"{heading}n={size}": medians[leading, size] for size in sorted({*shown, n})}
        row |= {metric: medians.get((metric, n)) for metric in at_n}
        if pd.notna(all_rows):
            row["all_rows_accuracy"] = medians.get(("all_rows_accuracy", all_rows))
        row |= {"position_rmse": medians.get(("position_rmse", last))} if pd.notna(last) else {}
        rows.append(row | ({"note": one.note.iloc[0]} if errors.note.any() else {}))
    method = errors.method[(errors.metric == at_n[-1]) & (errors.n == n)].max()
    caption = (
        f"{subject}. Medians over the seeds: {leading} at n tokens, then {', '.join(at_n)} "
        f"({method}) at n={n}."
    )
    if pd.notna(all_rows):
        caption += f" For all_rows_accuracy, the examples are all {all_rows:.0f} training rows."
    if pd.notna(last):
        caption += (
            " With a mask, each of those pools the queries at all positions. position_rmse is of "
            f"the queries that see {last} tokens."
        )
    return Exhibit("errors", caption, pd.DataFrame(rows).astype({"depth": "Int64"}))
