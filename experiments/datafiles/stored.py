"""Formats that store typed values, as the text that a CSV of them would hold."""

import json
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from ..errors import InputError, choices
from .layout import Table, TableOptions, fold, to_table
from .numbers import NUMBER, TEXT, matches


def from_arrow(stored: pa.Table, options: TableOptions) -> Table:
    frame = stored.flatten().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    # pandas stores an evenly spaced index as its bounds alone. One that counts from 0 or 1 is noise.
    index = stored.select([]).to_pandas().index
    if isinstance(index, pd.RangeIndex) and index.name not in (None, *frame.columns):
        wanted = fold(str(index.name)) in map(fold, options.names)
        if wanted or index.start > 1 or index.step != 1:
            frame.insert(0, str(index.name), index)
    frame.index += 1
    floats = frame.select_dtypes("floating").columns
    frame = frame.astype(dict.fromkeys(floats, float))  # A float32's own digits are not exact.
    return Table(_columns(frame), [], None if len(floats) else ",")


def from_json_lines(blocks: Iterator[str]) -> Table:
    frames, first_row = [], 1
    for block in blocks:
        lines = pd.Series(block.split("\n"), dtype=TEXT).str.strip()
        lines.index += first_row
        lines, first_row = lines[lines != ""], lines.index[-1]
        try:  # Numbers stay text, since a float64 would merge long ids.
            records = json.loads("[" + ",\n".join(lines) + "]", parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            row = lines.index[error.lineno - 1]
            raise InputError(f"row {row} is no JSON object ({error.msg}). Correct it.") from error
        if len(records) != len(lines) or set(map(type, records)) - {dict}:
            raise InputError("it is JSON, but not JSON Lines. Write one object on each line.")
        frames.append(pd.json_normalize(records).set_axis(lines.index).astype(TEXT))
    return Table(_columns(pd.concat(frames)), [])


def from_sheets(sheets: dict[str, pd.DataFrame], options: TableOptions) -> Table:
    names = [name for name, grid in sheets.items() if matches(grid.head(1000), NUMBER).any()]
    if len(chosen := [name for name in names if options.sheet in (None, name)]) != 1:
        raise InputError(f"set data.sheet to a sheet of numbers. {choices('', names or sheets)}")
    table = to_table(iter([sheets[chosen[0]]]), options, row_names=False)
    return Table(table.columns, [f"read the sheet {chosen[0]!r}", *table.notes])


def _columns(frame: pd.DataFrame) -> list[pd.Series]:
    return [column.astype(TEXT).fillna("").str.strip() for _, column in frame.items()]
