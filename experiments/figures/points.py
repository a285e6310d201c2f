"""From rows of results.csv to the points of a figure. Only seeds are ever averaged."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, NoRows, UnknownName, choices
from ..settings.chart import Chart
from ..settings.schema import as_text
from ..settings.words import UNSETTLED
from ..store.results import seed_statistics
from .tables import is_number

Values = tuple[str, ...]  # one for each of some columns

CONFIDENCE = 0.95
# What a run turns out to have, and no setting chooses.
DERIVED = ("parameters", "seconds")
_NOISE = "standard_error"  # Where a table has it, it gives a single seed a band.
_MEASURED = ("metric", "value", "contexts", "method", "note", _NOISE)
_NOT_SETTINGS = ("run", "seed", "training_size", *_MEASURED, *DERIVED)
_STATISTICS = ("median", "low", "high", "seeds", "floor", "reference")
# A line joins points that agree in these, unless one of them is its axis.
_KINDS = ("target", "label", "model", "masked", "data.name", "eval.data")
_OF_JUDGING = ("eval.", "study.")
_NAMES = ("target", "label", "model")
# These say what is learned, and get a panel each. The other settings say how, and share the panels.
_OF_THE_PROBLEM = ("target", "data", "eval", "masked", "queries", "train.tokens")


class Panel(NamedTuple):
    """One panel's `points`, with those of the metrics that are its floor and its reference."""

    chart: Chart
    values: Values  # of the chart's keys under `panel`
    points: pd.DataFrame
    floor: pd.DataFrame | None
    reference: pd.DataFrame | None
    by_seed: pd.DataFrame | None = None  # each seed's own points, if a rate is asked for

    def table(self) -> pd.DataFrame:
        """The points, with a column for the floor and the reference if it has them."""
        rows, keys = self.points, [key for key in self.chart.shown if key != "metric"]
        for name, guide in (("floor", self.floor), ("reference", self.reference)):
            if guide is not None:
                levels = guide.drop_duplicates(keys).set_index(keys)["median"].rename(name)
                rows = rows.join(levels, on=keys)
        return rows


def text_of(value: Any, column: str = "") -> str:
    """A cell as text, the same whether it was typed, read from a CSV or kept as a number."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, list | tuple) and pd.isna(value):
        return ""
    text = as_text(value)
    if column in _NAMES:
        return text
    if is_number(text):
        return f"{float(text):.15g}"
    return {"True": "true", "False": "false", "null": ""}.get(text, text)


def as_texts(column: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = np.array([text_of(cell, str(column.name)) for cell in distinct], object)
    return pd.Series(texts[codes], column.index, object)


def numbers(column: pd.Series) -> pd.Series | None:
    """A column of `text_of` as numbers, with NaN for a blank. None if it holds other text."""
    if column.name in _NAMES or not all(not cell or is_number(cell) for cell in column.unique()):
        return None
    return column.map(lambda cell: float(cell or "nan")).astype(float)


def panels_of(table: pd.DataFrame, chart: Chart) -> list[Panel]:
    """The chart's panels, once it is sure that they tell all the rows apart."""
    found, refusals = [], []
    for part in chart.split():
        try:
            summary = points(table, part)
        except NoRows as error:
            refusals.append(error)
            continue
        if part.others:  # A legend need not repeat what all its entries share.
            varied = [key for key in part.color[1:] if summary[key].nunique() > 1]
            part = part.model_copy(update={"color": (*part.color[:1], *varied)})
        part = _with_roles(summary, part)
        floors, references = (_guides(table, part, name) for name in (part.floor, part.reference))
        by_seed = points(table, part, "seed") if part.fit or part.rates else None
        for values, rows in _by_panel(summary, part).items():
            guides = floors.get(values), references.get(values)
            found.append(Panel(part, values, rows, *guides, by_seed))
    if refusals and not (chart.others and found):
        raise refusals[0]
    return found


def _guides(table: pd.DataFrame, chart: Chart, metric: Any) -> dict[Values, pd.DataFrame]:
    try:
        guide = chart.model_copy(update={"y": (metric,)})
        return _by_panel(points(table, guide), chart) if isinstance(metric, str) else {}
    except NoRows:
        if chart.others:
            return {}
        raise


