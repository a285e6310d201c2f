"""Tables, made from the run folders alone."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.typing import SeriesGroupBy

from ..errors import DamagedFile, InputError, choices, warn
from ..settings import identity
from ..settings.flat import Settings, as_text, canonical
from ..settings.identity import OTHER_DATA
from . import status
from .grouping import varying
from .record import target_label
from .revisions import Revisions, with_revisions
from .rundir import RunDir

MEASURED = ("n", "metric", "value", "contexts", "method")
_NAMED = {"target.name": "target", "model.name": "model", "model.depth": "depth", "seed": "seed"}
# These come last, so that the columns of the first release keep their places.
_LAST = [OTHER_DATA, "parameters", "label", "training_size", "note"]


class StoredRun(NamedTuple):
    """A run's folder, its manifest, and its evaluations by name."""

    run: RunDir
    manifest: Settings
    evaluations: dict[str, Any]


def table(
    evaluations: Sequence[tuple[str, Settings, list[dict[str, Any]]]],
    measured: Sequence[str] = MEASURED,
    always: Sequence[str] = (),
) -> pd.DataFrame:
    """One row per measured row, from each run's name, settings and rows.

    Its columns are the run, the `measured` keys, and the settings that vary or are in `always`.
    """
    keys = [*always, *varying(settings for _, settings, _ in evaluations)]
    if any(OTHER_DATA in row for *_, rows in evaluations for row in rows):
        keys.append(OTHER_DATA)
    extra = [key for key in dict.fromkeys(keys) if key not in _NAMED]
    records = [
        {"run": run}
        | {column: settings.get(key) for key, column in _NAMED.items()}
        | {key: as_text(settings[key]) if key in settings else "" for key in extra}
        | row
        for run, settings, rows in evaluations
        for row in rows
    ]
    frame = pd.DataFrame(records, columns=["run", *_NAMED.values(), *measured, *extra])
    if "n" in frame and (frame.n.dtype == object or frame.n.hasnans):
        # Sizes stay whole numbers beside "inf", and beside the blank of a row that pools them.
        sizes = [{"inf": math.inf, None: math.nan}.get(r.get("n"), r.get("n")) for r in records]
        frame["n"] = pd.Series(sizes, dtype=object)
    return frame.astype({"depth": "Int64"} | ({"value": float} if "value" in frame else {}))


def of_runs(
    runs: Sequence[StoredRun], always: Sequence[str] = (), study_table: str | None = None
) -> pd.DataFrame:
    """The content of results.csv: every evaluation of those runs that are finished.

    `always` names further columns: settings that do not vary, `seconds`, and `case`, which repeats
    a run's rows for each of its cases. A `study_table` takes the place of the measured rows.
    """
    evaluations, measured = [], _columns_of(study_table, runs) if study_table else MEASURED
    for run, manifest, by_name in runs:
        if not by_name:
            continue
        about = {"parameters": manifest["parameters"], "label": _label(run, manifest["settings"])}
        about["note"] = run.note()
        if "seconds" in always:
            about["seconds"] = run.cost
        cases = (run.cases() if "case" in always else None) or [""]
        for evaluation in by_name.values():
            settings = identity.OFF | manifest["settings"] | evaluation["settings"]
            size = evaluation.get("typical_size", manifest["typical_size"])
            rows = (
                evaluation.get("tables", {}).get(study_table) if study_table else evaluation["rows"]
            )
            if rows is not None:
                rows = [
                    row | about | {"training_size": size, "case": c} for c in cases for row in rows
                ]
                evaluations.append((run.path.name, settings, rows))
    known = {key for _, settings, _ in evaluations for key in settings}
    constant = [key for key in always if key in known and key != OTHER_DATA]
    last = [*_LAST, *(key for key in ("seconds", "case") if key in always)]
    frame = table(evaluations, [*measured, *last[1:]], [*constant, OTHER_DATA])
    return frame[[*frame.columns.drop(last), *last]]


def _columns_of(name: str, runs: Sequence[StoredRun]) -> list[str]:
    tables = [e.get("tables", {}) for run in runs for e in run.evaluations.values()]
    if name not in (known := {key for by_name in tables for key in by_name}):
        remedy = choices(name, known) if known else "These runs have none."
        raise InputError(f"No study has measured a table {name}. {remedy}")
    return list(
        dict.fromkeys(key for found in tables for row in found.get(name, ()) for key in row)
    )


def _label(run: RunDir, settings: Settings) -> str:
    try:
        return target_label(run.config()["target"], settings)
    except DamagedFile as error:
        warn(f"the target's name stands for its label. {error}")
        return settings["target.name"]


def setting_columns(results: pd.DataFrame) -> list[str]:
    """The columns of results.csv that are there because their setting varies."""
    return list(results.columns.drop(["run", *_NAMED.values(), *MEASURED, *_LAST]))


