"""A figure's words: its labels, the note below it, and its caption."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.cbook import is_math_text
from matplotlib.mathtext import MathTextParser

from ..errors import InputError, choices
from ..settings import words
from ..settings.chart import Chart
from .points import CONFIDENCE, DERIVED, Panel, Values, changing, numbers, text_of
from .style import literal

# With this many seeds or fewer, the bootstrap's interval of a median is their range.
_FEW_SEEDS = 5
_MOST_METHODS = 4  # that a caption names
# The columns of a table that say how a value came about, and not what it is of.
_NOT_LABELS = {"run", "seed", "value", "median", "min", "max", "seeds", "contexts", "method"}
_NOT_LABELS |= {"low", "high", "note", "parameters"}  # The last follows from the model's settings.
_BAND = "; a band or bar spans their range"
_NO_BAND = ", so no spread between seeds is shown"
_EQUATION = re.compile(r"(?:^|(?<=, ))([A-Za-zβσρ] [=≥≤] [\d.]+)(?=, |$)")


class Fit(NamedTuple):
    """A curve's power law: its exponent with the fit's 95% interval, and the points behind it.

    Attributes:
        seeds_low, seeds_high: The 95% interval for the mean of the seeds' own exponents.
        budget: Whether the exponent moves with the budget, if that has been swept.
    """

    series: str
    x: str
    exponent: float
    low: float
    high: float
    points: int
    seeds_low: float
    seeds_high: float
    budget: str = ""


class Wording:
    """Our words for settings and their values, unless the chart has labels of its own."""

    def __init__(self, chart: Chart, table: pd.DataFrame) -> None:
        self._chart, self._labels = chart, {}
        for name, text in chart.labels.items():
            key, equals, value = name.partition("=")
            self._labels[f"{key}{equals}{text_of(value, key)}"] = text
            if key == "target" and value and "label" in table:  # A figure shows its label.
                for label in table.label[table.target == value].unique():
                    self._labels.pop(name, None)
                    self._labels[f"target={label}"] = text

    def check(self, points: pd.DataFrame) -> None:
        """Refuses a label of the user's that has no place, or that cannot be typeset."""
        chart = self._chart
        shown = [key for part in chart.split() for key in (*part.shown, *part.metrics)]
        values = [f"{key}={value}" for key in shown if key in points for value in set(points[key])]
        for name in () if chart.others else self._labels.keys() - {*shown, *values}:
            remedy = choices(name, {*shown, *values})
            raise InputError(f"The figure has nothing to label as {name}. {remedy}")
        texts = [chart.title, *self._labels.values()] if chart.math else []
        for text in filter(is_math_text, texts):
            try:
                MathTextParser("path").parse(text)
            except ValueError as error:
                reason = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"Matplotlib cannot typeset {text}, so rewrite it or turn math off. {reason}"
                ) from error

    def label(self, key: str, ours: str) -> str:
        """For matplotlib."""
        text = self._labels.get(key, ours)
        return text if key in self._labels and self._chart.math else literal(text)

    def x_axis(self) -> str:
        return self.label(self._chart.x, _x_label(self._chart))

    def y_axis(self) -> str:
        if "metric" in self._chart.shown:
            return self.label("value", "error")
        return self.label(self._chart.metrics[0], words.metric(self._chart.metrics[0]))

    def tick(self, key: str, value: str) -> str:
        return self.label(f"{key}={value}", words.value(key, value) or "none")

    def legend(self, keys: Sequence[str], values: Values) -> str:
        """A legend's entry or a panel's title."""
        parts = [self._part(key, value) for key, value in zip(keys, values, strict=True)]
        if any(parts) or not keys:
            return ", ".join(part for part in parts if part)
        if keys[0].endswith("._revision_"):
            return f"{keys[0].partition('.')[0]} as at first"
        return "no depth" if keys[0] == "depth" else literal(f"default {words.setting(keys[0])}")

    def _part(self, key: str, value: str) -> str:
        if f"{key}={value}" in self._labels:
            return self.label(f"{key}={value}", "")
        if key in self._labels and value and key not in ("model", "target"):
            return f"{self.label(key, '')} = {literal(value)}"
        if key == "eval.data" and not value:
            return "judged on the training distribution"
        return typeset(words.word(key, value))


