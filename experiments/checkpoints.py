"""A run's orbax checkpoints: `model` when it has finished, and `step-N` on the way."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from .errors import describe, warn


class Checkpoints:
    """orbax renames a checkpoint into place, so one that exists was written whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # orbax takes only absolute paths.

    def save_model(self, params: nnx.State) -> None:
        """Saves the parameters under their paths in the model."""
        self._save("model", {_name(path): p[...] for path, p in nnx.to_flat_state(params)})

    def model(self, shapes: nnx.State) -> nnx.State:
        """The saved parameters, in the structure of `shapes`."""
        saved = self._restore("model")
        flat = nnx.to_flat_state(shapes)
        return nnx.from_flat_state([(k, p.replace(jnp.asarray(saved[_name(k)]))) for k, p in flat])

    def save_progress(self, state: Any, curve: np.ndarray) -> None:
        arrays = [*map(np.asarray, jax.tree.leaves(state)), curve]
        leaves = {str(i): leaf for i, leaf in enumerate(arrays[:-1])}
        name = f"step-{len(curve)}"
        self._save(name, leaves | {"curve": curve, "checksum": _checksum(arrays)})
        # Any later one was found damaged, and must not push out those that can be read.
        self.drop_progress(keep=[p for p in self._steps() if _step(p) <= len(curve)][:2])

    def resume(self, like: Any) -> tuple[list[np.ndarray], np.ndarray] | None:
        """The leaves of the latest readable state, shaped as in `like`, and the curve up to it."""
        shapes = [leaf.shape for leaf in jax.tree.leaves(like)]
        for path in self._steps():
            try:
                saved = self._restore(path.name)
                leaves = [np.asarray(saved[str(i)]) for i in range(len(shapes))]
                found = _checksum([*leaves, saved["curve"]])
                # The first release wrote no checksum.
                intact = np.array_equal(saved.get("checksum", found), found)
                if not intact or [leaf.shape for leaf in leaves] != shapes:
                    raise ValueError("its arrays are not those that were saved")
                return leaves, saved["curve"]
            except Exception as error:  # orbax has no one type for a damaged file.
                warn(f"cannot read {path}, so training goes back further. {describe(error)}")
        return None

    def last_step(self) -> int:
        return max(map(_step, self._steps()), default=0)

    def drop_progress(self, keep: Sequence[Path] = ()) -> None:
        for path in set(self._steps()) - set(keep):
            shutil.rmtree(path, ignore_errors=True)

    def _steps(self) -> list[Path]:
        whole = [path for path in self.folder.glob("step-*") if path.name[5:].isdigit()]
        return sorted(whole, key=_step, reverse=True)

    def _save(self, name: str, arrays: dict[str, Any]) -> None:
        self._drop_drafts()
        try:
            with _checkpointer() as checkpointer:
                # Host arrays record no devices, so they load on any.
                checkpointer.save(self.folder / name, jax.tree.map(np.asarray, arrays), force=True)
        finally:
            self._drop_drafts()

    def _drop_drafts(self) -> None:
        """What a killed process or a full disk left half written."""
        for draft in self.folder.glob("*.orbax-checkpoint-tmp*"):
            shutil.rmtree(draft, ignore_errors=True)

    def _restore(self, name: str) -> dict[str, np.ndarray]:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(self.folder / name)


def _checkpointer() -> Any:
    """One that waits for no other process."""
    import orbax.checkpoint as ocp  # slow to import, and a finished sweep never needs it

    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """orbax notices a missing file, but not every changed byte."""
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
    return np.frombuffer(digest, np.uint8)


def _step(path: Path) -> int:
    return int(path.name.removeprefix("step-"))


def _name(path: tuple[Any, ...]) -> str:
    return "-".join(map(str, path))
