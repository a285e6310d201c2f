"""One run's folder. docs/results.md describes the format."""

from collections.abc import Iterator
from contextlib import contextmanager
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
        if not self.finished:
            self._set(status="failed", error=reason)

    def config(self) -> dict[str, Any]:
        return yaml.safe_load((self.path / "config.yaml").read_bytes())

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
        path = self.path / "evaluations" / f"{name}.json"
        try:
            return files.read_json(path)
        except ValueError as error:
            raise InputError(f"{path} is damaged. Delete it to evaluate again.") from error

    def evaluations(self) -> dict[str, dict[str, Any]]:
        names = sorted(path.stem for path in (self.path / "evaluations").glob("*.json"))
        return {name: self.evaluation(name) for name in names}

    def _set(self, **fields: Any) -> None:
        files.write_json(self.path / "manifest.json", {"format": FORMAT} | self.manifest() | fields)


def curve_table(curve: np.ndarray, first: int = 0) -> pd.DataFrame:
    """A training curve from the step `first` on, as it is saved and logged."""
    errors, targets = curve[first:].T
    steps = np.arange(first, len(curve))
    return pd.DataFrame({"step": steps, "rmse": errors, "rel_rmse": errors / targets})
