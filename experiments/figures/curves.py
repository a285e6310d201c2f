"""Draws points as curves, whose colours and dashes stand for settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..errors import InputError
from ..settings import words
from . import layout, strokes, style
from .canvas import DASHES, MARKERS, Canvas
from .labels import typeset
from .points import DERIVED, Values, combinations, grouped, numbers
from .style import literal


@dataclass(frozen=True)
class Wording:
    """Our words for settings and their values, unless the user has others.

    Attributes:
        labels: The user's, by `KEY` or by `KEY=VALUE`.
        math: Whether these are mathematics between dollar signs.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    math: bool = False

    def own(self, text: str) -> str:
        """The user's text, for matplotlib."""
        return text if self.math else literal(text)

    def axis(self, key: str, ours: str) -> str:
        return self.own(self.labels[key]) if key in self.labels else literal(ours)

    def tick(self, key: str, value: str) -> str:
        return self.axis(f"{key}={value}", words.value(key, value) or "none")

    def legend(self, keys: Sequence[str], values: Values) -> str:
        """A legend's entry or a panel's title."""
        parts = [self._part(key, value) for key, value in zip(keys, values, strict=True)]
        if any(parts) or not keys:
            return ", ".join(part for part in parts if part)
        if keys[0].endswith("._revision_"):
            return f"{keys[0].partition('.')[0]} as at first"
        return "no depth" if keys[0] == "depth" else literal(f"default {words.setting(keys[0])}")

    def _part(self, key: str, value: str) -> str:
        if f"{key}={value}" in self.labels:
            return self.own(self.labels[f"{key}={value}"])
        if key in self.labels and value and key not in ("model", "target"):
            return f"{self.own(self.labels[key])} = {literal(value)}"
        if key == "eval.data" and not value:
            return "judged on the training distribution"
        return typeset(words.word(key, value))


class Curves:
    """The looks of a figure's curves, which are the same in all its panels.

    The points have their settings as text, and the columns `median`, `low` and `high`. With
    `model` among the keys of `color`, each model has its own colour, and the other keys shade it.
    """

    def __init__(
        self,
        canvas: Canvas,
        points: pd.DataFrame,
        color: Sequence[str] = (),
        dashes: Sequence[str] = (),
        wording: Wording | None = None,
    ) -> None:
        self._canvas, self._wording = canvas, wording or Wording()
        self._first_place = len(canvas.entries)  # in the legend
        self._color, self._dashes = list(color), list(dashes)
        groups = combinations(points, color)
        self._colours = dict(zip(groups, _colours(points, self._color, groups), strict=True))
        self._markers = dict(zip(groups, cycle(MARKERS), strict=False))
        patterns = combinations(points, dashes)
        if len(patterns) > len(DASHES):
            raise InputError(
                f"{', '.join(dashes)} has {len(patterns)} values, and there are {len(DASHES)} "
                "kinds of dashes. Show it by color or panel."
            )
        self._patterns = dict(zip(patterns, DASHES, strict=False))
        # Without dashes of their own, the models differ in them too, for grey print.
        models = combinations(points, ["model"] if "model" in color and not dashes else [])
        self._by_model = dict(zip(models, cycle(DASHES), strict=False))

    def draw(
        self, axes: Axes, points: pd.DataFrame, x: str, categories: Sequence[str] | None = None
    ) -> None:
        """Draws a curve for each colour and dashes. With `categories`, x is not a number."""
        curves = list(grouped(points, [*self._color, *self._dashes]))
        for index, (values, rows) in enumerate(curves):
            group, pattern = values[: len(self._color)], values[len(self._color) :]
            look = self._look(group, pattern)
            if categories is None:
                shown = strokes.curve(axes, rows, places(rows, x), look)
            else:
                shift = 0.5 * ((index + 0.5) / len(curves) - 0.5)  # so that the bars do not overlap
                shown = strokes.marks(axes, rows, rows[x].map(categories.index) + shift, look)
            self._enter(group, pattern, shown)

    def named(self, points: pd.DataFrame) -> Iterator[tuple[list[str], Any, pd.DataFrame]]:
        """Each curve's words, colour and points."""
        keys = [*self._color, *self._dashes]
        for values, rows in grouped(points, keys):
            yield (
                list(map(words.word, keys, values)),
                self._colours[values[: len(self._color)]],
                rows,
            )

    def _look(self, group: Values, pattern: Values) -> dict[str, Any]:
        look = {"color": self._colours[group], "marker": self._markers[group]}
        if self._dashes or "model" not in self._color:
            return look | {"linestyle": self._patterns[pattern]}
        return look | {"linestyle": self._by_model[(group[self._color.index("model")],)]}

    def _enter(self, group: Values, pattern: Values, look: dict[str, Any]) -> None:
        is_line = bool(look["linestyle"])
        if self._color:
            plain = {"linestyle": "-" if is_line else "", "mfc": None} if self._dashes else {}
            place = self._first_place + list(self._colours).index(group)
            self._canvas.enter(self._wording.legend(self._color, group), place, **(look | plain))
        if self._dashes:
            dashes = {"color": "0.3", "linestyle": self._patterns[pattern]}
            marker = {} if is_line else {"marker": "o", "mfc": look.get("mfc")}
            place = self._first_place + len(self._colours) + list(self._patterns).index(pattern)
            self._canvas.enter(
                self._wording.legend(self._dashes, pattern), place, **dashes, **marker
            )


def places(points: pd.DataFrame, x: str) -> pd.Series:
    """Where points lie on a numeric axis. It is NaN for a baseline that has no such place."""
    values = numbers(points[x])
    assert values is not None
    if x in DERIVED and "parameters" in points:
        return values.where(points.parameters != "0")
    return values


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
        layout.log_ticks(axes, values)
    else:
        axes.set_xscale("log")
        layout.plain_log_axis(axes.xaxis, distinct[0], distinct[-1])


def scale_y(axes: Axes, points: pd.DataFrame, scale: str = "auto") -> None:
    """By default it is logarithmic, unless that would hide a point."""
    if scale == "auto":
        values = points["median"].dropna()
        scale = "log" if len(values) and (values > 0).all() else "linear"
    if scale == "log" and (points["median"] > 0).any():
        axes.set_yscale("log", nonpositive="mask")


def _colours(points: pd.DataFrame, keys: list[str], groups: list[Values]) -> list[Any]:
    if "model" in keys:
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