def _with_roles(summary: pd.DataFrame, chart: Chart) -> Chart:
    """Refuses a setting that has no role, unless the chart gives one to all `others`."""
    for rows in _by_panel(summary, chart).values():
        if not (hidden := _hidden(rows, chart)):
            continue
        key = min(hidden, key=lambda key: not key.startswith(_OF_THE_PROBLEM))
        if not chart.others or key in chart.shown:
            _refuse(rows, hidden)
        role = "panel" if key.startswith(_OF_THE_PROBLEM) else "color"
        return _with_roles(summary, chart.model_copy(update={role: (*getattr(chart, role), key)}))
    return chart


def _hidden(rows: pd.DataFrame, chart: Chart) -> list[str]:
    """The settings that one panel would mix."""
    curve = [*chart.color, *chart.dashes]
    hidden = distinguishing(rows, curve, [key for key in _KINDS if key not in _axis_keys(chart)])
    if chart.x not in DERIVED:
        return hidden + distinguishing(rows, [*curve, *hidden, chart.x])
    # The curve runs along one setting of the training, which changes x.
    by_effect = _by_effect_on(chart.x, rows, curve + hidden)
    along = distinguishing(rows, [*curve, *hidden], by_effect)[:1]
    hidden += distinguishing(rows, [*curve, *hidden, *along])
    if chart.x == "seconds":
        return hidden
    return hidden + distinguishing(rows, [*curve, *hidden, chart.x])


def _by_panel(summary: pd.DataFrame, chart: Chart) -> dict[Values, pd.DataFrame]:
    """Each panel's points. A model that lacks its setting, such as a baseline, is in all."""
    lacks = {key: pd.Series(False, summary.index) for key in chart.panel}
    for key in (key for key in chart.panel if key == "depth" or key.startswith("model.")):
        lacks[key] = (summary[key] == "").groupby(summary.model).transform("all")
    complete = summary[~np.any(list(lacks.values()), axis=0)] if lacks else summary
    by_values = {}
    for values in combinations(complete if len(complete) else summary, chart.panel):
        belongs = pd.Series(True, summary.index)
        for key, value in zip(chart.panel, values, strict=True):
            belongs &= (summary[key] == value) | lacks[key]
        by_values[values] = summary[belongs]
    return by_values


def changing(summary: pd.DataFrame, chart: Chart) -> list[str]:
    """The settings, other than x, that change along some curve."""
    curve = ["metric", *chart.panel, *chart.color, *chart.dashes]
    return [
        key
        for key in settings_of(summary)
        if key not in (chart.x, chart.mark) and distinguishing(summary, curve, [key])
    ]


def points(table: pd.DataFrame, chart: Chart, *apart: str) -> pd.DataFrame:
    """A row for each combination of settings, which are text, with its statistics over the seeds.

    These are the `median`, the band's ends `low` and `high`, and the number of `seeds`. Rows that
    differ in a column of `apart` stay apart too.
    """
    rows = _rows(table, chart)
    extra = [key for key in ("seed", "training_size", "method") if key in (*chart.keys, *apart)]
    keys = [*settings_of(rows), *extra, "metric"]
    if rows.duplicated(list(dict.fromkeys([*keys, "seed"]))).any():
        raise InputError(
            "Some rows have the same seed and the same value in every column of settings, so they "
            "repeat each other or differ in a setting that the table lacks. Read all the folders "
            "in one call, as in read_results(first, second)."
        )
    groups = rows.groupby(keys, sort=False)
    summary = seed_statistics(groups, [key for key in rows if key not in keys])
    summary = summary.rename(columns={"min": "low", "max": "high"})
    if chart.band == "bootstrap":
        summary[["low", "high"]] = [_interval(values.to_numpy()) for _, values in groups["value"]]
    if _NOISE in rows:
        spread = 2 * groups[_NOISE].max().where(summary.seeds == 1, 0)
        summary[["low", "high"]] += np.outer(spread, [-1, 1])
    for place, key in enumerate(key for key in DERIVED if key in rows):
        summary.insert(place, key, groups[key].median().map(text_of))
    summary = summary.reset_index()
    if "depth" in summary:  # The baselines come last.
        summary = summary.sort_values("depth", key=lambda depth: depth == "", kind="stable")
    return summary.reset_index(drop=True)


