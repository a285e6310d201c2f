"""Draws one series. Its rows have the columns `median`, `low` and `high`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..settings import words
from .labels import noted

Look = dict[str, Any]  # arguments of matplotlib's `plot`

_MOST_MARKERS = 20  # A longer curve has one at every tenth of the panel.


def curve(axes: Axes, rows: pd.DataFrame, x: pd.Series, look: Look) -> Look:
    """A line in a band. Returns the look that it has."""
    level_look: Look = look | {"marker": ""}
    band = {"color": look["color"], "alpha": 0.2, "lw": 0}
    for _, level in rows[x.isna()].iterrows():  # A baseline has no depth, so it spans the axis.
        axes.axhline(level["median"], **level_look)
        axes.axhspan(level.low, level.high, **band)
    x = x[np.isfinite(x)].sort_values()
    rows = rows.loc[x.index]
    if len(rows) < 2:
        return marks(axes, rows, x, look) if len(rows) else level_look
    axes.plot(x, rows["median"], markevery=0.1 if len(rows) > _MOST_MARKERS else None, **look)
    axes.fill_between(x, rows.low, rows.high, **band)
    _cross_copies(axes, rows, x)
    return look


def marks(axes: Axes, rows: pd.DataFrame, x: pd.Series, look: Look) -> Look:
    """Points that no line joins. Their bars have the dashes. Returns the look that they have."""
    look = {"marker": "_", "linestyle": "-"} | look
    axes.vlines(x, rows.low, rows.high, color=look["color"], linestyle=look["linestyle"])
    # Dashes are hard to see on a short bar, so the marker is hollow too.
    hollow: Look = {} if look["linestyle"] == "-" else {"mfc": "white"}
    look = hollow | look | {"linestyle": ""}
    axes.plot(x, rows["median"], **look)
    _cross_copies(axes, rows, x)
    return look


def _cross_copies(axes: Axes, rows: pd.DataFrame, x: pd.Series) -> None:
    """Such a point shows what a shallower model reached, and not what its own size can."""
    if (is_copy := noted(rows, words.COPY)).any():
        cross: Look = {"color": "black", "marker": "x", "markersize": 6, "mew": 0.8, "zorder": 3}
        label = "copy of a shallower model"
        axes.plot(x[is_copy], rows["median"][is_copy], linestyle="", label=label, **cross)