def find_runs(folders: Iterable[Path]) -> list[Path]:
    """The runs in folders, each of which is a run, a folder of runs, or an output_dir."""
    return list(dict.fromkeys(run for folder in folders for run in _runs_in(folder)))


def _runs_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder, so it holds no runs. Pass an output_dir.")
    if (folder / "manifest.json").exists():
        return [folder.resolve()]  # The folder's name is the run's, also where it is given as ".".
    for parent in (folder / "runs", folder):
        if any(parent.glob("*/manifest.json")):
            return sorted(path for path in parent.iterdir() if path.is_dir())
    if status.trained_nothing(folder):
        raise InputError(
            f"The experiment in {folder} trains nothing, so it has no runs to report on. Repeat "
            "its command to write its tables and figures again."
        )
    raise InputError(f"{folder} holds no runs. Pass an output_dir, or folders from its runs/.")


def read_runs(
    paths: Iterable[Path], only: Mapping[str, Sequence[str]] | None = None
) -> list[StoredRun]:
    """Each run once, since a copy must not count as another seed.

    An unfinished run has no evaluations, and a finished one only the newest version of each.
    `only` names the evaluations to read, by their run's folder.
    """
    runs: dict[str, StoredRun] = {}
    spellings: dict[str, Settings] = {}
    revisions = Revisions()
    for run in map(RunDir, paths):
        try:
            manifest = run.manifest()
            probes = run.probes()
            names = only[str(run.path)] if only else None
            evaluations = run.evaluations(names) if manifest.get("status") == "finished" else {}
        except InputError as error:
            warn(f"results.csv leaves a run out. {error}")
            continue
        if not manifest:
            if run.checkpoints.has_model:
                warn(f"results.csv leaves a run out. {run.path / 'manifest.json'} is missing.")
            continue
        # Two folders may give one number to two revisions of a function.
        probes = {group: revisions.numbered(probe) for group, probe in probes.items()}
        settings = manifest["settings"] = with_revisions(manifest["settings"], probes)
        if "data.contents" in settings:
            # The same data is one setting, wherever its file lay.
            data = {key: value for key, value in settings.items() if key.startswith("data.")}
            settings.update(spellings.setdefault(canonical(identity.hashed(data)), data))
        key = canonical(identity.hashed(settings))
        first = runs.get(key)
        if first is None or not first.evaluations:
            runs[key] = StoredRun(run, manifest, evaluations)
        elif any(first.evaluations.get(name, e) != e for name, e in evaluations.items()):
            warn(f"{run.path} repeats {first.run.path} with other results, and is left out.")
        else:
            first.evaluations.update(evaluations)
    return [run._replace(evaluations=identity.newest(run.evaluations)) for run in runs.values()]


def finished(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """The runs that have results. Each of the others is named: the rest would flatter the sweep."""
    kept = []
    for stored in runs:
        if stored.evaluations:
            kept.append(stored)
        else:
            reason = stored.manifest.get(
                "error", "It has not been trained and evaluated to the end."
            )
            warn(f"{stored.run.path} is left out. {reason}")
    return kept


def seed_statistics(values: SeriesGroupBy) -> pd.DataFrame:
    """The `median`, `min`, `max` and number of `seeds` of each group.

    A value that one seed lacks is lacking for all: the others would flatter the result.
    """
    statistics = values.agg(median="median", min="min", max="max", seeds="size", valid="count")
    statistics.loc[statistics.pop("valid") < statistics.seeds, ["median", "min", "max"]] = math.nan
    return statistics


def note_over_seeds(notes: pd.Series) -> str:
    """The seeds' notes as one, such as `a copy of depth 4 in 2 of 3 seeds`."""
    counts = Counter(part for note in notes for part in note.split("; ") if part)
    return "; ".join(
        note if count == len(notes) else f"{note} in {count} of {len(notes)} seeds"
        for note, count in counts.items()
    )


def over_seeds(results: pd.DataFrame) -> pd.DataFrame:
    """The `seed_statistics` of the rows that differ in nothing but the seed."""
    results = results if "method" in results else results.assign(method="")
    keys = [c for c in results if c not in ("run", "seed", "value", "contexts", "method", "note")]
    groups = results.groupby(keys, dropna=False, sort=False)
    summary = seed_statistics(groups["value"])
    if "contexts" in results:  # One seed's search may have gone on for longer than another's.
        summary.insert(0, "contexts", groups["contexts"].min())
    summary["method"] = groups["method"].unique().map(lambda methods: " | ".join(map(str, methods)))
    if "note" in results:
        summary["note"] = groups["note"].agg(note_over_seeds)
    summary = summary.reset_index()
    if "n" in summary and summary.n.hasnans:  # Grouping made floats of the sizes beside a blank.
        summary["n"] = pd.Series([int(n) if n % 1 == 0 else n for n in summary.n], dtype=object)
    return summary
