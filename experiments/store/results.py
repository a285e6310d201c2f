"""Records in groups and as tables: results.csv, its summary over the seeds, and a study's own."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from ..errors import NoRows, choices
from ..settings import identity, words
from ..settings.identity import OTHER_DATA
from ..settings.schema import Settings, as_text, canonical
from .record import Record

MEASURED = ("n", "metric", "value", "contexts", "method")
_NAMED = {"target.name": "target", "model.name": "model", "model.depth": "depth", "seed": "seed"}
# These come last, so that the columns of the first release keep their places.
_LAST = [OTHER_DATA, "parameters", "label", "training_size", "note"]


class Variant(str):
    """Some settings, which read as the text `masked=true, model=rbf`."""

    settings: dict[str, Any]

    def __new__(cls, settings: Settings | None = None) -> Self:
        settings = dict(settings or {})
        parts = (f"{key.removesuffix('.name')}={as_text(value)}" for key, value in settings.items())
        variant = super().__new__(cls, ", ".join(parts))
        variant.settings = settings
        return variant

    def __getnewargs__(self) -> tuple[Any, ...]:  # for copy and pickle
        return (self.settings,)

    @property
    def words(self) -> str:
        """As a reader would say it, such as `masked, RBF kernel`."""
        return join(*(words.word(key, as_text(value)) for key, value in self.settings.items()))

    def without(self, *keys: str) -> "Variant":
        return Variant({key: value for key, value in self.settings.items() if key not in keys})


def join(*labels: str) -> str:
    """Those of the labels that are not empty, with commas between them."""
    return ", ".join(label for label in labels if label)


def owner(key: str) -> str:
    """The key whose value brings this one with it."""
    section = key.partition(".")[0]
    switches = {"adversary": "train.adversarial", "construction": "train.init"}
    return switches.get(section, f"{section}.name")


def varying(runs: Iterable[Settings]) -> list[str]:
    """The keys that take several values.

    A key that only some runs have, such as a baseline's, counts only if it differs among them or
    between runs whose model, target, data or optimizer has the same name.
    """
    runs = list(runs)
    return [key for key in sorted({key for run in runs for key in run}) if _varies(key, runs)]


def _varies(key: str, runs: Sequence[Settings]) -> bool:
    name = owner(key)
    if key.endswith("._target_"):  # A new name brings its own, which would say nothing more.
        pairs = {(run.get(name), run.get(key)) for run in runs}
        return len(dict(pairs)) < len(pairs)
    having = [run for run in runs if key in run]
    names = {run.get(name) for run in having}
    is_lacking = any(key not in run and run.get(name) in names for run in runs)
    return is_lacking or len({as_text(_as_asked(run, key)) for run in having}) > 1


def _as_asked(run: Settings, key: str) -> Any:
    """A setting before `budget.factor` multiplied it, since that key says all of the change."""
    is_multiplied = key in identity.MULTIPLIED and run[key]
    return run[key] // run.get(identity.FACTOR, 1) if is_multiplied else run[key]


def alike(
    records: Iterable[Record], counts: Callable[[Record, str], bool]
) -> list[tuple[dict[str, Any], list[Record]]]:
    """The records that agree in every setting that `counts`, the seed aside, and those settings."""
    by_settings: dict[str, tuple[dict[str, Any], list[Record]]] = {}
    for record in records:
        settings = {
            k: v for k, v in record.all_settings.items() if k != "seed" and counts(record, k)
        }
        by_settings.setdefault(canonical(settings), (settings, []))[1].append(record)
    return list(by_settings.values())


def groups(
    records: Sequence[Record], separates: Callable[[str], bool]
) -> Iterator[tuple[Variant, list[Record]]]:
    """The records by the settings that `separates` accepts; never by the seed."""
    grouped = alike(records, lambda _, key: separates(key))
    everyone = [settings for settings, _ in grouped]
    keys = varying(everyone)

    def tells_apart(key: str, settings: Settings) -> bool:
        # A setting that merely comes with a name is told by the name.
        name = owner(key)
        peers = [other for other in everyone if other.get(name) == settings.get(name)]
        return key in settings and (key == name or _varies(key, peers))

    full = [Variant({k: s[k] for k in keys if tells_apart(k, s)}) for s in everyone]
    short = [variant.without(*identity.DIGESTS, *identity.VERSIONS) for variant in full]
    for brief, whole, (_, members) in zip(short, full, grouped, strict=True):
        # Two versions of one file differ in nothing else, and must not share a figure's name.
        yield brief if short.count(brief) == 1 else whole, members


def titles(records: Sequence[Record]) -> dict[str, str]:
    """By each record's name, its run and the swept settings that the run's name does not show."""
    by_name = {}
    for variant, members in groups(records, lambda key: key != "model.depth"):
        label = variant.without("model.name", "target.name")
        for record in members:
            run = record.run.path.name
            by_name[record.name] = f"{run} ({label})" if label else run
    return by_name


def tabulate(
    parts: Sequence[tuple[Record, Settings, list[dict[str, Any]]]], always: Sequence[str] = ()
) -> pd.DataFrame:
    """Each record's rows, between its name and its settings that vary or are in `always`."""
    keys = dict.fromkeys([*always, *varying(settings for _, settings, _ in parts)])
    extra = [key for key in keys if key not in _NAMED]
    measured = dict.fromkeys(key for *_, rows in parts for row in rows for key in row)
    lines = []
    for record, settings, rows in parts:
        named = {column: settings.get(key) for key, column in _NAMED.items()}
        others = {key: as_text(settings[key]) if key in settings else "" for key in extra}
        lines += [{"run": record.run.path.name} | named | others | row for row in rows]
    columns = ["run", *_NAMED.values(), *(key for key in measured if key not in extra), *extra]
    frame = pd.DataFrame(lines, columns=columns)
    if "n" in frame and (frame.n.dtype == object or frame.n.hasnans):
        # Sizes stay whole numbers beside "inf", and beside the blank of a row that pools them.
        sizes = [line.get("n") for line in lines]
        sizes = [{"inf": math.inf, None: math.nan}.get(size, size) for size in sizes]
        frame["n"] = pd.Series(sizes, dtype=object)
    for column in measured.keys() - {"n", *extra}:  # JSON holds an infinity as text.
        if column == "value" or frame[column].isin(["inf", "-inf"]).any():
            frame[column] = frame[column].astype(float)
    return frame.astype({"depth": "Int64"})


