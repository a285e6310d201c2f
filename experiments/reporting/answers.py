"""Sentences that say what an experiment measured, from the files of its folder."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ..figures import tables
from ..figures.labels import noted, split
from ..figures.points import as_texts, grouped, numbers, points, telling, text_of
from ..settings import words
from ..settings.chart import Chart
from ..store.grouping import join
from ..store.status import recorded_runs
from ..system import files

_MODEL = ("target", "model", "depth")
_MOST_PARTS = 24  # of one sentence


class Measured:
    """A sweep's results. A sentence is empty if the sweep lacks what it would be about."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _results(self) -> pd.DataFrame:
        runs = recorded_runs(self.folder)
        results = tables.read(self.folder / "results.csv")
        results = results[results.run.isin(runs)]
        # After a selection, the summary holds only the chosen settings.
        summary = tables.read(self.folder / "summary.csv")
        keys = [key for key in summary if key in results and ("." in key or key in _MODEL)]
        chosen = set(_texts(summary, keys))
        return results.loc[[settings in chosen for settings in _texts(results, keys)]]

    def table(self, name: str) -> pd.DataFrame:
        """An exhibit's table, with the rows of all its versions."""
        written = files.read_json(self.folder / "tables" / "captions.json")
        versions = [version for version in written if version.partition("-")[0] == name]
        parts = [tables.read(self.folder / "tables" / f"{version}.csv") for version in versions]
        for version, part in zip(versions, parts, strict=True):
            part.insert(0, "details", version.partition("-")[2])
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    def remarks(self) -> list[str]:
        """What changes the meaning of the other sentences' numbers."""
        if not recorded_runs(self.folder):
            return []
        rows = self._results
        searches = rows[rows.metric == "worst_error"]
        unsettled = searches[searches.method.astype(str).str.contains(words.UNSETTLED)]
        groups = {
            "ended as a copy of a shallower model": rows[noted(rows, words.COPY)],
            "had no refinement, which did not apply": rows[noted(rows, words.NOT_REFINED)],
            f"had a search for the worst error that {words.UNSETTLED}": unsettled,
        }
        return [
            f"{group.run.nunique()} of {rows.run.nunique()} runs {what}."
            for what, group in groups.items()
            if len(group)
        ]

    def trend(self, metric: str, x: str, where: Mapping[str, Any] | None = None) -> str:
        """A metric's median at both ends of a setting. `where` applies if some row meets it."""
        rows, kept = self._results[self._results.metric == metric], []
        for key, value in (where or {}).items():
            if key in rows and (matches := as_texts(rows[key]) == text_of(value)).any():
                rows = rows[matches]
                kept.append(key)
        if rows.empty:
            return ""
        x = x if x in rows else "depth"
        summary = points(rows, Chart(x=x, y=metric))
        kept += ["model"] if summary.model.nunique() > 1 else []
        keys = [*dict.fromkeys(kept), *telling(summary, [x, *kept])]
        parts = []
        for values, curve in grouped(summary, keys):
            places = numbers(curve[x])
            curve = curve.loc[(curve[x] if places is None else places).sort_values().index]
            ends = curve.iloc[sorted({0, len(curve) - 1})]
            text = " and ".join(map(_at, ends["median"], [x] * len(ends), ends[x]))
            parts.append(_named(text, join(*map(words.word, keys, values))))
        return _sentence(f"The median {words.metric(metric)} is", parts)

    def spread(self, metric: str) -> str:
        """The least and the greatest median of a metric, at the largest depth."""
        rows = self._results[self._results.metric == metric]
        if rows.empty:
            return ""
        summary = points(rows, Chart(x="depth", y=metric))
        deepest = summary[summary.depth == text_of(rows.depth.max())]
        keys = telling(deepest, [])
        ends = [deepest["median"].idxmin(), deepest["median"].idxmax()]
        parts = [
            _named(_number(row["median"]), join(*map(words.word, keys, row[keys])))
            for _, row in deepest.loc[list(dict.fromkeys(ends))].iterrows()
        ]
        verb = "is" if len(parts) == 1 else "ranges from"
        lead = f"At depth {text_of(rows.depth.max())}, the median {words.metric(metric)} {verb}"
        return f"{lead} {' to '.join(parts)}."

    def ranges(self, lead: str, name: str, value: str, *by: str) -> str:
        """The range of a table's column, for each value of some others."""
        table = self.table(name)
        if value not in table:
            return ""
        keys = [key for key in ("details", *by) if key in table]
        groups = split(table.dropna(subset=value), *keys)
        return _sentence(lead, [_named(_span(rows[value]), label) for label, rows in groups])

    def exponents(self, lead: str, name: str) -> str:
        """A table's fitted exponents. Without its interval, a poor fit would pass for a rate."""
        parts = []
        for row in self.table(name).to_dict("records"):
            text = _number(row["exponent"])
            if pd.notna(row.get("low")):
                text += f", with a 95% interval of {_number(row['low'])} to {_number(row['high'])}"
            parts.append(_named(text, join(*filter(pd.notna, [row["details"], row.get("series")]))))
        return _sentence(lead, parts)

    def by_task(self) -> list[str]:
        """A sentence for each task of in-context regression, with its models from best to worst."""
        table = self.table("regression_errors")
        if table.empty:
            return []
        return [
            _sentence(
                f"On the {task}, the relative squared error after the most examples is",
                [_named(_span(own["median"]), model) for model, own in split(rows, "model")],
            )
            for task, rows in split(table.sort_values(["task", "median"]), "task")
        ]

    def floors(self, name: str, error: str) -> str:
        """How a table's errors compare with its column of floors."""
        table = self.table(name)
        if error not in table:
            return ""
        floor = table.floor.fillna(0) if "floor" in table else pd.Series(0, table.index)
        ratios, free = (table[error] / floor)[floor > 0], table[error][floor <= 0]
        sentences = []
        if len(ratios):
            sentences.append(f"Where a floor is proven, the error is {_span(ratios)} times it.")
        if len(free):
            sentences.append(f"Where none is known, the error is {_span(free)}.")
        return " ".join(sentences)

    def verdicts(self, name: str, subject: str) -> str:
        """Who got which verdict. A long list of names gives way to its length."""
        table = self.table(name)
        if "verdict" not in table:
            return ""
        parts = []
        for verdict, rows in table.groupby("verdict", sort=False):
            names = [words.value(subject, who) for who in dict.fromkeys(rows[subject])]
            count = f"{len(rows)} of {len(table)}"
            parts.append(f"“{verdict}” for {count if len(names) > 3 else ' and '.join(names)}")
        return _sentence("The verdict is", parts)


def _texts(table: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(as_texts(table[key]) for key in keys), strict=True)


def _number(value: float) -> str:
    return f"{value:.3g}".replace("e-0", "e-")


def _span(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(_number, (values.min(), values.max()))))


def _at(median: float, key: str, value: str) -> str:
    if not value:
        return _number(median)
    place = words.word(key, value)
    return f"{_number(median)} {'at' if tables.is_number(value) else 'if'} {place}"


def _named(text: str, name: str) -> str:
    return f"{text} ({name})" if name else text


def _sentence(lead: str, parts: Sequence[str]) -> str:
    rest = f"; the tables have {len(parts) - _MOST_PARTS} more" if len(parts) > _MOST_PARTS else ""
    return f"{lead} {'; '.join(parts[:_MOST_PARTS])}{rest}." if parts else ""
