"""Tables, made from the run folders alone."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError, warn
from ..settings import identity
from ..settings.config import OFF, canonical, hashed
from .rundir import RunDir

Settings = Mapping[str, Any]
# A run, its manifest, and its evaluations by name.
Stored = tuple[RunDir, Settings, dict[str, Any]]

_NAMED = {"target.name": "target", "model.name": "model", "model.depth": "depth", "seed": "seed"}
_MEASURED = ["n", "metric", "value", "contexts", "method"]


def owner(key: str) -> str:
    """The key whose value brings this one with it."""
    section = key.partition(".")[0]
    switches = {"adversary": "train.adversarial", "construction": "train.init"}
    return switches.get(section, f"{section}.name")


def varying(settings: Iterable[Settings]) -> list[str]:
    """The keys that take several values.

    A key that only some runs have, such as a baseline's, counts only if it differs among them or
    between runs whose model, target, data or optimizer has the same name.
    """
    settings = list(settings)
    found = []
    for key in sorted({key for one in settings for key in one}):
        name = owner(key)
        having = [one for one in settings if key in one]
        names = {one.get(name) for one in having}
        lacking = any(key not in one and one.get(name) in names for one in settings)
        if lacking or len({as_text(one[key]) for one in having}) > 1:
            found.append(key)
    # A new name brings its own `_target_`, so a column for that would say nothing more.
    pairs = {
        key: {(one.get(key.replace("_target_", "name")), one.get(key)) for one in settings}
        for key in found
        if key.endswith("._target_")
    }
    return [k for k in found if k not in pairs or len(dict(pairs[k])) < len(pairs[k])]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def table(
    evaluations: Sequence[tuple[str, Settings, list[dict[str, Any]]]],
    measured: Sequence[str] = _MEASURED,
    always: Sequence[str] = (),
) -> pd.DataFrame:
    """One row per measured row, from each run's name, settings and rows.

    Its columns are the run, the `measured` keys, and the settings that vary or are in `always`.
    """
    keys = [*always, *varying(settings for _, settings, _ in evaluations)]
    extra = [key for key in dict.fromkeys(keys) if key not in _NAMED]
    records = [
        {"run": run}
        | {column: settings.get(key) for key, column in _NAMED.items()}
        | row
        | {key: as_text(settings[key]) if key in settings else "" for key in extra}
        for run, settings, rows in evaluations
        for row in rows
    ]
    frame = pd.DataFrame(records, columns=["run", *_NAMED.values(), *measured, *extra])
    if "n" in frame and (frame.n.dtype == object or frame.n.hasnans):
        # Sizes stay whole numbers beside "inf", and beside the blank of a row that pools them.
        sizes = [{"inf": math.inf, None: math.nan}.get(r.get("n"), r.get("n")) for r in records]
        frame["n"] = pd.Series(sizes, dtype=object)
    return frame.astype({"depth": "Int64"} | ({"value": float} if "value" in frame else {}))


def of_runs(runs: Iterable[Stored]) -> pd.DataFrame:
    """The content of results.csv: every evaluation of those runs that are finished."""
    return table(
        [
            (run.path.name, OFF | manifest["settings"] | found["settings"], found["rows"])
            for run, manifest, evaluations in runs
            for found in evaluations.values()
        ]
    )


def read_runs(paths: Iterable[Path]) -> list[Stored]:
    """Each run once, since a copy must not count as another seed.

    An unfinished run has no evaluations, and a finished one only the newest version of each.
    """
    runs: dict[str, Stored] = {}
    spellings: dict[str, Settings] = {}
    for run in map(RunDir, paths):
        try:
            manifest = run.manifest()
            found = run.evaluations() if manifest.get("status") == "finished" else {}
        except InputError as error:
            warn(f"results.csv leaves a run out. {error}")
            continue
        if not manifest:
            if (run.checkpoints.folder / "model").exists():
                warn(f"results.csv leaves a run out. {run.path / 'manifest.json'} is missing.")
            continue
        if "data.contents" in (settings := manifest["settings"]):
            # The same data is one setting, wherever its file lay.
            data = {key: value for key, value in settings.items() if key.startswith("data.")}
            settings.update(spellings.setdefault(canonical(hashed(data)), data))
        key = canonical(hashed(settings))
        first, _, known = runs.setdefault(key, (run, manifest, found))
        if not known:
            runs[key] = run, manifest, found
        elif any(known[name] != found[name] for name in found.keys() & known.keys()):
            warn(f"{run.path} repeats {first.path} with other results, and is left out.")
        else:
            known.update(found)
    return [(run, manifest, identity.newest(found)) for run, manifest, found in runs.values()]


def over_seeds(results: pd.DataFrame) -> pd.DataFrame:
    """The median and range of the rows that differ in nothing but the seed.

    A value that one seed lacks is lacking for all: the others would flatter the result.
    """
    results = results if "method" in results else results.assign(method="")
    keys = [c for c in results if c not in ("run", "seed", "value", "method")]
    groups = results.groupby(keys, dropna=False, sort=False)
    summary = groups.agg(
        median=("value", "median"),
        min=("value", "min"),
        max=("value", "max"),
        seeds=("value", "size"),
        valid=("value", "count"),
        method=("method", "max"),
    ).reset_index()
    summary.loc[summary.pop("valid") < summary.seeds, ["median", "min", "max"]] = float("nan")
    if "n" in summary and summary.n.hasnans:  # Grouping made floats of the sizes beside a blank.
        summary["n"] = pd.Series([int(n) if n % 1 == 0 else n for n in summary.n], dtype=object)
    return summary
