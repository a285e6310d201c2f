"""The bytes of a mask file as an array: .npy, .npz, JSON, or a table of 0 and 1."""

import csv
import io
import json
import re
import unicodedata
import zipfile
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ..errors import InputError, describe
from .encoding import decode
from .numbers import is_missing, looks_numeric, plain

# As Python, R and spreadsheets in several languages write them.
_WORDS = {"1": True, "0": False}
_WORDS |= dict.fromkeys(("true", "t", "yes", "wahr", "vrai", "verdadero", "vero", "waar"), True)
_WORDS |= dict.fromkeys(("false", "f", "no", "falsch", "faux", "falso", "onwaar"), False)

_REMEDY = "Write 1 where token i reads token j, and 0 where it does not."


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_mask(raw: bytes) -> np.ndarray:
    """The format is told from the content. The caller checks that the array is a mask."""
    if raw.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return _array(raw)
    try:
        text = decode(raw, None, ())
    except InputError as error:
        raise InputError("it is not text or a NumPy array. Save it as CSV or .npy.") from error
    bare = re.sub(r"(?m)^[ \t]*(#|//|```).*", "", text)
    return _lists(bare) if re.match(r"\s*\[\s*\[", bare) else _table(text)


def _lists(text: str) -> Bool[np.ndarray, "*layers rows columns"]:
    """JSON, or the same as Python writes it."""
    text = re.sub(r",(?=\s*\])", " ", text).lower()
    text = re.sub(r'(?<![\w"])(none|nan|-?inf(inity)?)(?![\w"])', r'"\1"', text)
    try:
        cells = np.array(json.loads(text)).astype(str)
    except ValueError as error:
        raise InputError(
            f"it must be JSON lists of equal length, one for each token. {describe(error)}"
        ) from error
    values = {cell: _value(cell) for cell in np.unique(cells).tolist()}
    if bad := [cell for cell, value in values.items() if value is None]:
        place = np.argwhere(cells == bad[0])[0] + 1
        raise InputError(f"row {place[-2]}, entry {place[-1]} is {bad[0][:40]!r}. {_REMEDY}")
    return np.isin(cells, [cell for cell, value in values.items() if value])


def _array(raw: bytes) -> np.ndarray:
    try:
        loaded = np.load(io.BytesIO(raw), allow_pickle=False)
        arrays = {"mask": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"it is damaged; save it again. {describe(error)}") from error
    found = arrays.get("mask", next(iter(arrays.values())) if len(arrays) == 1 else None)
    if not isinstance(found, np.ndarray):
        raise InputError(
            "it is a workbook, or an archive with no array named mask. Save it as CSV, or with "
            "np.save(file, mask)."
        )
    return found


def _table(text: str) -> Bool[np.ndarray, "rows columns"]:
    lines = _without_labels(_lines(text))
    if not lines:
        raise InputError("it holds no row of 0 and 1. Write one row for each token.")
    for number, cells in lines:
        for column, cell in enumerate(cells, 1):
            if _value(cell) is None:
                raise InputError(
                    f"line {number}, entry {column} is {repr(cell[:40]) if cell else 'empty'}. "
                    f"{_REMEDY}"
                )
        if len(cells) != len(lines[0].cells):
            raise InputError(
                f"line {number} has {len(cells)} entries, and line {lines[0].number} has "
                f"{len(lines[0].cells)}. Give every row one for each token."
            )
    return np.array([[_value(cell) for cell in cells] for _, cells in lines])


def _value(cell: str) -> bool | None:
    if (word := cell.casefold()) in _WORDS:
        return _WORDS[word]
    # With a comma, 1,000 may be a thousand.
    numeral = plain(cell, ".") or plain(cell, ",")
    return {0.0: False, 1.0: True}.get(float(numeral)) if numeral else None


def _lines(text: str) -> list[_Line]:
    """The cells, without comments, empty rows and empty columns."""
    text = unicodedata.normalize("NFKC", text).replace("\x1a", "").replace("\u200b", "")
    kept = {
        number: line
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip() and not re.match(r"(?i)\s*(#(?!n/a|\S+[!?])|sep=)", line)
    }
    candidates = [
        [_Line(number, _cells(line, delimiter)) for number, line in kept.items()]
        for delimiter in "\t;|, "
    ]
    # The rows that split into values alone decide: 1,0;0,0 has decimal commas.
    lines = max(
        candidates, key=lambda lines: sum(_value(c) is not None for _, row in lines for c in row)
    )
    lines = [line for line in lines if any(line.cells)]
    if all(len(row) == 1 and re.fullmatch("[01]+", row[0]) for _, row in lines):
        return [_Line(number, list(row[0])) for number, row in lines]
    used = {i for _, row in lines if _has_data(row) for i, cell in enumerate(row) if cell}
    first, last = min(used, default=0), max(used, default=0)
    return [_Line(number, row[first : last + 1]) for number, row in lines]


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().strip("'") for cell in cells]


def _has_data(cells: list[str]) -> bool:
    """Whether it is more than names. A header may name a token t or f."""
    return any(
        looks_numeric(cell) or (len(cell) > 1 and (cell.casefold() in _WORDS or is_missing(cell)))
        for cell in cells
    ) or {cell.casefold() for cell in cells[len(cells) > 1 :]} <= {"t", "f"}


def _without_labels(lines: list[_Line]) -> list[_Line]:
    """Drops titles and footnotes, and the tokens' names or numbers above and beside the mask."""
    filled = [i for i, (_, cells) in enumerate(lines) if _has_data(cells)]
    if not filled:
        return []
    above = lines[filled[0] - 1].cells if filled[0] else []
    lines = lines[filled[0] : filled[-1] + 1]
    top = lines[0].cells
    numbered = _counts(top) and (len(top) > 2 or len(lines) > len(top))
    cornered = _value(top[0]) is None and _counts(top[1:]) and len(lines) >= len(top)
    if len(lines) > 1 and (numbered or cornered):
        above, lines = top, lines[1:]
    if len({len(cells) for _, cells in lines}) > 1:
        return lines
    columns = [list(column) for column in zip(*(cells for _, cells in lines), strict=True)]
    labels = {i for i, column in enumerate(columns) if any(column) and not _has_data(column)}
    if len(columns) - len(labels) == len(lines) + 1 and _counts(columns[0]):
        labels.add(0)
    # R leaves out the corner of a header.
    above = [""] * (len(columns) - len(above)) + above
    names = [name for i, name in enumerate(above) if i not in labels]
    if any(names != columns[i] and sorted(names) == sorted(columns[i]) for i in labels):
        raise InputError("its rows and columns name the tokens in different orders. Sort both.")
    return [
        _Line(number, [cell for i, cell in enumerate(cells) if i not in labels])
        for number, cells in lines
    ]


def _counts(cells: list[str]) -> bool:
    return any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1))
