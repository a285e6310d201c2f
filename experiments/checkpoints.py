"""A run's orbax checkpoints: `model` when it has finished, and `step-N` on the way."""

import shutil
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from .errors import describe, warn

Tree = TypeVar("Tree")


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
        leaves = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(state))}
        self._save(f"step-{len(curve)}", leaves | {"curve": curve})
        self.drop_progress(keep=2)

    def resume(self, like: Tree) -> tuple[Tree, np.ndarray] | None:
        """The latest readable state, in the structure of `like`, and the curve up to it."""
        template, structure = jax.tree.flatten(like)
        for path in self._steps():
            try:
                saved = self._restore(path.name)
                leaves = [jnp.asarray(saved[str(i)]) for i in range(len(template))]
                return jax.tree.unflatten(structure, leaves), saved["curve"]
            except Exception as error:  # orbax has no one type for a damaged file.
                warn(f"cannot read {path}, so training goes back further. {describe(error)}")
        return None

    def drop_progress(self, keep: int = 0) -> None:
        for path in self._steps()[keep:]:
            shutil.rmtree(path)

    def _steps(self) -> list[Path]:
        whole = [path for path in self.folder.glob("step-*") if path.name[5:].isdigit()]
        return sorted(whole, key=lambda path: -int(path.name[5:]))

    def _save(self, name: str, arrays: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp  # slow to import, and a finished sweep never needs it

        with ocp.StandardCheckpointer() as checkpointer:
            # Host arrays record no devices, so they load on any.
            checkpointer.save(self.folder / name, jax.tree.map(np.asarray, arrays), force=True)

    def _restore(self, name: str) -> dict[str, np.ndarray]:
        import orbax.checkpoint as ocp

        with ocp.PyTreeCheckpointer() as checkpointer:
            return checkpointer.restore(self.folder / name)


def _name(path: tuple[Any, ...]) -> str:
    return "-".join(map(str, path))
