"""The figure that a `Chart` describes, with its data, its caption and its tables."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd

from ..errors import InputError, NoRows, describe
from ..settings.chart import Chart
from ..settings.schema import parse
from ..settings.words import COPY
from . import curves, rates
from .canvas import Canvas, even_columns
from .captions import Fit, Wording, caption, note, noted
from .curves import Curves
from .exhibits import Exhibit
from .points import Panel, numbers, panels_of, settings_of
from .style import ONE_COLUMN

_MOST_PANELS = 36
_LEAST_PANEL_WIDTH = 1.5  # inches


def draw(name: str, rows: pd.DataFrame, **keys: Any) -> Iterator[Exhibit]:
    """One of our own figures, which gives a role to whatever else the user has swept."""
    chart = parse(Chart, {"others": True} | keys, "")
    return attempt(name, lambda: rows, chart, lambda error: isinstance(error, NoRows))


def attempt(
    name: str,
    rows: Callable[[], pd.DataFrame],
    chart: Chart,
    is_expected: Callable[[Exception], bool] = lambda error: False,
) -> Iterator[Exhibit]:
    """A figure that cannot be drawn is listed with the reason, since the runs are worth more.

    Not every sweep has every figure, so it is left out in silence if that `is_expected`.
    """
    if mpl.rcParams["figure.figsize"][0] == ONE_COLUMN:
        chart = chart.model_copy(update=dict.fromkeys(["width", "height", "columns"]))
    try:
        yield from exhibits(name, rows(), chart)
    except Exception as error:
        if not is_expected(error):
            reason = str(error) if isinstance(error, InputError) else describe(error)
            said = "This figure was not drawn. uat-jax plot draws others from the same runs."
            table = pd.DataFrame({"figure": [name], "reason": [reason]})
            yield Exhibit(f"undrawn_{name}", said, table)


def exhibits(name: str, table: pd.DataFrame, chart: Chart) -> list[Exhibit]:
    """The figure, in the style that is in force, and then the tables that the chart asks for."""
    panels = panels_of(table, chart)
    points = _together(panels)
    Wording(chart, table).check(points)
    canvas = _canvas(chart, panels)
    fits = _draw(canvas, panels, table)
    text = caption(panels, points, chart, fits)
    shown = {key for panel in panels for key in panel.chart.shown}
    points = points.drop(columns=[k for k in points if k not in shown and (points[k] == "").all()])
    found = [Exhibit(name, text, points, canvas.finish(note(points, chart) * chart.note))]
    if chart.table:
        found.append(Exhibit(chart.table, text, _printable(points, shown)))
    if chart.rates and fits:
        subject = f" on {chart.title}" * bool(chart.title)
        said = (
            f"The exponent of a power law for each curve of {name}{subject}, with its 95% interval "
            "from three points on, which says how well a line fits. seeds_low and seeds_high give "
            "that for the mean of the seeds' own exponents."
        )
        table = pd.DataFrame(fits)
        if not table.budget.any():
            table = table.drop(columns="budget")
            said += " Sweep budget.factor to see whether longer training moves it."
        else:
            said += " budget says whether the last step up in the budget changed the exponent."
        if noted(points, COPY).any():
            said += " No fit holds a copy of a shallower model."
        found.append(Exhibit(chart.rates, said, table))
    return found


def _together(panels: Sequence[Panel]) -> pd.DataFrame:
    """A baseline is in several panels, and one metric may lack a setting that another has."""
    points = pd.concat([panel.table() for panel in panels], ignore_index=True)
    points = points.fillna(dict.fromkeys(settings_of(points), ""))
    # Only the panels that mark the training size have it.
    is_only_marked = "training_size" not in panels[0].chart.shown
    compared = points.columns.difference(["training_size"] * is_only_marked)
    return points.drop_duplicates(compared, ignore_index=True)


def _printable(points: pd.DataFrame, shown: set[str]) -> pd.DataFrame:
    """The columns that a reader needs."""
    unused = [key for key in settings_of(points) if key not in shown and points[key].nunique() < 2]
    unused += ["contexts", "method"] + ["low", "high", "seeds"] * bool(points.seeds.max() == 1)
    return points.drop(columns=unused, errors="ignore")


def _canvas(chart: Chart, panels: Sequence[Panel]) -> Canvas:
    if (count := len(panels)) > _MOST_PANELS:
        raise InputError(
            f"{', '.join(panels[0].chart.panel)} would give {count} panels, and a figure holds "
            f"{_MOST_PANELS}. Keep some of the values with where."
        )
    width = chart.width or mpl.rcParams["figure.figsize"][0]
    metrics = len({panel.chart.metrics for panel in panels})
    fitting = min(max(1, int((width - 0.25) / _LEAST_PANEL_WIDTH)), 4)
    if 1 < count // metrics < count:  # A row for each metric
        fitting = min(fitting, count // metrics)
    if chart.width is None and width == ONE_COLUMN and count < 4:
        fitting = 1
    columns = min(chart.columns or even_columns(count, fitting), count)
    fitted = 0.5 + 0.65 * width / columns
    if chart.others:  # Ours have one height, whatever the number of panels in a row.
        fitted = 1.7 if width == ONE_COLUMN else 2.4 if count == columns else 2
    height = chart.height or min(2.6, max(1.7, fitted))
    sharey = chart.share and metrics == 1
    return Canvas(chart.title, count, columns, height, sharey, width=width, math=chart.math)


def _draw(canvas: Canvas, panels: Sequence[Panel], table: pd.DataFrame) -> list[Fit]:
    """Draws the panels, and returns the power law of each curve if the chart asks for it."""
    axes, first = canvas.panels, panels[0].chart
    wordings = [Wording(panel.chart, table) for panel in panels]
    along, beside = (_alike(panels, [key], first.share) for key in ("x", "metrics"))
    coloured = _alike(panels, ["color", "dashes"], first.legend == "below")
    names = [_names(points, panel.chart) for panel, (_, points) in zip(panels, along, strict=True)]
    lines = []
    for i, (panel, wording) in enumerate(zip(panels, wordings, strict=True)):
        if along[i][0] < i:
            axes[i].sharex(axes[along[i][0]])
        if beside[i][0] < i and not axes[i].get_shared_y_axes().joined(axes[i], axes[0]):
            axes[i].sharey(axes[beside[i][0]])
        lines.append(Curves(canvas, *coloured[i], panel.chart, wording))
        lines[i].draw(axes[i], panel, names[i])
        if first.legend == "inside":
            canvas.own_legend(axes[i])
        axes[i].set(title=wording.legend(panel.chart.panel, panel.values), xlabel=wording.x_axis())
        if i % canvas.columns == 0 or wording.y_axis() != wordings[i - 1].y_axis():
            axes[i].set_ylabel(wording.y_axis())
    for i, (chart, *_) in enumerate(panels):
        if (ticks := names[i]) is not None:
            canvas.name_ticks(axes[i], [wordings[i].tick(chart.x, name) for name in ticks])
        elif along[i][0] == i:
            places = [curves.places(along[i][1], key) for key in (chart.x, chart.mark) if key]
            curves.scale_x(axes[i], pd.concat(places).rename(chart.x), chart.scale("x"))
        if beside[i][0] == i:
            curves.scale_y(axes[i], beside[i][1], chart.scale("y"))
    laws, has_several = [], len({panel.chart.metrics for panel in panels}) > 1
    for i, panel in enumerate(panels):
        curves.draw_guides(canvas, axes[i], panel, names[i], wordings[i])
        if first.fit or first.rates:
            laws += rates.power_laws(lines[i], axes[i], panel, has_several)
    return rates.with_budget_marks(laws)


def _alike(
    panels: Sequence[Panel], fields: Sequence[str], is_shared: bool
) -> list[tuple[int, pd.DataFrame]]:
    """For each panel, the first whose chart agrees with it in the fields, and all their points."""
    kinds = [
        tuple(getattr(panel.chart, key) for key in fields) if is_shared else index
        for index, panel in enumerate(panels)
    ]
    points = {
        kind: _together([p for p, other in zip(panels, kinds, strict=True) if other == kind])
        for kind in set(kinds)
    }
    return [(kinds.index(kind), points[kind]) for kind in kinds]


def _names(points: pd.DataFrame, chart: Chart) -> list[str] | None:
    """The values of x, if they stand side by side and not on a scale."""
    values, is_measured = list(points[chart.x].unique()), chart.fit or chart.slope is not None
    if numbers(points[chart.x]) is not None:
        # Curves of one point each would hide one another.
        is_alone = chart.others and len(values) == 1 and np.isfinite(float(values[0] or "nan"))
        return values if is_alone and not is_measured else None
    if is_measured or chart.xlim != (None, None):
        raise InputError(f"slope, fit and xlim need an x of numbers, and {chart.x} holds names.")
    return values
