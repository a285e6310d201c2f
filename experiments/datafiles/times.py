"""Cells to times: numbers, dates or times of day."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
from jaxtyping import Float

from .numbers import Column, is_missing, looks_numeric, numerals

_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_HOURS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")


def is_numeric(column: Column) -> bool:
    return looks_numeric(column.cells[0])


def is_time_of_day(column: Column) -> bool:
    return re.fullmatch(r"\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?", column.cells[0]) is not None


def read_times(column: Column, mark: str, date_format: str | None) -> Float[np.ndarray, " rows"]:
    """The time since the earliest row. The subtraction is exact, so no two times merge."""
    for i, cell in enumerate(column.cells):
        if is_missing(cell):
            raise column.error(i, "the time is missing. Fill it in, or delete the row.")
    if date_format is None and is_numeric(column):
        values = [Decimal(numeral) for numeral in numerals(column, mark)]
    else:
        values = _seconds(column, date_format)
    earliest = min(values)
    return np.array([float(value - earliest) for value in values])


def _reader(*formats: str) -> Callable[[str], datetime]:
    def read(cell: str) -> datetime:
        for pattern in formats[:-1]:
            try:
                return datetime.strptime(cell, pattern)
            except ValueError:
                continue
        return datetime.strptime(cell, formats[-1])

    return read


def _seconds(column: Column, date_format: str | None) -> list[Decimal]:
    readers: dict[str, Callable[[str], datetime]]
    if date_format is not None:
        readers = {date_format: _reader(date_format)}
    else:
        readers = {"ISO 8601": datetime.fromisoformat, "%H:%M:%S": _reader(*_HOURS)}
        readers |= {day: _reader(day, *(f"{day} {h}" for h in _HOURS)) for day in _DAYS}

    readings: dict[str, list[datetime]] = {}
    furthest = 0
    for name, read in readers.items():
        dates = []
        try:
            for cell in column.cells:
                dates.append(read(cell))
        except (ValueError, re.error):
            furthest = max(furthest, len(dates))
            continue
        readings[name] = dates
        if name == "ISO 8601":
            break
    if not readings:
        raise column.error(
            furthest,
            f"cannot read {column.cells[furthest]!r} as a time like the others. Correct it, or set "
            "data.date_format, as in data.date_format=%d.%m.%Y.",
        )

    (name, dates), *others = readings.items()
    for other, rival in others:
        if rival != dates:
            i = next(i for i in range(len(dates)) if dates[i] != rival[i])
            hours = "" if len(column.cells[i].split()) == 1 else ", followed by the time's format"
            raise column.error(
                i,
                f"{column.cells[i]!r} may be {dates[i]:%d %B} or {rival[i]:%d %B}. Set "
                f"data.date_format={name} or data.date_format={other}{hours}.",
            )
    for i, date in enumerate(dates):
        if "%y" in name and abs(date.year - dates[0].year) > 50:
            raise column.error(i, "the century is in doubt. Write the years with four digits.")
        if (date.tzinfo is None) != (dates[0].tzinfo is None):
            raise column.error(i, "some times have a time zone and some none. Give all or none.")

    origin = datetime(1970, 1, 1, tzinfo=dates[0].tzinfo and UTC)
    # datetime stops at microseconds, so finer digits are added back.
    finer = (re.search(r":\d\d[.,]\d{6}(\d+)", cell) for cell in column.cells)
    return [
        ((date - origin) // timedelta(microseconds=1) + Decimal(f"0.{more[1] if more else 0}"))
        / 10**6
        for date, more in zip(dates, finer, strict=True)
    ]
