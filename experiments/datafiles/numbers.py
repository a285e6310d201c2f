"""Cells to numbers. A column is a Series of text, with the file's row numbers as its index."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from ..errors import InputError

TEXT = pd.StringDtype("pyarrow")
MISSING = r"NA|na|<NA>|(?i:[+-]?(nan|inf|infinity)|n/a|nat|null|none|[-–—?.]*|#(n/a|\S+[!?]))"
# As programs, and spreadsheets in several languages, write them.
TRUE = "(?i:true|wahr|vrai|verdadero|vero|waar)"
FALSE = "(?i:false|falsch|faux|falso|onwaar)"
BOOLEAN = f"{TRUE}|{FALSE}"
_WHOLE = r"(\d+|[1-9]\d?\d?((,\d\d\d)+|( \d\d\d)+|(['’]\d\d\d)+))"
_WITH_POINT = rf"[+-]?({_WHOLE}([.]\d*)?|[.]\d+)([eE][+-]?\d+)?"
_GRAMMARS = {".": _WITH_POINT, ",": _WITH_POINT.replace(",", r"\.").replace("[.]", ",")}
NUMBER = "|".join(_GRAMMARS.values())


def _normalized(cells: pd.Series | np.ndarray) -> pa.Array:
    flat = cells if isinstance(cells, pd.Series) else np.asarray(cells, object).ravel()
    text = pa.array(flat, pa.large_string())
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    text = pc.replace_substring_regex(text, r"\p{No}", "x")  # Or 10² would become 102.
    return pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")


def matches(cells: pd.Series | np.ndarray, pattern: str) -> Bool[np.ndarray, "*cells"]:
    matched = pc.match_substring_regex(_normalized(cells), f"(?s)^(?:{pattern})$")
    return np.array(matched, bool).reshape(cells.shape)


def all_match(column: pd.Series, pattern: str) -> bool:
    """Most columns fail in their first rows, which saves a pass over the rest."""
    return bool(matches(column.head(100), pattern).all() and matches(column, pattern).all())


def refuse(column: pd.Series, bad: Bool[np.ndarray, " rows"], problem: str) -> None:
    """Raises at the first bad cell, if there is one. `{cell}` in `problem` stands for it."""
    if bad.any():
        problem = problem.replace("{cell}", repr(column.iloc[bad.argmax()][:60]))
        raise InputError(f"row {column.index[bad.argmax()]}, column {column.name!r}: {problem}")


def numeric_cells(grid: pd.DataFrame) -> Bool[np.ndarray, "rows columns"]:
    """The numbers, or else the booleans: beside numbers, `true` may be a column's name."""
    numbers = matches(grid, NUMBER)
    return numbers if numbers.any() else matches(grid, BOOLEAN)


def booleans_as_digits(column: pd.Series) -> pd.Series:
    """Only in a column that is mostly booleans, since a `true` among numbers is a mistake."""
    head = column.head(1000)
    if matches(head, BOOLEAN).sum() < max(1, (~matches(head, f"{MISSING}|0|1")).sum() / 2):
        return column
    return column.mask(matches(column, TRUE), "1").mask(matches(column, FALSE), "0")


def decimal_mark(columns: list[pd.Series], delimiter: str | None) -> str:
    """A cell like 1,234 fits both marks, so others must decide. Stored numbers have a point."""
    for rows in (1000 if delimiter else None, None):  # The first rows usually decide.
        cells = pd.concat([column.iloc[:rows] for column in columns], ignore_index=True)
        comma, point = matches(cells, _GRAMMARS[","]), matches(cells, _GRAMMARS["."])
        has_comma = (comma & ~point).any()
        has_point = (point & (~comma if delimiter else matches(cells, r".*\..*"))).any()
        if has_comma != has_point and (has_comma or delimiter):
            return "," if has_comma else "."
    bad, problem = comma & ~point, "has a decimal comma, and others a point. Write them one way."
    if not has_comma:  # Only the programs that write decimal commas separate with semicolons.
        bad = comma & point & matches(cells, ".*[,.].*" if delimiter == ";" else ".*,.*")
        problem = "may have a thousands separator. Set data.decimal=. or data.decimal=,"
    for column, bad_rows in zip(columns, bad.reshape(len(columns), -1), strict=True):
        refuse(column, bad_rows, f"{{cell}} {problem}")
    return "."


def read_numbers(column: pd.Series, mark: str) -> Float[np.ndarray, " rows"]:
    if (bad := ~matches(column, _GRAMMARS[mark])).any():
        remedy = "Correct it, delete the row (as any row of units), or set data.columns=[...]."
        refuse(
            column, matches(column, ""), "the cell is empty or NaN. Fill it in, or delete the row."
        )
        refuse(column, matches(column, MISSING), f"{{cell}} is not a finite number. {remedy}")
        refuse(column, bad, f"{{cell}} is not a number with the decimal mark {mark!r}. {remedy}")
    values = np.concatenate([numerals(part, mark).cast(pa.float64()) for part in parts(column)])
    refuse(column, ~np.isfinite(values), "{cell} is out of range. Correct it.")
    return values


def parts(column: pd.Series) -> list[pd.Series]:
    """Converting a column a part at a time saves memory."""
    return [column.iloc[start : start + 2**16] for start in range(0, len(column), 2**16)]


def numerals(column: pd.Series, mark: str) -> pa.Array:
    """The numbers as Python writes them."""
    text, grouping = _normalized(column), "[ '’.]" if mark == "," else "[ '’,]"
    if matches(column, rf".?\d+{grouping}.*").any():  # Matching is far faster than replacing.
        text = pc.replace_substring_regex(text, grouping, "")
    return pc.replace_substring(text, ",", ".") if mark == "," else text
