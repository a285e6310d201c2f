"""How a command ends: its exit status, and its error for the user and for a parent process."""

import os
import sys
import traceback
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import FrameType

from ..errors import DamagedFile, InputError, RunError, describe
from . import files

_EXPECTED = InputError, RunError, OSError
_OURS = ("uat_jax", "experiments", "uat_jax_experiments")


def failure_status(error: Exception, error_file: Path | None = None) -> int:
    """Tells the user, and returns 2 for bad input or else 1. A bug is raised again."""
    broken = diagnosis(error)
    if error_file:
        write_error(error_file, message(error))
    if not (broken or isinstance(error, _EXPECTED)) or os.environ.get("HYDRA_FULL_ERROR") == "1":
        raise error
    print(f"error: {message(error)}", file=sys.stderr, flush=True)
    return 2 if isinstance(error, InputError) and not broken else 1


def message(error: Exception) -> str:
    return diagnosis(error) or (str(error) if isinstance(error, _EXPECTED) else describe(error))


def write_error(path: Path, message: str) -> None:
    with suppress(OSError):  # The disk may be full. The message is printed too.
        files.write_json(path, {"error": message})


def read_error(path: Path) -> str | None:
    try:
        return files.read_json(path)["error"]
    except (FileNotFoundError, DamagedFile):
        return None


def diagnosis(error: BaseException) -> str | None:
    """A message if the error, or one behind it, is that we could not import a package we need."""
    cause: BaseException | None = error
    while cause is not None:
        if package := _failed_import(cause):
            return (
                f"{package}, which uat-jax needs, cannot be imported. {describe(cause)}\n"
                "The installation is broken, and no setting is at fault. Install uat-jax again "
                "in a new environment; with scripts/run, delete .venv. HYDRA_FULL_ERROR=1 shows "
                "the traceback."
            )
        cause = cause.__cause__
    return None


def _failed_import(error: BaseException) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # Python leaves its own frames out of the traceback of an import statement.
    for importer, imported in pairwise(frames):
        is_import = imported.f_code.co_name == "<module>" and imported.f_globals.get("__spec__")
        if is_import and _package(importer) in _OURS and _package(imported) not in _OURS:
            return _package(imported)
    if isinstance(error, ImportError) and frames and _package(frames[-1]) in _OURS:
        package = (error.name or "").partition(".")[0]
        return None if package in _OURS else package
    return None


def _package(frame: FrameType) -> str:
    spec = frame.f_globals.get("__spec__")
    return spec.name.partition(".")[0] if spec else ""
