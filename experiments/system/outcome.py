"""How a command ends: its exit status, and its error for the user and for a parent process."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from ..errors import DamagedFile, InputError, RunError, describe
from . import dependencies, files

_EXPECTED = InputError, RunError, OSError


def failure_status(error: Exception, error_file: Path | None = None) -> int:
    """Tells the user, and returns 2 for bad input or else 1. A bug is raised again."""
    broken = dependencies.diagnosis(error)
    if error_file:
        write_error(error_file, message(error))
    if not (broken or isinstance(error, _EXPECTED)) or os.environ.get("HYDRA_FULL_ERROR") == "1":
        raise error
    print(f"error: {message(error)}", file=sys.stderr, flush=True)
    return 2 if isinstance(error, InputError) and not broken else 1


def message(error: Exception) -> str:
    return dependencies.diagnosis(error) or (
        str(error) if isinstance(error, _EXPECTED) else describe(error)
    )


def write_error(path: Path, message: str) -> None:
    with suppress(OSError):  # The disk may be full. The message is printed too.
        files.write_json(path, {"error": message})


def read_error(path: Path) -> str | None:
    try:
        return files.read_json(path)["error"]
    except (FileNotFoundError, DamagedFile):
        return None
