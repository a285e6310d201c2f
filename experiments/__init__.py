"""Trains, evaluates and plots. Everything with a side effect lives here, and not in `uat_jax`.

Imports within this package are relative, since it is also installed as `uat_jax_experiments`.
"""

import sys
from os import PathLike
from typing import TYPE_CHECKING

from .moved import MovedModules

if TYPE_CHECKING:
    from .commands.loading import Run

__all__ = ["load"]

sys.meta_path.append(MovedModules())


def load(run_dir: str | PathLike[str]) -> "Run":
    """The `.model`, `.target` and `.config` of the finished run in `<output_dir>/runs/<run>`."""
    from .commands.loading import (
        open_run,  # JAX is slow to import, and a misspelt key should not wait.
    )

    return open_run(run_dir)
