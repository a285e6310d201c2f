"""A run's checkpoints: `model.npz` when it has finished, and `step-N.npz` on the way.

Each is one file of NumPy arrays, so it needs no more of a file system than any other file does, and
loads on any devices. JAX is imported late, since `status` reads only the checkpoints' names.
"""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import migrations
from ..errors import DamagedFile, RunError, describe, warn
from ..system import files

if TYPE_CHECKING:
    from flax import nnx

Arrays = Mapping[str, np.ndarray]


class Checkpoints:
    """A checkpoint is renamed into place, so one that exists was written whole."""

    def __init__(self, folder: Path, run_name: str = "the run") -> None:
        self.folder, self.run_name = folder.resolve(), run_name

    def save_model(self, params: "nnx.State") -> str:
        """Saves the parameters under their paths in the model, and returns their checksum."""
        from flax import nnx

        arrays = {_name(path): np.asarray(p[...]) for path, p in nnx.to_flat_state(params)}
        if arrays:  # An estimator has no weights.
            self._save("model", arrays)
        checksum = _checksum(arrays)
        try:
            self.model(params, checksum)
        except DamagedFile as error:
            raise RunError(
                f"the model was saved to {self.folder}, but cannot be read back. Check the disk, "
                "or set another output_dir."
            ) from error
        return checksum

    def model(self, shapes: "nnx.State", checksum: str | None = None) -> "nnx.State":
        """The saved parameters, in the structure of `shapes`."""
        import jax.numpy as jnp
        from flax import nnx

        flat = nnx.to_flat_state(shapes)
        if not flat:
            return shapes
        remedy = "Restore it, or move its run away and repeat the command to train it again."
        try:
            saved = self._restore("model")
        except Exception as error:  # A damaged file has no one type of error.
            raise DamagedFile(self._path("model"), remedy) from error
        if checksum not in (None, _checksum(saved)):
            raise DamagedFile(self._path("model"), remedy)

        def filled(path: tuple[Any, ...], like: Any) -> Any:
            array = jnp.asarray(_saved(saved, _name(path), like))
            return like.replace(array) if isinstance(like, nnx.Variable) else array

        return nnx.from_flat_state([(path, filled(path, like)) for path, like in flat])

    @property
    def has_model(self) -> bool:
        return self._path("model").exists()

    def save_progress(self, state: Any, curve: np.ndarray) -> None:
        """Saves the state after `len(curve)` steps. The last two states are kept."""
        import jax

        arrays = {str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(state))}
        self._save(f"step-{len(curve)}", arrays | {"curve": curve})
        # Training went back past any later steps, so those are damaged.
        kept = [step for step in self._steps() if step <= len(curve)][-2:]
        for step in set(self._steps()) - set(kept):
            _delete(self._path(f"step-{step}"))

    def resume(self, like: Any) -> tuple[list[np.ndarray], np.ndarray] | None:
        """The leaves of the latest readable state, shaped as in `like`, and the curve up to it."""
        import jax

        expected = jax.tree.leaves(like)
        for step in reversed(self._steps()):
            name = f"step-{step}"
            try:
                saved = self._restore(name)
                leaves = [_saved(saved, str(i), leaf) for i, leaf in enumerate(expected)]
                if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in expected]:
                    raise ValueError("its arrays do not fit this run")
                return leaves, saved["curve"]
            except Exception as error:  # A damaged file has no one type of error.
                path = self._path(name)
                warn(f"cannot read {path}, so training goes back further. {describe(error)}")
        return None

    def latest(self) -> Arrays:
        """The arrays of the last state, for a migration to read."""
        name = f"step-{self.last_step()}"
        try:
            return self._restore(name)
        except Exception as error:  # A damaged file has no one type of error.
            raise DamagedFile(self._path(name), "Delete it to use the one before.") from error

    def adopt(self, other: "Checkpoints") -> None:
        """Takes a copy of another run's last state, if that is further on."""
        if (step := other.last_step()) > self.last_step():
            self._save(f"step-{step}", other.latest())

    def last_step(self) -> int:
        return max(self._steps(), default=0)

    def drop_progress(self) -> None:
        """Also what a killed process left half written."""
        for path in [*self.folder.glob("step-*"), *self.folder.glob(".*.tmp")]:
            _delete(path)

    def _steps(self) -> list[int]:
        names = (path.name.removesuffix(".npz") for path in self.folder.glob("step-*"))
        numbers = (name.removeprefix("step-") for name in names)
        return sorted({int(number) for number in numbers if number.isdigit()})

    def _path(self, name: str) -> Path:
        """The checkpoint's file, or its folder if it is of format 1."""
        file, folder = self.folder / f"{name}.npz", self.folder / name
        return folder if folder.is_dir() and not file.exists() else file

    def _save(self, name: str, arrays: Arrays) -> None:
        files.write_arrays(self.folder / f"{name}.npz", arrays)

    def _restore(self, name: str) -> Arrays:
        if (path := self._path(name)).is_dir():
            return migrations.read_orbax_checkpoint(path)
        return files.read_arrays(path)


def _saved(arrays: Arrays, name: str, like: Any) -> np.ndarray:
    if 0 in like.shape:  # Format 1 holds no empty arrays.
        return np.zeros(like.shape, like.dtype)
    array = np.asarray(arrays[name])
    # NumPy stores a type that is not its own, such as bfloat16, as plain bytes.
    return array.view(like.dtype) if array.dtype.kind == "V" else array


def _checksum(arrays: Arrays) -> str:
    content = b"".join(np.asarray(arrays[name]).tobytes() for name in sorted(arrays))
    return hashlib.sha256(content).hexdigest()


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _name(path: tuple[Any, ...]) -> str:
    return "-".join(map(str, path))
