"""One run's folder. docs/run-folders.md describes the format."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd
import yaml

from . import files
from .checkpoints import Checkpoints
from .errors import InputError

# Raise it, with a migration, when a release changes what a run folder holds.
FORMAT = 1

_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The same, and ten times as fast.


class RunDir:
    """The manifest is written last, and says `finished` only when the rest is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")

    def manifest(self) -> dict[str, Any]:
        """The manifest, or nothing if the run has not started."""
        path = self.path / "manifest.json"
        try:
            manifest = files.read_json(path)
            version = int(manifest["format"])
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. Restore it, or move the run away.") from error
        if version > FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this uat-jax reads up to {FORMAT}. "
                "Upgrade uat-jax."
            )
        return manifest

    @property
    def finished(self) -> bool:
        return self.manifest().get("status") == "finished"

    def holds(self, evaluations: Iterable[str], validation: str | None) -> bool:
        """Whether the run is finished, and has these results."""
        validated = validation is None or self._validation(validation).exists()
        return validated and self.finished and all(map(self.has_evaluation, evaluations))

    @property
    def in_use(self) -> bool:
        """Whether a live process holds the run."""
        try:
            if (self.path / ".lock").exists():
                with filelock.FileLock(self.path / ".lock", blocking=False):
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
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            print(f"waiting for another process, which holds {self.path}", flush=True)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def start(
        self,
        config: dict[str, Any],
        manifest: dict[str, Any],
        sources: dict[str, bytes],
        scaling: dict[str, Any] | None,
    ) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        files.write(self.path / "config.yaml", text)
        for name, source in sources.items():
            files.write(self.path / "source" / name, source)
        if scaling is not None:
            files.write_json(self.path / "scaling.json", scaling)
        manifest = {"format": FORMAT, "status": "running"} | manifest
        files.write_json(self.path / "manifest.json", manifest)

    def finish(self, params: Any, curve: np.ndarray, seconds: float) -> None:
        self.checkpoints.save_model(params)
        files.write(self.path / "curve.csv", curve_table(curve).to_csv(index=False))
        self._set(status="finished", seconds=round(seconds, 1))
        self.checkpoints.drop_progress()

    def fail(self, reason: str) -> None:
        with suppress(OSError):  # The disk may be full, and the reason matters more.
            if not self.finished:
                self._set(status="failed", error=reason)

    def config(self) -> dict[str, Any]:
        return yaml.load((self.path / "config.yaml").read_bytes(), _YAML)

    def curve(self) -> pd.DataFrame:
        return pd.read_csv(self.path / "curve.csv")

    def save_evaluation(self, name: str, evaluation: dict[str, Any]) -> None:
        files.write_json(self.path / "evaluations" / f"{name}.json", evaluation)

    def fail_evaluation(self, name: str, reason: str) -> None:
        if not (path := self.path / "evaluations" / f"{name}.failed").exists():
            files.write(path, f"{reason}\n")

    def has_evaluation(self, name: str) -> bool:
        return (self.path / "evaluations" / f"{name}.json").exists()

    def evaluation(self, name: str) -> dict[str, Any]:
        """Its `settings` and `rows`, and a study's `tables`."""
        return _read_result(self.path / "evaluations" / f"{name}.json")

    def evaluations(self) -> dict[str, dict[str, Any]]:
        names = sorted(path.stem for path in (self.path / "evaluations").glob("*.json"))
        return {name: self.evaluation(name) for name in names}

    def save_validation(self, name: str, validation: dict[str, Any]) -> None:
        files.write_json(self._validation(name), validation)

    def validation(self, name: str) -> dict[str, Any]:
        return _read_result(self._validation(name))

    def add_case(self, case: str) -> None:
        """Notes a case that the run serves. config.yaml names only the first."""
        path = self.path / "cases" / f"{hashlib.sha256(case.encode()).hexdigest()[:12]}.json"
        if not path.exists():
            files.write_json(path, case)

    def cases(self) -> list[str]:
        return sorted(map(files.read_json, (self.path / "cases").glob("*.json")))

    def _validation(self, name: str) -> Path:
        return self.path / "validations" / f"{name}.json"

    def _set(self, **fields: Any) -> None:
        files.write_json(self.path / "manifest.json", {"format": FORMAT} | self.manifest() | fields)


def _read_result(path: Path) -> dict[str, Any]:
    try:
        found = files.read_json(path)
        return found | {"settings": dict(found["settings"]), "rows": list(found["rows"])}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete it to evaluate again.") from error


def curve_table(curve: np.ndarray, first: int = 0) -> pd.DataFrame:
    """A training curve from the step `first` on, as it is saved and logged."""
    errors, targets = curve[first:].T
    steps = np.arange(first, len(curve))
    return pd.DataFrame({"step": steps, "rmse": errors, "rel_rmse": errors / targets})