def _x_label(chart: Chart) -> str:
    if chart.x == "n" and chart.metrics == ("position_rmse",):
        return "number of tokens that the query sees"
    return words.setting(chart.x)


def note(points: pd.DataFrame, chart: Chart) -> str:
    """At which size the points are, and what their bands span."""
    sizes, at = points.n[points.n != ""].astype(float) if "n" in points else pd.Series(), ""
    if len(sizes) and not any("n" in part.shown for part in chart.split()):
        least, most = (f"{size:,.0f}".replace("inf", "∞") for size in (sizes.min(), sizes.max()))
        at = f"At n = {least}. " if least == most else f"At n = {least} to {most}. "
    if chart.x == "n" and (points.n == "inf").any():
        at = "A horizontal line is the value at n = ∞. "
    if chart.band == "range" or points.seeds.max() == 1:
        return at + seeds_note(points)
    interval = f", with its {CONFIDENCE:.0%} bootstrap interval" * (chart.band == "bootstrap")
    return f"{at}Median of {span(points.seeds)} seeds{interval}."


def caption(
    panels: Sequence[Panel], points: pd.DataFrame, chart: Chart, fits: Sequence[Fit]
) -> str:
    if chart.caption:
        sentences = [chart.caption]
    elif chart.parts:
        sentences = [_description(points, panel.chart, panel.chart.metrics) for panel in panels]
    else:
        sentences = [_description(points, panels[0].chart, chart.metrics)]
    sentences.append(note(points, chart))
    if chart.caption and "method" not in chart.shown:
        if "contexts" in points and points.contexts.min() > 0 and len(chart.metrics) == 1:
            sentences.append(f"Each point is over {span(points.contexts)} unseen contexts.")
        methods = dict.fromkeys(m for found in points.get("method", ()) for m in found.split(" | "))
        if any(methods) and len(methods) <= _MOST_METHODS:
            sentences.append(f"Methods: {' | '.join(methods)}.")
    for panel in panels:
        sentences += _on_guides(panel) + cautions(panel.points, panel.chart)
    if chart.fit and fits:
        found = [
            signed(fit.exponent)
            + f" [{signed(fit.low)}, {signed(fit.high)}]" * bool(np.isfinite(fit.low))
            + f", over the seeds [{signed(fit.seeds_low)}, {signed(fit.seeds_high)}]"
            * bool(np.isfinite(fit.seeds_low))
            + f", {fit.budget}" * bool(fit.budget)
            + f" ({fit.series})" * bool(fit.series)
            for fit in fits
        ]
        sentences.append(
            "The thin lines are least-squares fits to the medians. Their slopes, with 95% "
            f"intervals from three points on, are {'; '.join(found)}."
        )
    return " ".join(dict.fromkeys(sentences))


def _description(points: pd.DataFrame, chart: Chart, metrics: Sequence[str]) -> str:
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
    measured = " and the ".join(named(metric, words.metric(metric)) for metric in metrics)
    text = f"The {measured} against {named(chart.x, _x_label(chart))}"
    fixed = [key for key in ("target", "model", *chart.where) if key not in (*chart.shown, "n")]
    constant = [key for key in dict.fromkeys(fixed) if key in points and points[key].nunique() == 1]
    if facts := list(filter(None, (words.word(key, points[key].iloc[0]) for key in constant))):
        text += f" ({', '.join(facts)})"
    text += f", with {', '.join(shown)}." if shown else "."
    if {"rel_rmse", "max_error"} & set(metrics) and chart.x == "n":
        text += " With a mask, a size pools all its prefixes."
    return text


def _on_guides(panel: Panel) -> list[str]:
    chart, said = panel.chart, []
    if chart.x in DERIVED and len(along := changing(panel.points, chart)) == 1:
        said.append(f"The points of a curve differ in {words.setting(along[0])}.")
    if isinstance(chart.floor, float):
        said.append(f"The floor is {chart.floor:g}.")
    elif panel.floor is not None and chart.floor:
        floor = words.metric(chart.floor)
        said.append(f"A wide tick is a curve's {floor}, and grey lies below all of them.")
    if chart.slope is not None:
        said.append(f"The dotted line has the slope {signed(chart.slope, 'g')}.")
    return said


