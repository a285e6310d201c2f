"""The runs that a run starts from: their weights, and the rows that they have seen."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from uat_jax.refinement.stepper import Stepper

from ..data import Source
from ..data.dataset import Dataset, History
from ..data.scaling import Scaling
from ..data.splitting import Fingerprint
from ..errors import InputError, warn
from ..migrations import OFF, best_of_first_refinement, is_first_refinement
from ..settings import identity
from ..settings.components import Component, build
from ..settings.schema import Settings, as_text
from ..store.rundir import RunDir
from .learner import Learner
from .loop import trained_params
from .problem import Problem

# These may differ, since they change neither the weights' shapes nor what they mean.
_FREE = ("model.name", "model.method", "model.source", "model.function", "model._revision_")
_FIELDS = [field.name for field in fields(Fingerprint)]


class Origin(NamedTuple):
    """A finished run, or a refinement that an earlier release left unfinished.

    Attributes:
        name: The name that its settings give it, whatever its folder is called now.
        steps: Those of its training and of its own origins'. The new run's batches follow them.
    """

    run: RunDir
    name: str
    steps: int

    def record(self) -> dict[str, Any]:
        """What the new run's manifest says of it."""
        checksum = self.run.manifest().get("checksum")
        where = {"run": self.name, "path": str(self.run.path)}
        return where | {"checksum": checksum, "steps": self.steps}

    def params(self, learner: Learner) -> Any:
        """Its weights, in the new run's float type."""
        if not self.run.finished:
            size = sum(leaf.size for leaf in jax.tree.leaves(learner.shapes))
            best = best_of_first_refinement(self.run.refinement_checkpoints.latest(), size)
            return Stepper(learner.model, learner.shapes).params(best)
        saved = trained_params(self.run, learner.shapes)
        return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), saved, learner.shapes)

    def check(self, settings: Settings, problem: Problem) -> None:
        """Refuses a new run, given by its settings, whose model cannot take these weights."""
        manifest = self.run.manifest()
        old = OFF | manifest["settings"]
        keys = [k for k in {**old, **settings} if k.startswith("model.") and k not in _FREE]
        differing = [key for key in [*keys, "append_time"] if old.get(key) != settings.get(key)]
        if differing:
            remedy = [f"{k}={as_text(old[k])}" if k in old else f"no {k}" for k in differing]
            if old["model.name"] != settings["model.name"]:
                remedy = [f"model={old['model.name']}"]
            raise InputError(f"train.init: {self.name} is another model. Set {' '.join(remedy)}.")
        if (manifest["d"], manifest["d_out"]) != (problem.d, problem.d_out):
            raise InputError(
                f"train.init: {self.name} maps {manifest['d']} coordinates to {manifest['d_out']}, "
                f"but this run needs {problem.d} to {problem.d_out}. Change the data or the target."
            )
        if _units(self.run.scaling()) != _units(problem.source.scaling):
            warn(
                f"{self.name} was trained on data that was scaled in another way, so its weights "
                "are a rougher start than its errors suggest."
            )


def read_origin(path: Path) -> Origin:
    """That of `train.init` or of `train.keep_unseen`."""
    run = RunDir(path.resolve())
    if not (manifest := run.manifest()):
        raise InputError(
            f"{path} is no run. train.init and train.keep_unseen take one of the folders in "
            "<output_dir>/runs, and train.init also random, construction or compiled."
        )
    # No command can finish a refinement of the first version, so a new run takes it over.
    was_refining = run.refinement_checkpoints.last_step() > 0
    is_stranded = was_refining and is_first_refinement(manifest["settings"])
    if manifest["status"] != "finished" and not is_stranded:
        raise InputError(f"{path} has no trained model. Repeat its command to finish it.")
    steps = manifest["settings"]["train.steps"] + manifest.get("origin", {}).get("steps", 0)
    return Origin(run, identity.run_name(manifest["settings"]), steps)


def _units(scaling: Settings | None) -> dict[str, Any]:
    return {key: value for key, value in (scaling or {}).items() if key != "held_out"}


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
