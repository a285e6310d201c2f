"""The figure that a `Chart` describes, with its data and its caption."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.mathtext import MathTextParser

from ..errors import InputError, choices
from ..settings import words
from ..settings.chart import Chart
from . import curves, guides
from .canvas import Canvas, even_columns
from .curves import Curves, Wording
from .exhibits import Exhibit
from .labels import remarks_on, seeds_note, span
from .points import (
    CONFIDENCE,
    DERIVED,
    Values,
    changing,
    numbers,
    panels,
    settings_of,
    summarize,
    text_of,
)

# With this many seeds or fewer, the bootstrap's interval of a median is their range.
_FEW_SEEDS = 5
_MOST_PANELS = 36
_LEAST_PANEL_WIDTH = 1.5  # inches


def exhibit(name: str, table: pd.DataFrame, chart: Chart) -> Exhibit:
    """Draws rows of results.csv or of a study's table, in the style that is in force."""
    by_metric = {metric: _points(table, chart.of_metric(metric)) for metric in chart.metrics}
    points = pd.concat(by_metric.values(), ignore_index=True)
    # One metric may lack a setting, such as a study's, that another has.
    points = points.fillna(dict.fromkeys(settings_of(points), ""))
    wording = _wording(chart, table, points)
    categories = None if numbers(points[chart.x]) is not None else list(points[chart.x].unique())
    by_panel = {
        (metric, values): rows.assign(low=np.nan, high=np.nan) if chart.band == "none" else rows
        for metric, of_metric in by_metric.items()
        for values, rows in panels(of_metric, chart).items()
    }
    canvas = _canvas(chart, len(by_panel))
    lines = Curves(canvas, points, chart.color, chart.dashes, wording)
    floors = _floors(table, chart)
    firsts: dict[str, Axes] = {}
    for axes, ((metric, values), rows) in zip(canvas.panels, by_panel.items(), strict=True):
        if metric not in firsts:
            axes.set_ylabel(wording.axis(metric, words.metric(metric)))
        elif len(by_metric) > 1:
            axes.sharey(firsts[metric])
        firsts.setdefault(metric, axes)
        lines.draw(axes, rows, chart.x, categories)
        axes.set_title(wording.legend(chart.panel, values))
        axes.set_xlabel(wording.axis(chart.x, _x_label(chart)))
    _scale(canvas, chart, points, categories, wording)
    for metric, axes in firsts.items():
        curves.scale_y(axes, by_metric[metric], _scale_of(chart, chart.yscale))

    fitted = []
    for axes, ((metric, values), rows) in zip(canvas.panels, by_panel.items(), strict=True):
        if chart.floor is not None:
            guides.floor(canvas, axes, chart, floors.get(values), categories)
        if chart.slope is not None:
            guides.reference_slope(canvas, axes, rows, chart.x, chart.slope)
        if chart.fit:
            of_panel = [words.metric(metric)] * (len(by_metric) > 1)
            of_panel += map(words.word, chart.panel, values)
            fitted += guides.fitted_slopes(lines, axes, rows, chart, of_panel)
        guides.limit(axes, chart)

    note = " ".join(filter(None, [_size_note(points, chart), _band_note(points, chart)]))
    caption = " ".join([_caption(points, chart, note), *guides.sentences(chart, fitted)])
    blank = [key for key in points if key not in chart.shown and (points[key] == "").all()]
    return Exhibit(name, caption, points.drop(columns=blank), canvas.finish(note * chart.note))


def _points(table: pd.DataFrame, chart: Chart) -> pd.DataFrame:
    points = summarize(table, chart).assign(metric=chart.metric)
    is_by_size = chart.x == "n" and numbers(points.n) is not None
    return _at_finite_sizes(points) if is_by_size else points


def _floors(table: pd.DataFrame, chart: Chart) -> dict[Values, pd.DataFrame]:
    """Each panel's points of the metric that is its floor."""
    if not isinstance(chart.floor, str):
        return {}
    return panels(_points(table, chart.of_metric(chart.floor)), chart)


def _scale(
    canvas: Canvas,
    chart: Chart,
    points: pd.DataFrame,
    categories: list[str] | None,
    wording: Wording,
) -> None:
    """Sets the x axis, which the panels share."""
    if categories is None:
        scale = _scale_of(chart, chart.xscale)
        curves.scale_x(canvas.panels[0], curves.places(points, chart.x), scale)
    elif chart.fit or chart.slope is not None or chart.xlim != (None, None):
        raise InputError(f"slope, fit and xlim need an x of numbers, and {chart.x} holds names.")
    else:
        canvas.name_ticks([wording.tick(chart.x, value) for value in categories])


def _scale_of(chart: Chart, scale: str) -> str:
    if not chart.fit and chart.slope is None:
        return scale
    if scale == "linear":
        raise InputError("A slope is that of a power law. Leave xscale and yscale logarithmic.")
    return "log"


