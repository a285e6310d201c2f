"""How a command ends: its exit status, and its error for the user and for a parent process."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..errors import DamagedFile, InputError, RunError, describe
from . import dependencies, files

# The variable in which a parent names the file for its child's error.
ERROR_FILE = "UAT_JAX_ERROR_FILE"


def exit_status(command: Callable[[], int], error_file: Path | None = None) -> int:
    """The command's own status, 1 if something failed, or 2 for bad input. A bug is raised."""
    try:
        return command()
    except Exception as error:
        broken = dependencies.diagnosis(error)
        is_bug = not broken and not isinstance(error, InputError | RunError | OSError)
        message = describe(error) if is_bug else broken or str(error)
        if error_file:
            write_error(error_file, message)
        if is_bug or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"error: {message}", file=sys.stderr, flush=True)
        return 2 if isinstance(error, InputError) and not broken else 1


def write_error(path: Path, message: str) -> None:
    with suppress(OSError):  # The disk may be full. The message is printed too.
        files.write_json(path, {"error": message})


def read_error(path: Path) -> str | None:
    try:
        return files.read_json(path)["error"]
    except (FileNotFoundError, DamagedFile):
        return None
