"""A table as a reader sees it, whether printed, in LaTeX or in the report."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# A table with more rows is a figure's data, and is whole only in its CSV.
MOST_ROWS = 200
_NAMES = {"seeds": "number of seeds", "by": "order", "of": "quantity"}
_TEXT = ("run", "target", "label", "model", "series", "case", "setting")
_FORMULA = re.compile(r"'*\s*[-+=@].")


def to_csv(table: pd.DataFrame) -> str:
    """The table's CSV. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    table = table.rename(columns=_as_text)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        cells = table[column].astype(object)
        table[column] = pd.Series([_as_text(cell) for cell in cells], table.index, dtype=object)
    return table.to_csv(index=False)


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell)
    return f"'{cell}" if is_formula else cell


def read(path: Path) -> pd.DataFrame:
    """A table from its CSV. Only what was measured becomes a number: a label like 007 stays."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    table = table.replace(f"^'(?={_FORMULA.pattern})", "", regex=True)
    measured = [c for c in table if "." not in c and numeric(table[c].dropna())]
    return table.assign(**{c: pd.to_numeric(table[c], errors="coerce") for c in measured})


def cells(table: pd.DataFrame) -> pd.DataFrame:
    """Every value as text, to three digits, and each target by its label."""
    return labelled(table).dropna(axis=1, how="all").astype(object).map(_cell)


def labelled(table: pd.DataFrame) -> pd.DataFrame:
    if "target.label" not in table:
        return table
    columns = dict.fromkeys("target" if c == "target.label" else c for c in table)
    return table.assign(target=table["target.label"])[list(columns)]


def for_a_page(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The `cells` that a page has room for, and a sentence that says what was set aside."""
    table = labelled(table).drop(columns="run", errors="ignore")  # Its settings say more.
    shown, notes = cells(table.head(MOST_ROWS)), []
    if len(table) > 1 and len(shown.columns) > 6:
        same = [c for c in shown if _constant(table[c])]
        same = [c for c in same if c not in ("median", "min", "max", "verdict")]
        if same and len(same) < len(shown.columns):
            said = [f"{_NAMES.get(c, c)} = {v}" for c, v in shown[same].iloc[0].items() if v]
            notes += [f"In every row: {'; '.join(said)}."] * bool(said)
            shown = shown.drop(columns=same)
    if len(table) > MOST_ROWS:
        notes.append(f"The first {MOST_ROWS} of {len(table)} rows; the CSV has all.")
    return shown, " ".join(notes)


def _constant(column: pd.Series) -> bool:
    return column.astype(str).nunique(dropna=False) == 1


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return "_" not in cell


def numeric(column: pd.Series) -> bool:
    return column.name not in _TEXT and all(cell in ("-", "") or is_number(cell) for cell in column)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "-"
    if isinstance(value, float | np.floating):
        whole = float(value).is_integer() and abs(float(value)) < 1e9
        return str(int(value)) if whole else f"{value:#.3g}".removesuffix(".")
    return str(value)