def _canvas(chart: Chart, count: int) -> Canvas:
    if count > _MOST_PANELS:
        raise InputError(
            f"{', '.join(chart.panel)} would give {count} panels, and a figure holds "
            f"{_MOST_PANELS}. Keep some of the values with where."
        )
    width = chart.width or mpl.rcParams["figure.figsize"][0]
    fitting = min(max(1, int((width - 0.25) / _LEAST_PANEL_WIDTH)), 4)
    if 1 < (of_a_metric := count // len(chart.metrics)) < count:  # A row for each metric
        fitting = min(fitting, of_a_metric)
    columns = min(chart.columns or even_columns(count, fitting), count)
    height = chart.height or min(2.6, max(1.7, 0.5 + 0.65 * width / columns))
    return Canvas(
        chart.title,
        count,
        columns,
        height,
        len(chart.metrics) == 1,
        width=width,
        sharex=True,
        math=chart.math,
    )


def _at_finite_sizes(points: pd.DataFrame) -> pd.DataFrame:
    finite = points[points.n != "inf"]
    if finite.empty:
        raise InputError("This metric is measured only at n = inf. Choose another x.")
    return finite


def _wording(chart: Chart, table: pd.DataFrame, points: pd.DataFrame) -> Wording:
    """Checks that each of the user's labels has a place, and can be typeset."""
    has_labels = "label" in table
    targets = dict(zip(table.target, table.label, strict=True)) if has_labels else {}
    labels = {}
    for name, text in chart.labels.items():
        key, equals, value = name.partition("=")
        value = text_of(value, key)
        if key == "target" and value not in set(points.target):
            value = targets.get(value, value)
        labels[f"{key}{equals}{value}"] = text
    known = [*chart.metrics, *chart.shown]
    known += [f"{key}={value}" for key in chart.shown for value in points[key].unique()]
    for name in labels:
        if name not in known:
            raise InputError(f"The figure has nothing to label as {name}. {choices(name, known)}")
    for text in filter(is_math_text, [chart.title, *labels.values()] if chart.math else ()):
        try:
            MathTextParser("path").parse(text)
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(
                f"Matplotlib cannot typeset {text}, so rewrite it or turn math off. {reason}"
            ) from error
    return Wording(labels, chart.math)


def _x_label(chart: Chart) -> str:
    if chart.x == "n" and chart.metrics == ("position_rmse",):
        return "number of tokens that the query sees"
    return words.setting(chart.x)


def _size_note(points: pd.DataFrame, chart: Chart) -> str:
    sizes = points.n[points.n != ""].astype(float)
    if "n" in chart.shown or sizes.empty:
        return ""
    least, most = (f"{size:,.0f}".replace("inf", "∞") for size in (sizes.min(), sizes.max()))
    return f"At n = {least}." if least == most else f"At n = {least} to {most}."


def _band_note(points: pd.DataFrame, chart: Chart) -> str:
    if chart.band == "range" or points.seeds.max() == 1:
        return seeds_note(points)
    medians = f"Median of {span(points.seeds)} seeds"
    if chart.band == "none":
        return f"{medians}."
    return f"{medians}, with its {CONFIDENCE:.0%} bootstrap interval."


def cautions(points: pd.DataFrame, chart: Chart) -> list[str]:
    """What a reader of the figure could not tell from it."""
    remarks, seeds = [], points.seeds[points.seeds > 1].min()
    if chart.band == "bootstrap" and seeds <= _FEW_SEEDS:
        remarks.append(
            f"With {seeds} seeds the bootstrap interval is their range, which holds the true "
            f"median with a probability of {1 - 2.0 ** (1 - seeds):.0%}."
        )
    is_curve = chart.x in DERIVED or numbers(points[chart.x]) is not None
    others = _changing(points, chart) if is_curve else []
    # Parameters and seconds need one setting to change them.
    if len(others) > (chart.x in DERIVED):
        remarks.append(f"Along a curve, these settings change too: {', '.join(others)}.")
    if missing := int((~np.isfinite(points["median"])).sum()):
        remarks.append(f"Points left out because a seed has no finite value: {missing}.")
    if chart.yscale == "log" and (hidden := int((points["median"] <= 0).sum())):
        remarks.append(f"Points at 0 or below, which the logarithmic axis leaves out: {hidden}.")
    return remarks + remarks_on(points, drawn=True)


def _changing(points: pd.DataFrame, chart: Chart) -> list[str]:
    by_metric = (changing(rows, chart) for _, rows in points.groupby("metric", sort=False))
    return list(dict.fromkeys(key for keys in by_metric for key in keys))


def _caption(points: pd.DataFrame, chart: Chart, note: str) -> str:
    def named(key: str, ours: str) -> str:
        """A caption is plain text, so it cannot hold a label's mathematics."""
        own = chart.labels.get(key, ours)
        return ours if chart.math and is_math_text(own) else own

    roles = {"colours": chart.color, "dashes": chart.dashes, "panels": chart.panel}
    shown = [
        f"{role} by {' and '.join(named(key, words.setting(key)) for key in keys)}"
        for role, keys in roles.items()
        if keys
    ]
    metrics = " and the ".join(named(metric, words.metric(metric)) for metric in chart.metrics)
    first = f"The {metrics} against {named(chart.x, _x_label(chart))}"
    fixed = [key for key in ("target", "model", *chart.where) if key not in (*chart.shown, "n")]
    constant = [key for key in dict.fromkeys(fixed) if key in points and points[key].nunique() == 1]
    if facts := list(filter(None, (words.word(key, points[key].iloc[0]) for key in constant))):
        first += f" ({', '.join(facts)})"
    sentences = [f"{first}, with {', '.join(shown)}." if shown else f"{first}.", note]
    if chart.x in DERIVED and len(along := _changing(points, chart)) == 1:
        sentences.append(f"The points of a curve differ in {words.setting(along[0])}.")
    if {"rel_rmse", "max_error"} & set(chart.metrics) and chart.x == "n":
        sentences.append("With a mask, a size pools all its prefixes.")
    return " ".join([*sentences, *cautions(points, chart)])
