"""Tells a file's format from its content, and reads it."""

import zipfile
from pathlib import Path

from ..errors import InputError, describe
from .arrays import read_arrays
from .columns import to_tokens
from .layout import Table, TableOptions, parse_text
from .tokens import Tokens


def read_contexts(path: Path, options: TableOptions, timed: bool) -> Tokens:
    """The tokens in a file. Its times are read only if `timed`."""
    try:
        with path.open("rb") as file:
            magic = file.read(6)
        if magic == b"\x93NUMPY" or (magic.startswith(b"PK\x03\x04") and _holds_arrays(path)):
            return read_arrays(path, options.columns, timed)
        if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            raise InputError("it is a workbook or an archive. Save or unpack it as CSV.")
        parquet = magic.startswith(b"PAR1")
        table = _read_parquet(path) if parquet else parse_text(path.read_bytes(), options)
        return to_tokens(table, options, timed)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check data.path.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged; save it again. {describe(error)}") from error


def _holds_arrays(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    stored = pyarrow.parquet.read_table(path)
    names = ["" if name.startswith("__index_level") else name for name in stored.column_names]
    cells = [["" if v is None else str(v).strip() for v in c.to_pylist()] for c in stored.columns]
    return Table(names, cells, list(range(1, stored.num_rows + 1)), delimiter=",", notes=[])