def table(
    records: Sequence[Record], always: Sequence[str] = (), study_table: str | None = None
) -> pd.DataFrame:
    """The content of results.csv, or with a `study_table` in place of the measured rows.

    `always` names further columns: settings that do not vary; `seconds`; `case`, which repeats a
    run's rows for each of its cases; and `TABLE.COLUMN` of a study's table that has one row.
    """
    known = {name for record in records for name in record.tables}
    if study_table and study_table not in known:
        remedy = choices(study_table, known) if known else "These runs have none."
        raise NoRows(f"No study has measured a table {study_table}. {remedy}")
    joined = [key.split(".", 1) for key in always if "." in key and key.split(".")[0] in known]
    places = {path: i for i, path in enumerate(dict.fromkeys(r.run.path for r in records))}
    parts = {}
    for record in (r for r in records if r.trains and all(name in r.tables for name, _ in joined)):
        facts = {f"{name}.{key}": record.tables[name][0].get(key) for name, key in joined}
        about = {"parameters": record.parameters, "label": record.target_label}
        about |= {"training_size": record.typical_size, "note": record.note}
        if "seconds" in always:
            about["seconds"] = record.run.cost
        cases = [{"case": case or ""} for case in record.cases] if "case" in always else [{}]
        for name, finding in zip(record.evaluations, record.findings, strict=True):
            rows = finding.get("tables", {}).get(study_table) if study_table else finding["rows"]
            for case in cases if rows is not None else ():
                # Records that differ only in their study share the standard evaluation.
                key = places[record.run.path], name, case.get("case")
                settings = record.settings | finding["settings"] | facts
                parts[key] = record, settings, [row | about | case for row in rows]
    wanted = [*always, identity.LOOPS]
    constant = [key for key in wanted if any(key in settings for _, settings, _ in parts.values())]
    for _, settings, _ in parts.values():
        if identity.LOOPS in constant and settings.get("model.looped"):  # As it was trained
            settings.setdefault(identity.LOOPS, settings["model.depth"])
    frame = tabulate([parts[key] for key in sorted(parts)], [*constant, OTHER_DATA])
    last = [*_LAST, *(key for key in ("seconds", "case") if key in always)]
    first = frame.columns[:5].append(pd.Index([] if study_table else MEASURED))
    return frame.reindex(columns=[*first, *frame.columns.difference([*first, *last], False), *last])


