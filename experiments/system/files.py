"""Writing files so that a reader, or a crash, never meets half of one."""

import errno
import io
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from ..errors import DamagedFile, InputError, RunError, warn

if TYPE_CHECKING:
    import numpy as np

_REMEDIES = {
    errno.EFBIG: "Raise the limit that `ulimit -f` shows, or set output_dir to another folder.",
    errno.ENOSPC: "Free some space, or set output_dir to another folder.",
    errno.EDQUOT: "Free some of your quota, or set output_dir to another folder.",
}


class WriteError(RunError, OSError):
    """A file cannot be written. The message names the cause and the remedy."""


def write(path: Path, content: str | bytes) -> None:
    """It renames one file and takes no lock, which is all that a mounted bucket allows."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise WriteError(_cannot_write(path, error)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _cannot_write(path: Path, error: OSError) -> str:
    remedy = _REMEDIES.get(error.errno or 0, "Set output_dir to another folder.")
    return f"Cannot write to {path}: {error.strerror}. {remedy}"


def write_json(path: Path, content: Any) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, remedy: str = "Restore it, or delete it.") -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(path, remedy) from error


def write_arrays(path: Path, arrays: Mapping[str, "np.ndarray"]) -> None:
    import numpy as np  # A command that only checks its settings should not wait for it.

    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    write(path, content.getvalue())


def read_arrays(path: Path, remedy: str = "Restore it.") -> dict[str, "np.ndarray"]:
    """The archive holds a checksum of each array, which reading it checks."""
    import numpy as np

    content = io.BytesIO(path.read_bytes())
    try:
        return dict(np.load(content, allow_pickle=False))
    except Exception as error:  # A damaged archive has no one type of error.
        raise DamagedFile(path, remedy) from error


@contextmanager
def locked(path: Path, blocking: bool = True) -> Iterator[None]:
    """Holds the system's lock on a file, or raises `filelock.Timeout` if it may not wait for it."""
    # A lock that is only a file would outlive a process that is killed, and block every later one.
    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=blocking)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        _warn_of_no_locks()
    try:
        yield
    finally:
        lock.release()


@cache
def _warn_of_no_locks() -> None:
    warn(
        "the output folder's filesystem has no flock, so nothing keeps two commands out of one "
        "run. Run one at a time, or mount it with flock."
    )


def require_local(folder: str) -> None:
    if re.match(r"[A-Za-z][\w+.-]*://", folder):
        raise InputError(
            f"output_dir={folder} is a URL. Name a local folder and copy it afterwards, or mount "
            "the bucket and name its mount point."
        )


def require_writable(folder: Path, size: int = 1) -> None:
    """Tries a file of `size` bytes in the folder, or in the nearest one above it that exists."""
    existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
    trial = existing / f".trial-{uuid.uuid4().hex[:8]}"
    try:
        write(trial, bytes(size))
    except WriteError as error:
        raise InputError(str(error).replace(str(trial), str(folder))) from error
    trial.unlink()


def cache_folder() -> Path:
    """For what only saves time, and may be deleted."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "uat-jax"
