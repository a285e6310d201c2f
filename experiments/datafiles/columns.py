"""A table of cells to tokens: which column plays which role."""

import re

import numpy as np

from ..errors import InputError, choices
from .layout import Table, TableOptions, fold
from .numbers import Column, decimal_mark, is_missing, looks_numeric, numerals
from .times import is_numeric, is_time_of_day, read_times
from .tokens import Tokens

# Read as a coordinate, a column with such a name would give a wrong result that looks right.
_LOOKALIKES = {
    "context": re.compile(r"(contexts?|ctx|id|.*[ _]id)([ _(\[].*)?"),
    "weight": re.compile(r"weights?([ _(\[].*)?"),
    "time": re.compile(r"(times?|timestamps?|date|datetime)([ _(\[].*)?"),
}
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|mean|average")


def to_tokens(table: Table, options: TableOptions, timed: bool) -> Tokens:
    if not table.rows:
        raise InputError("it has a header but no rows. Add one row per token.")
    columns = [
        Column(name, cells, table.rows)
        for name, cells in zip(table.names, table.cells, strict=True)
        if name or any(cells)
    ]
    notes = list(table.notes)
    roles = {}
    for role in _LOOKALIKES:
        name = getattr(options, f"{role}_column")
        if name is not None and (found := _find(columns, name, f"{role}_column", name != role)):
            roles[role] = found
    rest = [c for c in columns if not any(c is taken for taken in roles.values())]
    if "time" in roles and is_time_of_day(roles["time"]):
        if date := _find(rest, "date", "time_column", False):
            cells = [" ".join(pair) for pair in zip(date.cells, roles["time"].cells, strict=True)]
            roles["time"] = Column(f"{date.name} {roles['time'].name}", cells, table.rows)
            rest.remove(date)
        elif timed:
            notes.append("read the times as those of one day, since no column is called date")
    notes += [
        f"the column {column.name!r} gives the {role}s"
        for role, column in roles.items()
        if timed or role != "time"
    ]
    if options.columns is None:
        coordinates = [c for c in rest if _is_coordinate(c, roles, options, notes)]
    else:
        coordinates = [
            c for name in options.columns if (c := _find(columns, name, "columns", True))
        ]
        notes += [f"ignored the column {c.name!r}" for c in rest if c not in coordinates]
    if not coordinates:
        raise InputError(
            f"none of the columns ({', '.join(table.names)}) holds coordinates. Add a column of "
            "numbers, or name it in data.columns=[...]."
        )
    _refuse_summary_row(columns)

    weight, time = roles.get("weight"), roles.get("time") if timed else None
    numeric = [*coordinates, *filter(None, [weight, time if time and is_numeric(time) else None])]
    mark = options.decimal or decimal_mark(numeric, table.delimiter)
    points = np.array([numerals(column, mark) for column in coordinates], np.float64).T
    tokens = Tokens(points, [column.name for column in coordinates], notes=notes)
    if weight:
        tokens.weights = np.array(numerals(weight, mark), np.float64)
        for i in np.flatnonzero(tokens.weights < 0)[:1]:
            raise weight.error(i, f"the weight {weight.cells[i]} is negative. Use 0 or more.")
    if time:
        tokens.times = read_times(time, mark, options.date_format)
    if context := roles.get("context"):
        numbers: dict[str, int] = {}
        for i, cell in enumerate(context.cells):
            if is_missing(cell):
                raise context.error(i, f"the context {cell!r} is missing. Give every row a name.")
            numbers.setdefault(cell, len(numbers))
        tokens.contexts = np.array([numbers[cell] for cell in context.cells])
        tokens.labels = list(numbers)
    return tokens


def _find(columns: list[Column], name: str, key: str, required: bool) -> Column | None:
    found = [column for column in columns if fold(column.name) == fold(name)]
    if len(found) > 1 and not required:
        raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
    if len(found) > 1:  # x and X may both be there on purpose.
        found = [column for column in found if column.name == name]
        if len(found) != 1:
            raise InputError(f"several columns are called {name!r}. Rename all but one.")
    if required and not found:
        names = [column.name for column in columns]
        raise InputError(f"data.{key}: there is no column {name!r}. {choices(name, names)}")
    return found[0] if found else None


def _is_coordinate(
    column: Column, roles: dict[str, Column], options: TableOptions, notes: list[str]
) -> bool:
    """Whether a column with no role is a coordinate. One that is left out gets a note."""
    pick = "name the coordinates in data.columns=[...]"
    if not column.name or re.fullmatch(r"Unnamed: \d+", column.name):
        count = len(column.cells)
        if column.cells not in ([str(i + start) for i in range(count)] for start in (0, 1)):
            i = next(i for i, cell in enumerate(column.cells) if cell or i == count - 1)
            raise column.error(i, f"{column.cells[i]!r} has no column name. Add one, or {pick}.")
        notes.append("ignored a column without a name that numbers the rows")
        return False
    for role, pattern in _LOOKALIKES.items():
        unfilled = role not in roles and getattr(options, f"{role}_column") is not None
        if unfilled and pattern.fullmatch(fold(column.name)):
            raise InputError(
                f"the column {column.name!r} may be the {role}. If it is, set "
                f"data.{role}_column={column.name!r}; if not, {pick}."
            )
    hints = [
        f"If it holds the {role}s, set data.{role}_column={column.name!r}."
        for role in ("context", "time")
        if role not in roles
    ]
    has_digits = any(character.isdigit() for cell in column.cells for character in cell)
    if not has_digits and not all(map(is_missing, column.cells)):
        notes.append(" ".join([f"ignored the column {column.name!r}, which is only text.", *hints]))
        return False
    if has_digits and not any(map(looks_numeric, column.cells)):
        problem = f"{column.cells[0]!r} is not a number, nor is any other cell."
        raise column.error(0, " ".join([problem, *hints, f"To leave it out, {pick}."]))
    return True


def _refuse_summary_row(columns: list[Column]) -> None:
    for column in columns:
        for i in range(-min(5, len(column.cells)), 0):
            if _SUMMARY.fullmatch(fold(cell := column.cells[i])) and column.cells.count(cell) == 1:
                raise column.error(i, f"{cell!r} marks a summary, not a token. Delete the row.")
