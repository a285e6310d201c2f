"""When a long loop saves a checkpoint or stops, and how a trained model is read back."""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import warn
from ..store.checkpoints import Checkpoints
from ..store.rundir import RunDir
from ..system import interrupts
from . import processes


class Saver:
    def __init__(self, checkpoints: Checkpoints, seconds: float) -> None:
        self._checkpoints, self._seconds, self._saved_at = checkpoints, seconds, time.monotonic()

    def after_scan(self, state: Any, curve: np.ndarray) -> None:
        """Saves if it is time to, or if a signal has come. A signal then ends the loop."""
        number = processes.stop_signal()
        processes.lead(partial(self._save_if_due, state, curve, bool(number)))
        if number:
            raise interrupts.Interrupted(number)

    def _save_if_due(self, state: Any, curve: np.ndarray, stopping: bool) -> None:
        if stopping or self.is_due:
            self.save(state, curve)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds

    def save(self, state: Any, curve: np.ndarray) -> None:
        try:
            self._checkpoints.save_progress(state, curve)
        except OSError as error:  # There may be space again by the next one.
            warn(f"step {len(curve)} could not be saved. {error}")
        self._saved_at = time.monotonic()


def trained_params(run: RunDir, shapes: Any) -> Any:
    """A finished run's parameters, which one process reads for all."""
    leaves = processes.lead(lambda: jax.device_get(jax.tree.leaves(run.model(shapes))))
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, leaves))
