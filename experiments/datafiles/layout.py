"""Text to a table of cells: the separator, the header, and what surrounds them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import InputError
from .encoding import decode
from .numbers import is_missing, looks_numeric

# Text rarely holds the earlier ones, while a decimal comma can pass for the later ones.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_PREAMBLE = 200


@dataclass(frozen=True)
class TableOptions:
    """The settings of `data=file` that say how to read a table. None means: from the content."""

    columns: Sequence[str] | None = None
    context_column: str | None = "context"
    weight_column: str | None = "weight"
    time_column: str | None = "time"
    header_row: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None

    @property
    def names(self) -> list[str]:
        """Every column name that the settings mention."""
        roles = (self.context_column, self.weight_column, self.time_column)
        return [*filter(None, roles), *(self.columns or ())]


class Table(NamedTuple):
    """Named columns of text. `rows` holds each row's number in the file, counted from 1."""

    names: list[str]
    cells: list[list[str]]
    rows: list[int]
    delimiter: str
    notes: list[str]


class _Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_remark(self) -> bool:
        return self.cells[0].startswith(("#", "```"))


def fold(name: str) -> str:
    """A column's name without the differences that mean nothing."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def parse_text(raw: bytes, options: TableOptions) -> Table:
    text = re.sub("\r\n?", "\n", decode(raw, options.encoding, options.names))
    delimiters: Sequence[str] = _DELIMITERS
    if declared := re.match(r'"?sep=(.)"?\s*?\n', text):  # Excel's hint
        delimiters, text = [declared[1]], "\n" + text[declared.end() :]
    if options.delimiter is not None:
        delimiters = [_NAMED.get(options.delimiter, options.delimiter)]
        if len(delimiters[0]) != 1:
            raise InputError("data.delimiter must be one character, tab or space.")
    if not text.strip():
        raise InputError("it is empty. A table needs a header and one row per token.")

    start = "\n".join(text.split("\n", 2 * _PREAMBLE)[: 2 * _PREAMBLE])
    # With no separator that fits, the file has one column.
    delimiter = next((d for d in delimiters if _fits(_split(start, d), d, options)), None)
    delimiter = delimiter or (delimiters[0] if len(delimiters) == 1 else "\0")
    rows = _split(text, delimiter)
    index = _find_header(rows[: 2 * _PREAMBLE], options)
    if index is None:
        raise InputError(
            "found no header with rows of numbers below it. Add a row that names the columns, or "
            "set data.header_row to its number (0 if there is none)."
        )
    return _table(rows, index, delimiter)


def _split(text: str, delimiter: str) -> list[_Row]:
    """The rows that hold anything."""
    if delimiter == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text).replace("\t", " ")
    # A stray quote in a comment must not swallow the rows below it.
    text = re.sub(
        r"(?m)^#.*", lambda m: m[0].replace('"', "") if m[0].count('"') % 2 else m[0], text
    )
    separator = "\x1f" if delimiter == "\0" else delimiter
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if delimiter == " " and cells[:1] == ["#"] and len(cells) > 1:
                cells = [f"# {cells[1]}", *cells[2:]]
            if any(cells):
                rows.append(_Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"row {line} opens a quote that never closes. Remove it.") from error
    return rows


def _width(rows: list[_Row]) -> int:
    """The usual number of filled cells in a row of data."""
    counts = Counter(row.filled for row in _data_like(rows)[-_PREAMBLE:])
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _data_like(rows: list[_Row]) -> list[_Row]:
    found = [row for row in rows if any(map(looks_numeric, row.cells))]
    return [row for row in found if not row.is_remark] or found


def _fits(rows: list[_Row], delimiter: str, options: TableOptions) -> bool:
    """Whether this separator cuts the data, and the header, into several columns."""
    if (index := _find_header(rows, options)) is None:
        return False
    body = _data_like(rows[index + 1 :]) or rows[index + 1 :]
    several = sum(len(row.cells) > 1 for row in body) > len(body) / 2
    return (
        several
        and (index < 0 or len(rows[index].cells) > 1)
        and (delimiter != " " or _width(body) > 1)
    )


def _find_header(rows: list[_Row], options: TableOptions) -> int | None:
    """The header's index, or -1 if the user says that there is none."""
    if options.header_row is not None:
        numbers = [0, *(row.number for row in rows)]
        return numbers.index(options.header_row) - 1 if options.header_row in numbers else None
    wanted, width = {fold(name) for name in options.names}, _width(rows)
    candidates: list[tuple[int, bool, int]] = []
    for index, row in enumerate(rows):
        # pandas leaves the name of its index empty.
        wide = row.filled + (not row.cells[0]) >= width
        names = [fold(cell.lstrip("#")) for cell in row.cells]
        known = sum(name in wanted and not looks_numeric(name) for name in names)
        numeric = any(map(looks_numeric, row.cells))
        if known and (wide or not numeric):
            candidates.append((known + wide, not row.is_remark, index))
        elif numeric and row.filled >= width and not row.is_remark:
            break
        elif wide and not numeric and not any(map(is_missing, filter(None, row.cells))):
            # Names are distinct, which a row of units or of error codes need not be.
            candidates.append(
                (-(len(set(filter(None, names))) < row.filled), not row.is_remark, index)
            )
    if not candidates and rows and (named := {fold(c) for c in options.columns or ()}):
        candidates = [(0, True, 0)] if named <= set(map(fold, rows[0].cells)) else []
    return max(candidates)[2] if candidates else None


def _table(rows: list[_Row], index: int, delimiter: str) -> Table:
    above, body = rows[: max(index, 0)], rows[index + 1 :]
    if not body:
        raise InputError("it has a header but no rows. Add one row per token.")
    if index < 0:
        names = [str(i) for i in range(max(len(row.cells) for row in _data_like(body) or body))]
    else:
        first, *others = rows[index].cells
        names = [first.lstrip("# "), *others]

    all_marked = all(row.is_remark for row in body)  # Contexts may be called "#1", "#2", ...

    def is_comment(row: _Row) -> bool:
        if all_marked or not row.is_remark or is_missing(row.cells[0]):  # as in "#N/A"
            return False
        if len(row.cells) == len(names) and any(map(looks_numeric, row.cells[1:])):
            raise InputError(
                f"row {row.number} starts with # but looks like data. Delete it, or remove the #."
            )
        return True

    skipped = above + [row for row in body if is_comment(row)]
    body = [row for row in body if not is_comment(row)]
    for row in body:
        if any(row.cells[len(names) :]):
            raise InputError(
                f"row {row.number} has {len(row.cells)} cells, but the header has {len(names)}. "
                "Name every column, and put quotes round a cell that holds the separator."
            )
        if any("\n" in cell for cell in row.cells):
            raise InputError(
                f"row {row.number} opens a quote that runs into the next row. Close it, or remove "
                "the line break."
            )
    cells = [[r.cells[i] if i < len(r.cells) else "" for r in body] for i in range(len(names))]
    notes = [
        f"skipped row {row.number} as a title or comment: {' '.join(row.cells).strip()[:60]!r}"
        for row in skipped[:5]
    ] + [f"skipped {len(skipped) - 5} more such rows"] * (len(skipped) > 5)
    return Table(names, cells, [row.number for row in body], delimiter, notes)
