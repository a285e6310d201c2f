"""One run's folder. docs/run-folders.md describes the format."""

import hashlib
import math
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import filelock
import numpy as np
import pandas as pd
import yaml
from pydantic import BaseModel, ValidationError, model_validator

from .. import migrations
from ..errors import DamagedFile, InputError, warn
from ..settings import words
from ..settings.identity import Probe
from ..system import files
from .checkpoints import Checkpoints

# Raise it, with a migration, when a release changes what a run folder holds.
FORMAT = 2

_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The same, and ten times as fast.

_RESTORE = "Restore it, or move its run away and repeat the command to train it again."
_EVALUATE = "Repeat its command, which evaluates the model again."
_NAMING_SETTINGS = ("seed", "target.name", "model.name", "data.name")


class RunDir:
    """The manifest is written last, and says `finished` only when the rest is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints", path.name)
        self.refinement_checkpoints = Checkpoints(path / "checkpoints" / "refinement", path.name)

    def manifest(self) -> dict[str, Any]:
        """The manifest, or nothing if the run has not started."""
        path = self.path / "manifest.json"
        try:
            manifest = files.read_json(path, _RESTORE)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
            raise DamagedFile(path, _RESTORE)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {manifest['format']}, and this uat-jax reads up to "
                f"{FORMAT}. Upgrade uat-jax."
            )
        return _checked(manifest, Manifest, path, _RESTORE)

    @property
    def finished(self) -> bool:
        return self.manifest().get("status") == "finished"

    def holds(self, evaluations: Iterable[str], validation: str | None) -> bool:
        """Whether the run is finished, and has these results."""
        validated = validation is None or _is_readable(self._validation(validation))
        return validated and self.finished and all(map(self.has_evaluation, evaluations))

    @property
    def in_use(self) -> bool:
        """Whether a live process holds the run."""
        try:
            if (self.path / ".lock").exists():
                with files.locked(self.path / ".lock", blocking=False):
                    pass
        except filelock.Timeout:
            return True
        except OSError:  # Someone else's folder, which this user can only read.
            return False
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the run for this process. The system frees the lock of one that dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(files.locked(self.path / ".lock", blocking=False))
            except filelock.Timeout:
                print(f"waiting for another process, which holds {self.path}", flush=True)
                held.enter_context(files.locked(self.path / ".lock"))
            yield

    def start(
        self,
        config: dict[str, Any],
        manifest: dict[str, Any],
        sources: dict[str, bytes],
        scaling: dict[str, Any] | None,
        trained_rows: dict[str, np.ndarray],
    ) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        files.write(self.path / "config.yaml", text)
        for name, source in sources.items():
            files.write(self.path / "source" / name, source)
        if scaling is not None:
            files.write_json(self.path / "scaling.json", scaling)
        if trained_rows:
            files.write_arrays(self.path / "trained_rows.npz", trained_rows)
        earlier_seconds = self.manifest().get("seconds", 0)
        manifest = {"format": FORMAT, "status": "running", "seconds": earlier_seconds} | manifest
        files.write_json(self.path / "manifest.json", manifest)

    def add_seconds(self, seconds: float) -> None:
        """Adds to the time that all attempts at training have taken."""
        with suppress(OSError):  # The disk may be full, and training can go on.
            self._set(seconds=round(self.manifest().get("seconds", 0) + seconds, 2))

    def finish(
        self,
        params: Any,
        curve: np.ndarray,
        refinement: pd.DataFrame | None = None,
        borrowed_seconds: float = 0,
    ) -> None:
        """`borrowed_seconds` are those of the other runs that a refinement started from."""
        checksum = self.checkpoints.save_model(params)
        if refinement is not None:
            files.write(self.path / "refinement.csv", refinement.to_csv(index=False))
            self._set(validations=len(refinement), borrowed_seconds=round(borrowed_seconds, 2))
        files.write(self.path / "curve.csv", curve_table(curve).to_csv(index=False))
        self._set(status="finished", checksum=checksum)
        self.checkpoints.drop_progress()
        shutil.rmtree(self.refinement_checkpoints.folder, ignore_errors=True)

    @property
    def cost(self) -> float:
        """The seconds of training, with those of the runs that it started from."""
        manifest = self.manifest()
        return manifest.get("seconds", 0) + manifest.get("borrowed_seconds", 0)

    def model(self, shapes: Any) -> Any:
        """The trained parameters, in the structure of `shapes`."""
        return self.checkpoints.model(shapes, self.manifest().get("checksum"))

    def fail(self, reason: str) -> None:
        with suppress(OSError):  # The disk may be full, and the reason matters more.
            if not self.finished:
                self._set(status="failed", error=reason)

    def config(self) -> dict[str, Any]:
        path = self.path / "config.yaml"
        try:
            config = yaml.load(path.read_bytes(), _YAML)
        except (FileNotFoundError, yaml.YAMLError) as error:
            raise DamagedFile(path, _RESTORE) from error
        # `cluster` is near the end, so a file that was cut short lacks it.
        if not isinstance(config, dict) or "cluster" not in config:
            raise DamagedFile(path, _RESTORE)
        return config

    def scaling(self) -> dict[str, Any] | None:
        """The map from a file's units to the model's, or None if the data came from no file."""
        if "data.contents" not in self.manifest()["settings"]:
            return None
        try:
            return files.read_json(self.path / "scaling.json", _RESTORE)
        except FileNotFoundError as error:
            raise DamagedFile(self.path / "scaling.json", _RESTORE) from error

    def trained_rows(self) -> dict[str, np.ndarray] | None:
        """The hashes of the files that its weights have seen, if it records any."""
        path = self.path / "trained_rows.npz"
        return files.read_arrays(path, _RESTORE) if path.exists() else None

    def curve(self) -> pd.DataFrame:
        path, types = self.path / "curve.csv", {"step": int, "rmse": float, "rel_rmse": float}
        try:
            curve = pd.read_csv(path, usecols=list(types), dtype=types)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedFile(path, _RESTORE) from error
        manifest = self.manifest()
        if len(curve) != (manifest["settings"]["train.steps"] if manifest["parameters"] else 0):
            raise DamagedFile(path, _RESTORE)
        return curve

    def refinement(self) -> pd.DataFrame:
        """The log of a refined run: a row for each validation."""
        path = self.path / "refinement.csv"
        types = {"step": int, "leg": int, "start": str, "pace": str, "validation": float}
        try:
            log = pd.read_csv(path, usecols=list(types), dtype=types)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedFile(path, _RESTORE) from error
        if len(log) != self.manifest().get("validations") or log.isna().any(axis=None):
            raise DamagedFile(path, _RESTORE)
        return log

    def save_evaluation(self, name: str, evaluation: dict[str, Any]) -> None:
        files.write_json(self.path / "evaluations" / f"{name}.json", evaluation)

    def fail_evaluation(self, name: str, reason: str) -> None:
        if not (path := self.path / "evaluations" / f"{name}.failed").exists():
            files.write(path, f"{reason}\n")

    def has_evaluation(self, name: str) -> bool:
        """A damaged one is as good as none: the model can be evaluated again."""
        return _is_readable(self.path / "evaluations" / f"{name}.json")

    def damaged(self, evaluations: Iterable[str]) -> list[Path]:
        """The files of these evaluations that are there, but cannot be read."""
        paths = (self.path / "evaluations" / f"{name}.json" for name in evaluations)
        return [path for path in paths if path.exists() and not _is_readable(path)]

    def evaluation(self, name: str) -> dict[str, Any]:
        """Its `settings` and `rows`, and a study's `tables`."""
        return _read_result(self.path / "evaluations" / f"{name}.json")

    def evaluations(self, names: Collection[str] | None = None) -> dict[str, dict[str, Any]]:
        """All of them, or those named, by name. A damaged one is left out with a warning."""
        evaluations = {}
        for path in sorted((self.path / "evaluations").glob("*.json")):
            if names is not None and path.stem not in names:
                continue
            try:
                evaluations[path.stem] = _read_result(path)
            except DamagedFile as error:
                warn(f"the tables leave an evaluation out. {error}")
        return evaluations

    def save_validation(self, name: str, validation: dict[str, Any]) -> None:
        files.write_json(self._validation(name), validation)

    def validation(self, name: str) -> dict[str, Any]:
        return _read_result(self._validation(name))

    def note_request(
        self, cases: Iterable[str | None], probes: dict[str, Probe], why_not_refined: str
    ) -> None:
        """Keeps what a command knows of the run beyond its settings, also if that is finished.

        config.yaml names only the first case. A later command that asks for the unrefined run on
        purpose has no reason for it.
        """
        for case in filter(None, cases):
            self._add(f"cases/{hashlib.sha256(case.encode()).hexdigest()[:12]}.json", case)
        if probes:
            self._add("functions.json", probes)
        if why_not_refined:
            self._add("not_refined.json", why_not_refined)
        else:
            (self.path / "not_refined.json").unlink(missing_ok=True)

    def cases(self) -> list[str]:
        paths = (self.path / "cases").glob("*.json")
        return sorted(files.read_json(path, "Repeat its command.") for path in paths)

    def probes(self) -> dict[str, Probe]:
        """The values of the user's functions on fixed inputs, by group."""
        return self._fact("functions.json") or {}

    def why_not_refined(self) -> str:
        """Why the run's last command left its default refinement out, if it did."""
        return self._fact("not_refined.json") or ""

    def note(self) -> str:
        """What the run's settings do not say of its results. It must be finished."""
        if self.why_not_refined():
            return words.NOT_REFINED
        depth = self.manifest()["settings"].get("refine.grow_from")
        return f"{words.COPY} {depth}" if self.is_copy() else ""

    def is_copy(self) -> bool:
        """Whether the finished model was grown from a shallower one, and is still the same map."""
        settings = self.manifest()["settings"]
        if (settings.get("refine.grow_from") or math.inf) < settings.get("model.depth", 0):
            with suppress(DamagedFile):  # The table of convergence names the file.
                best = (log := self.refinement()).loc[log.validation.idxmin()]
                # Release 0.2.0 called the pace before a grown model's first step `still`.
                return best.start == "grown" and best.pace in ("none", "still")
        return False

    def _add(self, name: str, content: Any) -> None:
        try:
            files.read_json(self.path / name)
        except (FileNotFoundError, DamagedFile):
            files.write_json(self.path / name, content)

    def _fact(self, name: str) -> Any:
        with suppress(FileNotFoundError, NotADirectoryError):
            return files.read_json(self.path / name, "Delete it, and repeat its command.")
        return None

    def _validation(self, name: str) -> Path:
        return self.path / "validations" / f"{name}.json"

    def _set(self, **fields: Any) -> None:
        files.write_json(self.path / "manifest.json", {"format": FORMAT} | self.manifest() | fields)