def setting_columns(results: pd.DataFrame) -> list[str]:
    """The columns of results.csv that are there because their setting varies."""
    return list(results.columns.drop(["run", *_NAMED.values(), *MEASURED, *_LAST]))


def seed_statistics(groups: DataFrameGroupBy, columns: Sequence[str]) -> pd.DataFrame:
    """The `median`, `min`, `max` and number of `seeds` of each group's `value`.

    A value that one seed lacks is lacking for all: the others would flatter the result. Of the
    `columns`, it also gives `contexts`, `method` and `note`.
    """
    summary = groups["value"].agg(median="median", min="min", max="max", seeds="size", ok="count")
    summary.loc[summary.pop("ok") < summary.seeds, ["median", "min", "max"]] = math.nan
    if "contexts" in columns:  # One seed's search may have gone on for longer than another's.
        summary.insert(0, "contexts", groups["contexts"].min())
    if "method" in columns:
        summary["method"] = groups["method"].unique().map(lambda found: " | ".join(map(str, found)))
    if "note" in columns:
        summary["note"] = groups["note"].agg(_note_over_seeds)
    return summary


def _note_over_seeds(notes: pd.Series) -> str:
    """The seeds' notes as one, such as `a copy of depth 4 in 2 of 3 seeds`."""
    counts = Counter(part for note in notes for part in note.split("; ") if part)
    return "; ".join(
        note if count == len(notes) else f"{note} in {count} of {len(notes)} seeds"
        for note, count in counts.items()
    )


def over_seeds(results: pd.DataFrame) -> pd.DataFrame:
    """The `seed_statistics` of the rows that differ in nothing but the seed."""
    keys = [c for c in results if c not in ("run", "seed", "value", "contexts", "method", "note")]
    groups = results.groupby(keys, dropna=False, sort=False)
    summary = seed_statistics(groups, list(results.columns)).reset_index()
    if "n" in summary and summary.n.hasnans:  # Grouping made floats of the sizes beside a blank.
        summary["n"] = pd.Series([int(n) if n % 1 == 0 else n for n in summary.n], dtype=object)
    return summary


@dataclass(frozen=True)
class View:
    """The records that go into one figure, and the settings that tell them from the others.

    Its tables have a column for each setting that varies, and for those named in `always`.
    """

    jobs: Sequence[Record]
    variant: Variant = Variant()  # noqa: RUF009  It is a string.

    def having(self, name: str) -> "View":
        """The jobs whose study made this table."""
        return View([job for job in self.jobs if name in job.tables], self.variant)

    def rows(self, *always: str, study_table: str | None = None) -> pd.DataFrame:
        """Those of results.csv, as a `Chart` takes them."""
        return table(self.jobs, always, study_table)

    def table(self, name: str | None, *always: str) -> pd.DataFrame:
        """One of the study's tables, or else the metrics, without the columns that say nothing."""
        rows = self.rows(*always, study_table=name)
        empty = [key for key in (OTHER_DATA, "note") if (rows[key] == "").all()]
        empty += ["note"] * bool(name) + ["label"] * bool((rows.label == rows.target).all())
        return rows.drop(columns=list({*empty, "parameters", "training_size"} - set(always)))

    def summary(self, name: str | None, *always: str) -> pd.DataFrame:
        """A `table`'s `value` over the seeds. Its other columns must not depend on the seed."""
        return over_seeds(self.table(name, *always))

    def common(self, key: str) -> Any:
        """The value of a setting if all the jobs have the same, and else None."""
        first, *others = (job.all_settings.get(key) for job in self.jobs)
        return first if all(value == first for value in others) else None

    @property
    def subject(self) -> str:
        """What the jobs have in common, for a title."""
        where = {"atoms": "at the tokens", "domain": "on all of Ω"}
        trained, judged = self.common("queries"), self.common("eval.queries")
        parts = [f"trained {where[trained]}"] if trained else []
        if trained == "atoms" and any(job.settings.get("refine.domain_share") for job in self.jobs):
            below = max(job.settings.get("refine.domain_below") or 0 for job in self.jobs)
            parts.append(f"{where['domain']} too" + f" below an error of {below:g}" * bool(below))
        if judged and judged != trained:
            parts.append(f"judged {where[judged]}")
        details = join(*parts, self.variant.without("queries", "eval.queries", "target.name").words)
        targets = join(*dict.fromkeys(job.target_label for job in self.jobs))
        return f"{targets} ({details})" if details else targets
