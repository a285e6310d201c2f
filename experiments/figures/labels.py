"""The series of a table, and the words for them."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from .style import literal

# The columns of a table that say how a value came about, and not what it is of.
_NOT_LABELS = {"run", "seed", "value", "median", "min", "max", "seeds", "contexts", "method"}
_NOT_LABELS |= {"parameters"}  # It follows from the model's settings.
_WORDS = {
    "masked=true": "masked",
    "masked=false": "unmasked",
    "train.adversarial=true": "adversarial",
    "train.adversarial=false": "plain",
    "train.init=random": "random start",
    "train.init=construction": "constructed start",
    "append_time=true": "t appended",
    "append_time=false": "",
    "model.layer_norm=true": "with LayerNorm",
    "model.layer_norm=false": "no LayerNorm",
}
_BASELINES = {"mlp": "context-free MLP", "deepsets": "DeepSets"}
_SYMBOLS = {
    "data.dim": "d =",
    "data.sigma": "σ =",
    "data.min_tokens": "n ≥",
    "model.heads": "H =",
    "model.key_dim": "k =",
}
_BAND, _NO_BAND = "; a band or bar spans their range", ", so no spread is shown"
_EQUATION = re.compile(r"(?:^|(?<=, ))([A-Za-zβσρ] [=≥≤] [\d.]+)(?=, |$)")


def span(counts: pd.Series) -> str:
    return " to ".join(dict.fromkeys([str(counts.min()), str(counts.max())]))


def seeds_note(summary: pd.DataFrame) -> str:
    seeds = span(summary.seeds)
    return f"One seed{_NO_BAND}." if seeds == "1" else f"Median of {seeds} seeds{_BAND}."


def for_a_table(caption: str) -> str:
    """A caption without what `seeds_note` says of a figure's bands."""
    return caption.replace(_BAND, "").replace(_NO_BAND, "")


def series(table: pd.DataFrame, *ignored: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows that agree in every column but the `ignored`, named by the columns that differ."""
    keys: list[str] = []
    count = 1
    for column in (_named(table, c) for c in table if c not in _NOT_LABELS and c not in ignored):
        # A column that follows from those before it says nothing more.
        if column not in keys and (finer := len(table[[*keys, column]].drop_duplicates())) > count:
            keys, count = [*keys, column], finer
    yield from split(table, *keys)


def split(table: pd.DataFrame, *keys: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows by the values of some columns, each group with its name."""
    if not keys:
        yield from [("", table)][: len(table)]
        return
    for values, rows in table.groupby([_named(table, k) for k in keys], dropna=False, sort=False):
        yield ", ".join(filter(None, map(word, keys, values))), rows


def _named(table: pd.DataFrame, column: Any) -> str:
    return "target.label" if column == "target" and "target.label" in table else column


def word(key: str, value: Any) -> str:
    """A setting, as a reader of a figure would call it."""
    if pd.isna(value) or value == "":
        return ""
    if key in ("model", "model.name"):
        return _BASELINES.get(str(value), str(value))
    if key in ("target", "target.label", "of", "metric"):
        return str(value)
    name = _SYMBOLS.get(key, key.rpartition(".")[2])
    return _WORDS.get(f"{key}={value}", f"{name} {value}")


def typeset(label: str) -> str:
    """A legend's label: text as it stands, but for parts like `d = 2`, set as mathematics."""
    label = literal(label) if set(label) & set("$\\") else _EQUATION.sub(_as_math, label)
    return " " * label.startswith("_") + label  # Matplotlib hides a label that starts with _.


def _as_math(equation: re.Match[str]) -> str:
    return "${}$".format(equation[1].replace("≥", r"\geq").replace("≤", r"\leq"))


def group_symbol(name: str) -> str:
    """A symmetry group's name, for matplotlib."""
    return re.sub(r"\b([SDC])_(\d+)\b", r"$\1_{\2}$", name)
