"""What a chart draws in a panel: its curves, and a floor, slopes and limits beside them."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ..errors import InputError
from ..settings import words
from ..settings.chart import Chart
from . import canvas, style
from .canvas import DASHES, MARKERS, Canvas, Look, draw_series
from .captions import Wording, signed
from .points import DERIVED, Panel, Values, combinations, grouped, numbers

_MOST_COLOURS = 24  # in a figure that nobody has asked for
_PLACES = 1000  # in the legend, for the curves of one rank
_LAST_IN_THE_LEGEND = 10**6
_ABOVE = 2  # how far a reference slope stays above the curves, as a factor
_BOTTOM = 1e-300  # It is 0, and also has a place on a logarithmic axis.


class Curves:
    """The looks of the curves in these `points`, which are the same in every panel.

    With `model` among the keys of `color`, each model has its own colour, which the others shade.
    Those of a higher `rank` come later in the legend.
    """

    def __init__(
        self, canvas: Canvas, rank: int, points: pd.DataFrame, chart: Chart, wording: Wording
    ) -> None:
        self._canvas, self._chart, self._wording = canvas, chart, wording
        self._first_place = rank * _PLACES
        groups, patterns = combinations(points, chart.color), combinations(points, chart.dashes)
        if len(patterns) > len(DASHES):
            raise InputError(
                f"{', '.join(chart.dashes)} has {len(patterns)} values, and there are "
                f"{len(DASHES)} kinds of dashes. Show it by color or panel."
            )
        if chart.others and len(groups) > _MOST_COLOURS:
            raise InputError(f"It would need {len(groups)} colours. Plot a part of the sweep.")
        self._colours = dict(zip(groups, _colours(points, chart.color, groups), strict=True))
        self._markers = dict(zip(groups, cycle(MARKERS), strict=False))
        self._patterns = dict(zip(patterns, DASHES, strict=False))
        self._by_model = dict(zip(points.model.unique(), cycle(DASHES), strict=False))

    def draw(self, axes: Axes, panel: Panel, names: Sequence[str] | None) -> None:
        """Draws a curve for each colour and dashes. With `names`, x has no scale."""
        chart, keys = self._chart, [*self._chart.color, *self._chart.dashes]
        curves = list(grouped(panel.table(), keys))
        for index, (values, rows) in enumerate(curves):
            x = places(rows, chart.x, names)
            if names is not None:  # so that the bars do not overlap
                x += 0.5 * ((index + 0.5) / len(curves) - 0.5)
            if chart.band == "none":
                rows = rows.assign(low=np.nan, high=np.nan)
            joined = chart.joined and names is None
            self._enter(values, draw_series(axes, rows, x, self.look(values), joined))
            if "floor" in rows:  # It holds at its own point, so no line joins two.
                look: Look = {"color": self.look(values)["color"], "markersize": 20, "zorder": 1}
                axes.plot(x, rows.floor.where(rows.floor > 0), "_", **look)
        for values, rows in grouped(panel.reference, keys) if panel.reference is not None else ():
            x = places(rows, chart.x, names).sort_values()
            axes.plot(x, rows["median"][x.index], color=self.look(values)["color"], lw=0.8)

    def look(self, values: Values) -> Look:
        """That of the curve with these values of the keys of `color` and `dashes`."""
        color, dashes = self._chart.color, self._chart.dashes
        group, pattern = values[: len(color)], values[len(color) :]
        look = {"color": self._colours[group], "marker": self._markers[group]}
        if dashes or "model" not in color or not self._chart.joined:
            return look | {"linestyle": self._patterns[pattern]}
        # Without dashes of their own, the models differ in them too, for grey print.
        return look | {"linestyle": self._by_model[group[color.index("model")]]}

    def _enter(self, values: Values, look: Look) -> None:
        color, dashes, is_line = self._chart.color, self._chart.dashes, bool(look["linestyle"])
        group, pattern = values[: len(color)], values[len(color) :]
        if color:
            plain = {"linestyle": "-" if is_line else "", "mfc": None} if dashes else {}
            place = self._first_place + list(self._colours).index(group)
            self._canvas.enter(self._wording.legend(color, group), place, **(look | plain))
        if dashes:
            grey = {"color": "0.3", "linestyle": self._patterns[pattern]}
            marker = {} if is_line else {"marker": "o", "mfc": look.get("mfc")}
            place = self._first_place + len(self._colours) + list(self._patterns).index(pattern)
            self._canvas.enter(self._wording.legend(dashes, pattern), place, **grey, **marker)


def places(points: pd.DataFrame, x: str, names: Sequence[str] | None = None) -> pd.Series:
    """Where points lie along x. It is NaN for a baseline that has no such place, and at n = ∞."""
    if names is not None:
        return points[x].map({name: place for place, name in enumerate(names)}).astype(float)
    values = numbers(points[x])
    assert values is not None
    if x in DERIVED and "parameters" in points:
        return values.where(points.parameters != "0")
    return values.where(np.isfinite(values))


def scale_x(axes: Axes, values: pd.Series, scale: str = "auto") -> None:
    """By default, a few positive values over a wide range get a logarithmic axis."""
    values = values[np.isfinite(values)]
    if values.empty:
        return
    are_whole, distinct = bool((values % 1 == 0).all()), np.unique(values)
    if scale == "auto":
        is_even = len(distinct) > 2 and np.allclose(np.diff(distinct, 2), 0)
        is_wide = distinct[0] > 0 and distinct[-1] >= 4 * distinct[0]
        scale = "log" if is_wide and not is_even else "linear"
    if scale == "linear":
        if are_whole and len(distinct) <= 8:
            axes.set_xticks(distinct, [f"{int(value):,}" for value in distinct])
        else:
            axes.xaxis.set_major_locator(
                MaxNLocator("auto", integer=are_whole, steps=[1, 2, 5, 10])
            )
    elif distinct[0] <= 0:
        raise InputError(f"A logarithmic axis cannot show {distinct[0]:g}. Set xscale to linear.")
    elif are_whole and values.name not in DERIVED:
        canvas.log_ticks(axes, values)
    else:
        axes.set_xscale("log")
        canvas.plain_log_axis(axes.xaxis, distinct[0], distinct[-1])


def scale_y(axes: Axes, points: pd.DataFrame, scale: str = "auto") -> None:
    """By default it is logarithmic, unless that would hide a point."""
    if scale == "auto":
        values = points["median"].dropna()
        scale = "log" if len(values) and (values > 0).all() else "linear"
    if scale == "log" and (points["median"] > 0).any():
        axes.set_yscale("log", nonpositive="mask")


def _colours(points: pd.DataFrame, keys: Sequence[str], groups: list[Values]) -> list[Any]:
    if "model" in keys and (len(keys) == 1 or points.model.nunique() > 1 or "depth" in keys):
        models = [group[keys.index("model")] for group in groups]
        unused = {m: iter(style.shades(style.of_model(m), models.count(m))) for m in models}
        return [next(unused[model]) for model in models]
    models = list(points.model.unique()) if "model" in points else []
    is_ordered = not keys or (len(keys) == 1 and numbers(points[keys[0]]) is not None)
    if is_ordered and len(models) == 1:
        return list(style.shades(style.of_model(models[0]), len(groups)))
    if (is_ordered and keys) or len(groups) > len(style.COLOURS):
        return list(mpl.colormaps["viridis"](np.linspace(0.85, 0, len(groups))))
    return list(style.COLOURS[: len(groups)])


def draw_guides(
    canvas: Canvas, axes: Axes, panel: Panel, names: Sequence[str] | None, wording: Wording
) -> None:
    """With `names`, those are the values of x at 0, 1, and so on."""
    chart = panel.chart
    look: Look = {"color": "0.2", "linewidth": 0.8}
    if isinstance(chart.floor, float):
        axes.axhline(chart.floor, zorder=1, **look)
        canvas.enter("floor", _LAST_IN_THE_LEGEND, **look)
    elif panel.floor is not None:
        x = places(panel.floor, chart.x, names)
        least = panel.floor["median"].groupby(x, dropna=False).min()
        _shade(axes, least[least > 0])
        label = wording.label(str(chart.floor), words.metric(str(chart.floor)))
        if least.max() > max(axes.get_ylim()[0], 0):
            canvas.enter(label, _LAST_IN_THE_LEGEND, color="0.88", linewidth=6)
    if chart.mark and names is None:
        look = {"color": "0.5", "linestyle": ":", "linewidth": 0.9}
        for place in set(panel.points[chart.mark]) - {""}:
            axes.axvline(float(place), zorder=1, **look)
            label = wording.label(chart.mark, words.setting(chart.mark))
            canvas.enter(label, _LAST_IN_THE_LEGEND + 1, **look)
    if chart.slope is not None:
        _reference_slope(canvas, axes, panel.points, chart.x, chart.slope)
    for name, limits in (("x", chart.xlim), ("y", chart.ylim)):
        given = [end for end in limits if end is not None]
        if given and min(given) <= 0 and getattr(axes, f"get_{name}scale")() == "log":
            raise InputError(
                f"A logarithmic axis cannot begin at {min(given):g}. Change {name}lim, or set "
                f"{name}scale to linear."
            )
        if given:
            axes.set(**{f"{name}lim": limits})


def _shade(axes: Axes, heights: pd.Series) -> None:
    """The index holds their places along x. One without a place spans the axis."""
    for place, height in zip(heights.index, heights, strict=True):
        if np.isnan(place):
            across = axes.get_yaxis_transform()
            grey = Rectangle((0, _BOTTOM), 1, height, transform=across, color="0.88", zorder=0)
            axes.add_artist(grey)
        else:
            ends = [[(place, _BOTTOM), (place, height)]]
            axes.add_collection(LineCollection(ends, colors="0.88", lw=20, zorder=0), False)


def _reference_slope(
    canvas: Canvas, axes: Axes, points: pd.DataFrame, along: str, slope: float
) -> None:
    """A power law over the right half of the panel, just above the curves there."""
    x, y = positive(points, along)
    if len(set(x)) < 2:
        raise InputError(f"A slope needs two positive values of {along} or more.")
    ends = np.array([np.sqrt(x.min() * x.max()), x.max()])
    beside = x >= ends[0]
    scale = _ABOVE * (y[beside] / x[beside] ** slope).max()
    look: Look = {"color": "0.4", "linestyle": (0, (1, 1.5)), "linewidth": 1}
    axes.plot(ends, scale * ends**slope, **look)
    canvas.enter(f"slope {signed(slope, 'g')}", _LAST_IN_THE_LEGEND + 1, **look)


def positive(points: pd.DataFrame, x: str) -> Float[np.ndarray, "2 points"]:
    """The x and y of the points that logarithmic axes show."""
    both = np.array([places(points, x), points["median"]], float)
    return both[:, (np.isfinite(both) & (both > 0)).all(0)]
