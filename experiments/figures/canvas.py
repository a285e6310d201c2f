"""Panels of curves over the seeds, for a study's figures."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from .style import TWO_COLUMNS, literal

# Okabe and Ito's colours. Markers and dashes repeat what they say, for grey print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>P"
_DASHES = ("-", "--", "-.", ":")

# The columns of a table that say how a value came about, and not what it is of.
_NOT_LABELS = {"run", "seed", "value", "median", "min", "max", "seeds", "contexts", "method"}
_WORDS = {
    "masked=true": "masked",
    "masked=false": "unmasked",
    "train.adversarial=true": "adversarial",
    "train.adversarial=false": "plain",
    "train.init=random": "random start",
    "train.init=construction": "constructed start",
    "append_time=true": "t appended",
    "append_time=false": "",
}


def span(counts: pd.Series) -> str:
    return " to ".join(dict.fromkeys([str(counts.min()), str(counts.max())]))


def seeds_note(summary: pd.DataFrame) -> str:
    seeds = span(summary.seeds)
    return "One seed." if seeds == "1" else f"Median and range of {seeds} seeds."


def series(table: pd.DataFrame, *ignored: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows that agree in every column but the `ignored`, named by the columns that differ."""
    keys: list[str] = []
    count = 1
    for column in (c for c in table if c not in _NOT_LABELS and c not in ignored):
        # A column that follows from those before it says nothing more.
        if (finer := len(table[[*keys, column]].drop_duplicates())) > count:
            keys, count = [*keys, column], finer
    yield from split(table, *keys)


def split(table: pd.DataFrame, *keys: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows by the values of some columns, each group with its name."""
    if not keys:
        yield from [("", table)][: len(table)]
        return
    for values, rows in table.groupby(list(keys), dropna=False, sort=False):
        yield ", ".join(filter(None, map(_word, keys, values))), rows


def _word(key: str, value: Any) -> str:
    if pd.isna(value) or value == "":
        return ""
    if key in ("model", "target", "of", "metric"):
        return str(value)
    return _WORDS.get(f"{key}={value}", f"{key.rpartition('.')[2]} {value}")


class Canvas:
    """A figure of one row of panels or more. A label looks the same in all, and has one legend."""

    def __init__(
        self, title: str, panels: int, columns: int = 4, height: float = 2.3, sharey: bool = False
    ) -> None:
        rows = -(-panels // columns)
        self._figure = Figure((TWO_COLUMNS, 0.7 + rows * height), layout="constrained")
        self._figure.suptitle(textwrap.fill(title, 105), parse_math=False)
        grid = self._figure.subplots(rows, -(-panels // rows), squeeze=False, sharey=sharey).ravel()
        for spare in grid[panels:]:
            spare.remove()
        self.panels: Sequence[Axes] = list(grid[:panels])
        self._labels: list[str] = []
        self._title_width = 110 // -(-panels // rows)

    def style(self, label: str, **changes: Any) -> dict[str, Any]:
        if label not in self._labels:
            self._labels.append(label)
        i = self._labels.index(label)
        colour, marker, dashes = (a[i % len(a)] for a in (COLOURS, _MARKERS, _DASHES))
        style = {"label": literal(label), "color": colour, "marker": marker, "linestyle": dashes}
        # Every other marker is larger and hollow, so that two equal curves both show.
        return style | ({"mfc": "none", "markersize": 5} if i % 2 else {}) | changes

    def lines(
        self,
        axes: Axes,
        summary: pd.DataFrame,
        x: str,
        *ignored: str,
        name: str = "",
        log: bool = True,
        joined: bool = True,
    ) -> None:
        """One line for each series of a summary, with its range over the seeds as a band."""
        summary = summary.assign(**{x: summary[x].astype(float)})
        for label, rows in series(summary, x, *ignored):
            label = ", ".join(filter(None, [name, label]))
            style = self.style(label) if joined else self.style(label, linestyle="")
            if rows[x].isna().all():  # a baseline, which has no depth
                axes.axhline(rows["median"].iloc[0], **self.style(label, marker=""))
                axes.axhspan(*rows[["min", "max"]].iloc[0], color=style["color"], alpha=0.2, lw=0)
                continue
            rows = rows.sort_values(x)
            axes.plot(rows[x], rows["median"], markevery=0.1 if len(rows) > 12 else None, **style)
            spread = rows[x], rows["min"], rows["max"]
            if joined and len(rows) > 1:
                axes.fill_between(*spread, color=style["color"], alpha=0.2, lw=0)
            else:
                axes.vlines(*spread, color=style["color"])
        if log and (summary["median"] > 0).any():
            axes.set_yscale("log", nonpositive="mask")
        places = summary[x].dropna()
        if len(places) and ((places > 0) & (places % 1 == 0)).all():
            log_ticks(axes, places)

    def title(self, axes: Axes, text: str) -> None:
        axes.set_title(textwrap.fill(text, self._title_width), parse_math=False)

    def finish(self, note: str = "") -> Figure:
        entries: dict[str, Any] = {}
        for axes in self.panels:
            handles, labels = axes.get_legend_handles_labels()
            entries |= dict(zip(labels, handles, strict=True))
            _plain_log_labels(axes)
        widest = max(map(len, entries), default=1)
        self._figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=max(1, min(len(entries), 105 // (widest + 9))),
            title=textwrap.fill(note, 120),
            title_fontsize=8,
        )
        return self._figure


def _plain_log_labels(axes: Axes) -> None:
    """Labels at the powers of ten, or at round numbers between them if the range is short."""
    low, high = axes.get_ylim()
    if axes.get_yscale() == "log":
        axes.yaxis.set_minor_formatter(NullFormatter())
        if high < 2 * low:  # A flat curve should look flat.
            axes.set_ylim((low * high / 2) ** 0.5, (low * high * 2) ** 0.5)
        if high < 30 * low:
            wide = high > 5 * low
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if wide else MaxNLocator(5))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def log_ticks(axes: Axes, values: pd.Series) -> None:
    """A logarithmic x axis, labelled at the values that were run unless they crowd."""
    axes.set_xscale("log", base=2)
    ticks = np.unique(values)
    if len(ticks) > 8 or (np.diff(np.log(ticks)) < np.log(ticks[-1] / ticks[0]) / 12).any():
        powers = LogLocator(base=2, numticks=8).tick_values(ticks[0], ticks[-1])
        powers = powers[(powers >= ticks[0]) & (powers <= ticks[-1])]
        ticks = powers if len(powers) > 1 else ticks[[0, -1]]
    axes.set_xticks(ticks, [f"{int(tick):,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
