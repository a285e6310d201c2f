"""Tells a file's format from its content, and reads it."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from ..errors import InputError, describe
from . import stored
from .arrays import read_arrays
from .columns import to_tokens
from .encoding import text_blocks
from .layout import Table, TableOptions, parse_text, to_grid
from .tokens import Tokens

MAX_BYTES, MAX_ROWS, MAX_CELLS = 2**31, 50_000_000, 2**28
_DAMAGE = (ValueError, KeyError, SyntaxError, EOFError, OSError, BadZipFile, zlib.error)
_FOREIGN = {
    "a MATLAB .mat file": rb"MATLAB \d\.\d MAT-file|[\0\n]\0{3}(...\0){2}[\0\x01]\0{3}.\0{3}\w+\0",
    "a pickle, which can run code and is never loaded": rb"\x80[\x02-\x05]|\([dl]p\d+\n|c[\w.]+\n_",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02\x05]",
    "an R .rds or .RData file": rb"RD[XAB]\d\n|X\n\0\0\0",
    "a Stata, SPSS or SQLite file": rb"<stata_dta>|\$FL[23]@|SQLite format 3\0",
    "an .xls or encrypted workbook": rb"\xd0\xcf\x11\xe0",
    "a zip, bzip2, xz, zstd or tar archive": rb"PK\x03|BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd|.{257}ustar\W",
}


def read_contexts(path: Path, options: TableOptions, timed: bool) -> Tokens:
    """The tokens in a file. Its times are read only if `timed`."""
    try:
        _limit(size := path.stat().st_size, MAX_BYTES, "bytes")
        with path.open("rb") as file:
            content = load(file.read(size), MAX_BYTES)
        if isinstance(content, dict):
            return read_arrays(content, options.columns, timed)
        if isinstance(content, bytes):
            content = text_blocks(content, options.encoding, options.names)
        return to_tokens(_table(content, options), options, timed)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check data.path.") from error


def _table(content: Any, options: TableOptions) -> Table:
    if isinstance(content, pa.Table):
        return stored.from_arrow(content, options)
    if isinstance(content, list):
        return stored.from_sheets(dict(content), options)
    if not (start := next(content, "")).strip():
        raise InputError("it is empty. A table needs a header and one row per token.")
    if re.match(r'\s*(\[\s*)?\{\s*"', start):
        return stored.from_json_lines(chain([start], content))
    return parse_text(start, content, options)


def load(raw: bytes, max_bytes: int) -> Any:
    """A dict of arrays, an Arrow table, a list of (sheet, grid), or else the bytes of a text."""
    try:
        if raw.startswith(b"\x1f\x8b"):
            _limit(gzip.open(io.BytesIO(raw)).seek(max_bytes + 1), max_bytes, "bytes unpacked")
            raw = gzip.decompress(raw)
        _limit(len(raw), max_bytes, "bytes")
        members = ZipFile(io.BytesIO(raw)).filelist if raw.startswith(b"PK\x03\x04") else []
        _limit(sum(member.file_size for member in members), max_bytes, "bytes unpacked")
        if any(member.filename == "xl/workbook.xml" for member in members):
            return list(_sheets(raw))
        if raw.startswith(b"\x93NUMPY") or any(m.filename.endswith(".npy") for m in members):
            loaded = np.load(io.BytesIO(raw), allow_pickle=False)
            arrays = dict(loaded) if members else {"points": loaded}
            _limit(sum(map(np.size, arrays.values())), MAX_CELLS, "numbers")
            return arrays
        if raw.startswith((b"PAR1", b"ARROW1")):
            form = ds.ParquetFileFormat() if raw.startswith(b"PAR1") else ds.IpcFileFormat()
            fragment = form.make_fragment(pa.py_buffer(raw))
            _limit(fragment.count_rows(), MAX_ROWS, "rows")
            _limit(fragment.count_rows() * len(fragment.physical_schema), MAX_CELLS, "cells")
            return fragment.to_table()
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"it claims more than memory holds, or is damaged. {error}") from error
    except _DAMAGE as error:
        raise InputError(f"it is damaged; save it again. {describe(error)}") from error
    for name, signature in _FOREIGN.items():
        if re.match(signature, raw, re.DOTALL):
            raise InputError(f"it is {name}. Save the data as CSV or .npy.")
    _limit(max(raw.count(b"\n"), raw.count(b"\r")), MAX_ROWS, "rows")
    return raw


def _sheets(raw: bytes) -> Iterator[tuple[str, pd.DataFrame]]:
    from openpyxl import load_workbook

    for sheet in load_workbook(io.BytesIO(raw), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Some programs state them wrongly.
        rows = {number: row for number, row in enumerate(sheet.values, 1) if row} or {1: ("",)}
        _limit(len(rows) * max(map(len, rows.values())), MAX_CELLS, "cells")
        cells = pd.DataFrame(rows.values(), dtype=object).fillna("").map(str)
        yield sheet.title, to_grid(cells.to_numpy(object), np.array(list(rows)))


def _limit(count: int, most: int, unit: str) -> None:
    if count > most:
        raise InputError(f"it is over the limit of {most:,} {unit}. Save a part of it.")
