"""What a chart may add to its curves: a floor, a reference slope, fitted slopes, and limits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..errors import InputError
from ..settings import words
from ..settings.chart import Chart
from ..store.grouping import join
from .canvas import Canvas
from .curves import Curves, places
from .labels import noted
from .points import grouped
from .strokes import Look

_LAST_IN_THE_LEGEND = 1000
_ABOVE = 2  # how far a reference slope stays above the curves, as a factor


def floor(
    canvas: Canvas,
    axes: Axes,
    chart: Chart,
    points: pd.DataFrame | None,
    categories: Sequence[str] | None,
) -> None:
    """A level, or else each curve's `points` of the metric that is its floor."""
    look: Look = {"color": "0.2", "linewidth": 0.8}
    if isinstance(chart.floor, float):
        axes.axhline(chart.floor, zorder=1, **look)
    for _, rows in grouped(points, [*chart.color, *chart.dashes]) if points is not None else ():
        x = rows[chart.x].map(categories.index) if categories else places(rows, chart.x)
        # A floor holds at its own point, so no line joins two of them.
        axes.plot(x, rows["median"], "_", markersize=12, zorder=1, **look)
    canvas.enter("floor", _LAST_IN_THE_LEGEND, **look)


def reference_slope(
    canvas: Canvas, axes: Axes, points: pd.DataFrame, along: str, slope: float
) -> None:
    """A power law over the right half of the panel, just above the curves there."""
    x, y = _positive(points, along)
    if len(set(x)) < 2:
        raise InputError(f"A slope needs two positive values of {along} or more.")
    ends = np.array([np.sqrt(x.min() * x.max()), x.max()])
    beside = x >= ends[0]
    scale = _ABOVE * (y[beside] / x[beside] ** slope).max()
    look: Look = {"color": "0.4", "linestyle": (0, (1, 1.5)), "linewidth": 1}
    axes.plot(ends, scale * ends**slope, **look)
    canvas.enter(f"slope {_signed(slope, 'g')}", _LAST_IN_THE_LEGEND + 1, **look)


def fitted_slopes(
    curves: Curves, axes: Axes, points: pd.DataFrame, chart: Chart, panel: Sequence[str]
) -> list[str]:
    """Draws each curve's power law, and returns its exponent in words. `panel` are the panel's."""
    from uat_jax.analysis import fit_rate  # It imports JAX, which other figures do without.

    if chart.x in ("depth", "parameters"):
        points = points[~noted(points, words.COPY)]
    lines, found = [], []
    for name, colour, rows in curves.named(points):
        x, y = _positive(rows, chart.x)
        if len(set(x)) < 2:
            continue
        exponent, low, high, scale = fit_rate(x, y)
        ends = np.array([x.min(), x.max()])
        label = f"fit: {_signed(exponent)}"
        lines += axes.plot(ends, scale * ends**exponent, color=colour, linewidth=0.6, label=label)
        text = _signed(exponent) + f" [{_signed(low)}, {_signed(high)}]" * bool(np.isfinite(low))
        found.append(f"{text} ({who})" if (who := join(*panel, *name)) else text)
    if lines:
        axes.legend(handles=lines, fontsize="small", handlelength=1.2)
    return found


def limit(axes: Axes, chart: Chart) -> None:
    for name, limits in (("x", chart.xlim), ("y", chart.ylim)):
        given = [end for end in limits if end is not None]
        if given and min(given) <= 0 and getattr(axes, f"get_{name}scale")() == "log":
            raise InputError(
                f"A logarithmic axis cannot begin at {min(given):g}. Change {name}lim, or set "
                f"{name}scale to linear."
            )
        if given:
            axes.set(**{f"{name}lim": limits})


def sentences(chart: Chart, fitted: Sequence[str]) -> list[str]:
    """For the caption."""
    said = []
    if chart.floor is not None:
        what = words.metric(chart.floor) if isinstance(chart.floor, str) else f"{chart.floor:g}"
        said.append("Dark bars mark the floor." if what == "floor" else f"The floor is {what}.")
    if chart.slope is not None:
        said.append(f"The dotted line has the slope {_signed(chart.slope, 'g')}.")
    if fitted:
        said.append(
            "The thin lines are least-squares fits to the medians. Their slopes, with 95% "
            f"intervals from three points on, are {'; '.join(fitted)}."
        )
    return said


def _positive(points: pd.DataFrame, x: str) -> tuple[np.ndarray, np.ndarray]:
    """The points that logarithmic axes show."""
    both = np.array([places(points, x), points["median"]], float)
    both = both[:, (np.isfinite(both) & (both > 0)).all(0)]
    return both[0], both[1]


def _signed(number: float, style: str = ".2f") -> str:
    return f"{number:{style}}".replace("-", "−")