def cautions(points: pd.DataFrame, chart: Chart) -> list[str]:
    """What a reader of the figure could not tell from it."""
    remarks, seeds = [], points.seeds[points.seeds > 1].min()
    if chart.band == "bootstrap" and seeds <= _FEW_SEEDS:
        remarks.append(
            f"With {seeds} seeds the bootstrap interval is their range, which holds the true "
            f"median with a probability of {1 - 2.0 ** (1 - seeds):.0%}."
        )
    others = changing(points, chart) if numbers(points[chart.x]) is not None else []
    # Parameters and seconds need one setting to change them.
    if len(others) > (chart.x in DERIVED):
        remarks.append(f"Along a curve, these settings change too: {', '.join(others)}.")
    if not np.isfinite(points["median"]).all():
        remarks.append("A point is left out where a seed has no finite value.")
    if chart.yscale == "log" and (points["median"] <= 0).any():
        remarks.append("The logarithmic axis leaves out the points at 0 or below.")
    return remarks + remarks_on(points, drawn=True)


def signed(number: float, style: str = ".2f") -> str:
    return f"{number:{style}}".replace("-", "−")


def span(counts: pd.Series) -> str:
    """The range of the counts in words, such as `3` or `2 to 5`."""
    least, most = counts.min(), counts.max()
    return str(least) if least == most else f"{least} to {most}"


def seeds_note(summary: pd.DataFrame) -> str:
    """The sentence that says what a figure's lines and bands are."""
    seeds = span(summary.seeds)
    return f"One seed{_NO_BAND}." if seeds == "1" else f"Median of {seeds} seeds{_BAND}."


def noted(table: pd.DataFrame, note: str) -> pd.Series:
    """Which rows have this in their column `note`."""
    notes = table["note"] if "note" in table else pd.Series("", table.index)
    return notes.astype(object).map(lambda text: note in str(text)).astype(bool)


def remarks_on(table: pd.DataFrame, drawn: bool, only: str | None = None) -> list[str]:
    """A sentence for each kind of note in the table, or for `only` one."""
    copy = "a model that ended as a copy of a shallower one, in one seed or more"
    sentences = {
        words.COPY: f"A cross marks {copy}." if drawn else f"A note marks {copy}.",
        words.NOT_REFINED: "Some runs are not refined, since refinement did not apply.",
        words.UNSETTLED: f"A search for the worst error {words.UNSETTLED}, and more may be found.",
    }
    notes = [only] if only else sentences
    return [sentences[note] for note in notes if noted(table, note).any()]


def for_a_table(caption: str) -> str:
    """A caption without what `seeds_note` says of a figure's bands."""
    return caption.replace(_BAND, "").replace(_NO_BAND, "")


def series(table: pd.DataFrame, *ignored: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows that agree in every column but the `ignored`, named by the columns that differ."""
    keys: list[str] = []
    groups = 1
    for column in table:
        key = _label_column(table, column)
        if column in _NOT_LABELS or column in ignored or key in keys:
            continue
        # A column that follows from those before it would add nothing to the names.
        groups_with_key = len(table[[*keys, key]].drop_duplicates())
        if groups_with_key > groups:
            keys.append(key)
            groups = groups_with_key
    yield from split(table, *keys)


def split(table: pd.DataFrame, *keys: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows by the values of some columns, each group with its name."""
    if not keys:
        if len(table):
            yield "", table
        return
    columns = [_label_column(table, key) for key in keys]
    for values, rows in table.groupby(columns, dropna=False, sort=False):
        parts = [word(key, value) for key, value in zip(keys, values, strict=True)]
        yield ", ".join(part for part in parts if part), rows


def _label_column(table: pd.DataFrame, column: Any) -> str:
    return "label" if column == "target" and "label" in table else column


def word(key: str, value: Any) -> str:
    """A setting, as a reader of a figure would call it."""
    return "" if pd.isna(value) else words.word(key, str(value))


def typeset(label: str) -> str:
    """A legend's label: text as it stands, but for parts like `d = 2`, set as mathematics."""
    has_markup = "$" in label or "\\" in label
    label = literal(label) if has_markup else _EQUATION.sub(_as_math, label)
    # Matplotlib hides a label that starts with an underscore.
    return f" {label}" if label.startswith("_") else label


def _as_math(equation: re.Match[str]) -> str:
    return "${}$".format(equation[1].replace("≥", r"\geq").replace("≤", r"\leq"))
