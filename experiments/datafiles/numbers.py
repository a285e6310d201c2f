"""Cells to numbers, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InputError

_MISSING = re.compile(r"(?i)[+-]?(nan|inf|infinity)|n/?a|nat|null|none|[-–—?.]*|#(n/a|\S+[!?])")


def _grammar(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}([{grouping} '’])\d{{3}}(?:\1\d{{3}})*|\d+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Column(NamedTuple):
    name: str
    cells: list[str]
    rows: list[int]

    def error(self, index: int, problem: str) -> InputError:
        return InputError(f"row {self.rows[index]}, column {self.name!r}: {problem}")


def is_missing(cell: str) -> bool:
    """Whether a cell is one of the usual ways to write that there is no number."""
    return _MISSING.fullmatch(cell) is not None


def plain(cell: str, mark: str) -> str | None:
    """The cell in Python's notation, if it is a number with the decimal mark `mark`."""
    if not cell.isascii():  # Superscripts and fractions would fold into other numbers.
        if any(unicodedata.category(character) == "No" for character in cell):
            return None
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if (match := _GRAMMARS[mark].fullmatch(cell)) is None:
        return None
    return (cell.replace(match[1], "") if match[1] else cell).replace(mark, ".")


def looks_numeric(cell: str) -> bool:
    return any(plain(cell, mark) is not None for mark in _GRAMMARS)


def decimal_mark(columns: Sequence[Column], delimiter: str) -> str:
    """The file's decimal mark. A cell like 1,234 fits both, so other cells must decide."""
    evidence: dict[str, tuple[Column, int]] = {}
    ambiguous: dict[str, tuple[Column, int]] = {}
    for column in columns:
        for i, cell in enumerate(column.cells):
            if "," in cell or ("." in cell and "." not in evidence):
                fits = [mark for mark in _GRAMMARS if plain(cell, mark) is not None]
                if len(fits) == 1:
                    evidence.setdefault(fits[0], (column, i))
                elif fits:
                    ambiguous.setdefault("," if "," in cell else ".", (column, i))
    if len(evidence) == 2:
        (column, i), (other, j) = evidence[","], evidence["."]
        raise column.error(
            i,
            f"{column.cells[i]!r} has a decimal comma, but {other.cells[j]!r} in row "
            f"{other.rows[j]}, column {other.name!r} has a point. Write them all one way.",
        )
    if evidence:
        return next(iter(evidence))
    # Only the programs that write decimal commas separate with semicolons.
    doubtful = ambiguous.get(",") or (ambiguous.get(".") if delimiter == ";" else None)
    if doubtful:
        column, i = doubtful
        raise column.error(
            i,
            f"{column.cells[i]!r} may have a decimal mark or a thousands separator. Set "
            "data.decimal=. or data.decimal=, to name the decimal mark.",
        )
    return "."


def numerals(column: Column, mark: str) -> list[str]:
    """Every cell in Python's notation, or an error for the first that is no finite number."""
    found = []
    for i, cell in enumerate(column.cells):
        if (numeral := plain(cell, mark)) is None or not math.isfinite(float(numeral)):
            raise column.error(i, _problem(cell, mark, first=i == 0))
        found.append(numeral)
    return found


def _problem(cell: str, mark: str, first: bool) -> str:
    if not cell:
        return "the cell is empty. Fill it in, or delete the row."
    delete = "delete the row" + " (a row of units or names cannot stay)" * first
    if is_missing(cell):
        return f"{cell!r} is not a finite number. Replace it, or {delete}."
    if looks_numeric(cell):
        return f"{cell!r} is out of range, or its decimal mark is not {mark!r}. Correct it."
    return (
        f"{cell!r} is not a number. Correct it, {delete}, or choose others in data.columns=[...]."
    )
