"""The error against context size and depth, and the training curves."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from .canvas import log_ticks, seeds_note, span
from .exhibits import Exhibit
from .style import TWO_COLUMNS, literal

_METRICS = {
    "rel_rmse": "relative RMSE",
    "max_error": "largest sampled error",
    "w2_output": "$W_2$ between the outputs",
}
_BASELINES = {"mlp": "context-free MLP", "deepsets": "DeepSets"}


@dataclass(frozen=True)
class Comparison:
    """One model at several depths and its baselines, on one problem.

    Attributes:
        variant: The settings that tell it from the sweep's other comparisons.
        errors: `model`, `depth`, `metric` and `n`, with `median`, `min`, `max` and `seeds`.
        curves: The same, with `step` in place of `metric` and `n`.
    """

    variant: str
    target: str
    masked: bool
    data: str
    d: int
    queries: str
    typical_size: int
    errors: pd.DataFrame
    curves: pd.DataFrame

    @property
    def title(self) -> str:
        where = "at the tokens" if self.queries == "atoms" else "anywhere in Ω"
        mask = "causal" if self.masked else "unmasked"
        return f"{self.target} ({mask}; {self.data} data, d = {self.d}; queries {where})"


def error_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    spread = seeds_note(comparison.errors)
    subject = ", ".join(filter(None, [comparison.title, comparison.variant]))
    n = comparison.typical_size

    for metric, label in _METRICS.items():
        rows = comparison.errors[comparison.errors.metric == metric].astype({"n": float})
        rows = rows[np.isfinite(rows.n)].astype({"n": int})
        at_n = rows[rows.n == n]
        figure = Figure((TWO_COLUMNS, 3.0), layout="constrained")
        by_size, *by_depth = figure.subplots(
            1, 1 + (rows.depth.nunique() > 1), sharey=True, squeeze=False
        )[0]
        _lines(by_size, rows, "n")
        by_size.axvline(n, color="0.6", linewidth=0.6, zorder=1)
        log_ticks(by_size, rows.n)
        by_size.set(xlabel="context size $n$", ylabel=label)
        for axes in by_depth:
            _against_depth(axes, at_n)
            axes.set(xlabel=f"depth $L$, at $n = {n}$")
        basis = f"Contexts per point: {span(rows.contexts)}. Vertical line: the training size."
        _finish(figure, by_size, subject, f"{spread} {basis}")
        methods = "; ".join(dict.fromkeys(rows.method))
        caption = (
            f"{metric} on {subject}, against the context size{' and depth' * len(by_depth)}. The "
            f"vertical line is the training size, {n}. {spread} Each point is over "
            f"{span(rows.contexts)} unseen contexts ({methods})."
        )
        yield Exhibit(metric, caption, rows, figure)

    figure = Figure((TWO_COLUMNS, 3.0), layout="constrained")
    axes = figure.subplots()
    _lines(axes, comparison.curves, "step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="training step", ylabel="relative RMSE of a batch")
    _finish(figure, axes, subject, spread)
    caption = f"Training on {subject}; medians over windows of steps. {spread}"
    yield Exhibit("training", caption, comparison.curves, figure)


def _series(rows: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """Each line's rows and style. Depths differ in lightness and marker, baselines in dashes."""
    deep, shallow = rows[rows.depth.notna()], rows[rows.depth.isna()]
    shades = np.linspace(0.05, 0.8, deep.depth.nunique())[::-1]
    for (depth, one), shade, marker in zip(deep.groupby("depth"), shades, cycle("os^Dv<>")):
        colour = mpl.colormaps["viridis"](shade)
        yield one, {"label": f"depth {depth}", "color": colour, "marker": marker}
    looks = cycle(zip(("0.4", "#d55e00", "#cc79a7"), ("--", "-.", ":"), strict=True))
    for (name, one), (colour, dashes) in zip(
        shallow.groupby("model", sort=False), looks, strict=False
    ):
        label = literal(_BASELINES.get(str(name), str(name)))
        yield one, {"label": label, "color": colour, "linestyle": dashes}


def _lines(axes: Axes, rows: pd.DataFrame, x: str) -> None:
    for one, style in _series(rows):
        one = one.sort_values(x)
        style = ({"marker": "_"} if len(one) == 1 else {}) | style
        axes.plot(one[x], one["median"], markevery=0.1 if len(one) > 12 else None, **style)
        axes.fill_between(one[x], one["min"], one["max"], color=style["color"], alpha=0.2, lw=0)
    if (rows["median"] > 0).any():
        axes.set_yscale("log")


def _against_depth(axes: Axes, rows: pd.DataFrame) -> None:
    deep = rows[rows.depth.notna()].sort_values("depth")
    depths = deep.depth.astype(int)
    axes.plot(depths, deep["median"], color="0.25", linewidth=0.9)
    for one, style in _series(rows):
        row = one.iloc[0]
        if pd.isna(row.depth):
            axes.axhline(row["median"], **style)
            axes.axhspan(row["min"], row["max"], color=style["color"], alpha=0.2, lw=0)
        else:
            spread = [[row["median"] - row["min"]], [row["max"] - row["median"]]]
            axes.errorbar(row.depth, row["median"], spread, capsize=2, markersize=4.5, **style)
    log_ticks(axes, depths)


def _finish(figure: Figure, axes: Axes, subject: str, spread: str) -> None:
    low, high = axes.get_ylim()
    if axes.get_yscale() == "log" and high > 30 * low:
        axes.yaxis.set_minor_formatter(NullFormatter())
    handles, labels = axes.get_legend_handles_labels()
    columns = min(len(labels), 6 if max(map(len, labels)) < 18 else 3)
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, title=spread, title_fontsize=8
    )
    figure.suptitle(textwrap.fill(subject, 105), parse_math=False)