def combinations(summary: pd.DataFrame, keys: Sequence[str]) -> list[Values]:
    """The keys' values that occur together. Numbers are in order, and names as they come."""
    if not keys:
        return [()]
    keys = list(keys)
    distinct = summary[list(dict.fromkeys(keys))].drop_duplicates()

    def order(column: pd.Series) -> pd.Series:
        names = sorted(column.unique(), key=lambda name: name == "true")
        ranks = {name: rank for rank, name in enumerate(names)}
        return column.map(ranks) if (values := numbers(column)) is None else values

    distinct = distinct.sort_values(list(distinct), key=order)
    return list(distinct[keys].itertuples(index=False, name=None))


def grouped(summary: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[Values, pd.DataFrame]]:
    """The points of each of the `combinations`."""
    for values in combinations(summary, keys):
        agree = [summary[key] == value for key, value in zip(keys, values, strict=True)]
        yield values, summary[np.all(agree, axis=0)] if keys else summary


def distinguishing(
    summary: pd.DataFrame, known: Sequence[str], candidates: Sequence[str] | None = None
) -> list[str]:
    """The settings that tell apart rows which agree in the `known` columns.

    One that follows from those before it is left out.
    """
    keys = list(dict.fromkeys(known))
    for key in settings_of(summary) if candidates is None else candidates:
        if key in summary and _count(summary, [*keys, key]) > _count(summary, keys):
            keys.append(key)
    return [key for key in keys if key not in known]


def _count(summary: pd.DataFrame, keys: Sequence[str]) -> int:
    return len(set(zip(*(summary[key].to_numpy() for key in keys), strict=True))) or 1


def settings_of(rows: pd.DataFrame) -> list[str]:
    """A name comes before the settings that it brings with it, and the problem before the rest."""
    keys = [key for key in rows if key not in (*_NOT_SETTINGS, *_STATISTICS)]
    keys.sort(key=lambda key: (not key.startswith(_OF_THE_PROBLEM), not key.endswith(".name")))
    return sorted(keys, key=lambda key: key not in _KINDS)


def _axis_keys(chart: Chart) -> tuple[str, ...]:
    return ("target", "label") if chart.x in ("target", "label") else (chart.x,)


def _by_effect_on(x: str, summary: pd.DataFrame, known: Sequence[str]) -> list[str]:
    """The settings, led by those that leave the least of x's variation unexplained."""
    logarithms = np.log1p(summary[x].astype(float))

    def unexplained(key: str) -> float:
        groups = [summary[column] for column in dict.fromkeys([*known, key])]
        return round(float((logarithms - logarithms.groupby(groups).transform("mean")).std()), 9)

    of_training = [k for k in settings_of(summary) if k != "n" and not k.startswith(_OF_JUDGING)]
    return sorted(of_training, key=unexplained)


def _refuse(summary: pd.DataFrame, hidden: Sequence[str]) -> None:
    def values(key: str) -> str:
        found = [value or "blank" for value in summary[key].unique()]
        return ", ".join(found[:5]) + (", …" if len(found) > 5 else "")

    differences = " and in ".join(f"{key} ({values(key)})" for key in hidden)
    first = hidden[0]
    raise InputError(
        f"Rows that would share a curve differ in {differences}, and only seeds are averaged. "
        f"Show {first} by color, dashes or panel, or keep one of its values with where, as in "
        f"{first}={summary[first].iloc[0]}."
    )


def _interval(values: np.ndarray) -> tuple[float, float]:
    """The percentile bootstrap's interval for the median."""
    from scipy import stats  # slow to import, and few figures need it

    if len(values) == 1 or not np.isfinite(values).all():
        return values.min(), values.max()
    # Sorted and seeded, so that the same runs give the same figure in any order.
    result = stats.bootstrap(
        [np.sort(values)],
        np.median,
        confidence_level=CONFIDENCE,
        method="percentile",
        random_state=0,
    )
    return tuple(result.confidence_interval)


