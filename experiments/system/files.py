"""Writing files so that a reader, or a crash, never meets half of one."""

import json
import os
import tempfile
import uuid
from pathlib import Path
from typing import Any

from ..errors import DamagedFile, InputError


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, remedy: str = "Restore it, or delete it.") -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(path, remedy) from error


def require_writable(folder: Path) -> None:
    """Tries the folder, or the nearest one above it that exists, and leaves nothing behind."""
    try:
        existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set output_dir to another folder."
        ) from error