def _checked(content: Any, record: type[BaseModel], path: Path, remedy: str) -> dict[str, Any]:
    try:
        record.model_validate(content)
    except ValidationError as error:
        raise DamagedFile(path, remedy) from error
    return content


def _read_result(path: Path) -> dict[str, Any]:
    evaluation = _checked(files.read_json(path, _EVALUATE), Evaluation, path, _EVALUATE)
    return migrations.with_todays_names(evaluation)


def _is_readable(result: Path) -> bool:
    try:
        _read_result(result)
    except (FileNotFoundError, NotADirectoryError, DamagedFile):
        return False
    return True


def curve_table(curve: np.ndarray, first: int = 0) -> pd.DataFrame:
    """A training curve from the step `first` on, as it is saved and logged."""
    errors, targets = curve[first:].T
    steps = np.arange(first, len(curve))
    return pd.DataFrame({"step": steps, "rmse": errors, "rel_rmse": errors / targets})


class Manifest(BaseModel):
    status: Literal["running", "finished", "failed"]
    settings: dict[str, Any]
    d: int
    d_out: int
    parameters: int
    typical_size: int
    seconds: float = 0

    @model_validator(mode="after")
    def _names_the_run(self) -> Self:
        if not all(key in self.settings for key in _NAMING_SETTINGS):
            raise ValueError("the settings are incomplete")
        return self


class _Row(BaseModel):
    n: Any
    metric: Any
    value: float | None
    contexts: Any
    method: Any


class Evaluation(BaseModel):
    settings: dict[str, Any]
    rows: list[_Row]
    tables: dict[str, Any] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if "eval.seed" not in self.settings:
            raise ValueError("the settings are incomplete")
        if not self.rows and "study.name" not in self.settings:  # A study may make only tables.
            raise ValueError("there are no rows")
        return self
