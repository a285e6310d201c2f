"""What a trained model has seen of any file, so that it is never judged on that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..data import Source
from ..data.dataset import Dataset, History
from ..data.fingerprint import Fingerprint
from ..data.scaling import Scaling
from ..errors import InputError, warn
from ..settings.components import Component, build
from ..store.rundir import RunDir

_FIELDS = [field.name for field in fields(Fingerprint)]


class Ancestry:
    """The files that some runs, and those that they started from, were trained on.

    Attributes:
        fingerprints: Those of the files. A run's own comes after those that it inherited.
        scaling: The units of the first of the runs, if it trained on a file.
    """

    def __init__(self, runs: Sequence[RunDir], data: Component) -> None:
        """`data` is what the models meet next. It may name a run's file under a new path."""
        self.fingerprints: tuple[Fingerprint, ...] = ()
        self._unrecorded: list[RunDir] = []
        self.scaling = runs[0].scaling() if runs else None
        for run in runs:
            self._add(run, data)

    def _add(self, run: RunDir, data: Component) -> None:
        if (arrays := run.trained_rows()) is not None:
            self.fingerprints += _from_arrays(arrays)
            return
        manifest = run.manifest()
        if (origin := manifest.get("origin")) and Path(origin["path"]).is_dir():
            self._add(RunDir(Path(origin["path"])), data)
        if "data.contents" not in manifest["settings"]:
            return
        if (fingerprint := _read_again(run, data)) is None:
            self._unrecorded.append(run)
        else:
            self.fingerprints += (fingerprint,)

    def require_known(self, source: Source) -> None:
        """Refuses a file that may hold training rows which no fingerprint tells of."""
        if not isinstance(source, Dataset):
            return
        for run in self._unrecorded:
            path = run.config()["data"].get("path")
            unknown = f"{run.path.name} records no training rows, and {path} is not as it was"
            if _may_descend_from(source, run.scaling() or {}):
                raise InputError(
                    f"{unknown}, but this file seems to come from that one. Restore {path}, and "
                    "save this file under another name."
                )
            warn(f"{unknown}. This file is taken to hold none of them.")

    def ends_with(self, source: Source) -> bool:
        """Whether the source has just the rows of the last file."""
        if not (self.fingerprints and isinstance(source, Dataset)):
            return False
        old, new = self.fingerprints[-1], source.fingerprint
        return np.array_equal([old.points, old.values], [new.points, new.values])

    def with_own(self, source: Source) -> dict[str, np.ndarray]:
        """What trained_rows.npz holds for a run that goes on to train on the source."""
        own = [source.fingerprint] if isinstance(source, Dataset) else []
        return {
            f"{name}_{i}": np.asarray(getattr(fingerprint, name))
            for i, fingerprint in enumerate([*self.fingerprints, *own])
            for name in _FIELDS
        }


def _from_arrays(arrays: dict[str, Any]) -> tuple[Fingerprint, ...]:
    # The empty index makes a flag of an array without axes, and leaves any other as it is.
    return tuple(
        Fingerprint(**{name: arrays[f"{name}_{i}"][()] for name in _FIELDS})
        for i in range(len(arrays) // len(_FIELDS))
    )


def as_first_read(run: RunDir, data: Component) -> Component:
    """The settings of a run's file, with the columns that an earlier release chose by itself."""
    names = (run.scaling() or {}).get("columns", [])
    is_table = "path" in data and not all(map(str.isdigit, names))
    if is_table and run.manifest()["format"] == 1 and data.get("columns") is None:
        return data | {"columns": names}
    return data


def _read_again(run: RunDir, data: Component) -> Fingerprint | None:
    """That of a run of format 1, from its file, if the file still gives the run's digest."""
    config, units = run.config(), run.scaling() or {}
    stored = as_first_read(run, config["data"])
    if "path" in stored:  # Its split took no notice of equal rows.
        stored = stored | {"equal_rows": "chance"}
    supplied = {"masked": config["masked"], "labelled": "labels" in units}
    for moved in ({}, {"path": data["path"]} if "path" in data and "path" in stored else {}):
        with suppress(InputError), jax.enable_x64(config["x64"]):
            source = build("data", stored | moved, history=History(scaling=units), **supplied)
            if source.contents == run.manifest()["settings"]["data.contents"]:
                return getattr(source, "fingerprint", None)
    return None


def _may_descend_from(source: Dataset, units: Scaling) -> bool:
    """Whether a file holds the least and the greatest values that a run of format 1 scaled by."""
    points, centre, radius = source.tokens.points, np.array(units["center"]), units["radius"]
    if points.shape[1] != len(centre):
        return False
    ends = [
        np.abs(points - end) < 1e-9 * np.array(radius) for end in (centre - radius, centre + radius)
    ]
    # A constant column has the radius 1, and so no ends.
    return bool((np.any(ends, axis=1).all(0) | (points == centre).all(0)).all())