def _rows(table: pd.DataFrame, chart: Chart) -> pd.DataFrame:
    """The rows of the chart's metric that pass its filters, with their settings as text."""
    if table.empty:
        raise NoRows("The table is empty. Finish a run first.")
    table = _as_results(table, chart) if chart.study_table else table
    _require_columns(table, chart)
    if (rows := table[table.metric.isin(chart.metrics)].reset_index(drop=True)).empty:
        metric = chart.metrics[0]
        raise UnknownName(
            f"No row has the metric {metric}. {choices(metric, table.metric.unique())}"
        )
    rows = rows.sort_values(
        "metric", key=lambda found: found.map(chart.metrics.index), kind="stable"
    )
    texts = [key for key in rows if key not in ("value", "contexts", _NOISE, *DERIVED)]
    rows = rows.assign(**{key: as_texts(rows[key]) for key in texts})
    notes, methods = (rows.get(key, pd.Series("", rows.index)) for key in ("note", "method"))
    rows["note"] = notes.mask(methods.str.contains(UNSETTLED), notes + f"; the search {UNSETTLED}")
    name = rows.target
    if "label" in rows:  # The user's own targets are all named custom.
        label = rows.label.where(rows.label != "", name)
        is_shared = name.groupby(label).transform("nunique") > 1
        rows = rows.assign(target=label.mask(is_shared, label + " (" + name + ")"))
    for key, wanted in chart.where.items():
        cells = [as_texts(rows[key]), *([name[rows.index]] if key == "target" else [])]
        rows = rows[_matching(key, wanted, cells, chart.others)]
    if "case" in rows and "case" not in chart.shown:  # A run may serve several of the kept cases.
        rows = rows.drop(columns="case").drop_duplicates()
    if "label" not in chart.keys:
        rows = rows.drop(columns="label", errors="ignore")
    return rows if "n" in (*chart.shown, *chart.where) else _at_training_size(rows)


def _as_results(table: pd.DataFrame, chart: Chart) -> pd.DataFrame:
    """A study's table, whose column or whose `metric` the chart names, in the form of results."""
    if "n" not in table:
        table = table.assign(n=np.nan)
    if "metric" in table:
        return table
    (column,), numeric = chart.metrics, table.select_dtypes("number").columns
    if column not in numeric:
        known = choices(column, numeric.difference(["n", "seed", "depth", *_NOT_SETTINGS[:3]]))
        raise InputError(f"The table {chart.study_table} has no numbers in {column}. {known}")
    # Its other fractions and flags are measurements too, unless the chart shows them.
    others = table.select_dtypes(["float", "bool"]).columns.difference([*chart.keys, "n"])
    return table.drop(columns=others).assign(metric=column, value=table[column])


def _matching(
    key: str, wanted: Sequence[Any], cells: Sequence[pd.Series], any_will_do: bool
) -> np.ndarray:
    """Which rows have one of the wanted values. A value that none has is taken for a mistake."""
    texts = [text_of(value, key) for value in wanted]
    present = {cell for column in cells for cell in column}
    if not texts:
        raise InputError(f"where keeps no value of {key}. Name at least one.")
    absent = [text for text in texts if text not in present]
    if absent and not (any_will_do and len(absent) < len(texts)):
        known = choices(absent[0], [cell or "(blank)" for cell in present])
        raise NoRows(f"None of the rows to plot has {key}={absent[0]}. {known}")
    return np.any([column.isin(texts) for column in cells], axis=0)


def _require_columns(table: pd.DataFrame, chart: Chart) -> None:
    if missing := [
        key for key in ("target", "model", "seed", "n", "metric", "value") if key not in table
    ]:
        raise InputError(
            f"The table has no column {missing[0]}. Give the rows of results.csv, as read_results "
            "and run_sweep return them."
        )
    known = [key for key in table if key not in ("run", "value", "contexts", "note")]
    for key in chart.keys:
        if key == "seconds" and key not in table:
            raise InputError(
                "The table has no column seconds. Read it with read_results(FOLDER, "
                'columns=["seconds"]), or give plot the folder itself.'
            )
        if key not in known:
            raise UnknownName(
                f"There is no column {key} to plot by. A table has a column for each setting that "
                f"varies in it. {choices(key, known)}"
            )
    if "seconds" in (*chart.color, *chart.dashes, *chart.panel):
        raise InputError("Every run takes its own seconds, so they can only be x.")


def _at_training_size(rows: pd.DataFrame) -> pd.DataFrame:
    """Of each run's sizes, the one nearest to that of its training."""
    sizes = rows.n.map(lambda cell: float(cell or "nan")).astype(float)
    if "training_size" in rows and (rows.training_size != "").all():
        distance = (sizes - rows.training_size.astype(float)).abs().fillna(np.inf)
        runs = [rows[key] for key in (*settings_of(rows), "seed", "metric") if key != "n"]
        return rows[distance == distance.groupby(runs).transform("min")]
    if rows.n.nunique() > 1:
        raise InputError(
            "The table does not say at which size its runs trained. Choose a context size with "
            f"where, as in n={rows.n.iloc[0]}, or read the runs again with read_results."
        )
    return rows
