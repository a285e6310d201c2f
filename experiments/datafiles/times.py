"""Cells to times: numbers, dates or times of day."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from .numbers import MISSING, NUMBER, all_match, matches, read_numbers, refuse

TIME_OF_DAY = r"\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y"),
    *("%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%G-W%V-%u", "%m/%Y", "%m-%Y", "%b %Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_HOURS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_READINGS = [_HOURS, *((day, *(f"{day} {hour}" for hour in _HOURS)) for day in _DAYS)]
# Dates that pass for numbers, each with what one cell at least must look like.
_DISGUISED = {
    "%m.%Y": r"\d\d?\.(19|20)\d\d",
    "%Y.%m": r"(1[6-9]|20)\d\d\.\d\d",
    **dict.fromkeys(("%d.%m", "%m.%y"), r"0\d\.\d\d"),
    **dict.fromkeys(("%d%m%Y", "%m%d%Y", "%m%Y"), r"\d{2,4}(19|20)\d\d"),
}


def read_times(column: pd.Series, mark: str, date_format: str | None) -> Float[np.ndarray, " rows"]:
    """The time since the earliest row. Dates give seconds."""
    refuse(column, matches(column, MISSING), "the time is missing. Fill it in, or delete the row.")
    if date_format == "number" or (date_format is None and all_match(column.head(1), NUMBER)):
        values, digits = read_numbers(column, mark)
        if date_format is None:
            _refuse_disguised_dates(column, values)
        return _since_earliest(digits, values)
    dates = _dates(column, date_format)
    exponent = {"s": "0", "ms": "-3", "us": "-6", "ns": "-9"}[np.datetime_data(dates.dtype)[0]]
    ticks = dates.astype(np.int64)
    digits = pc.binary_join_element_wise(pc.cast(ticks, pa.string()), exponent, "e")
    return _since_earliest(digits, ticks)


def _since_earliest(digits: pa.Array, values: np.ndarray) -> Float[np.ndarray, " rows"]:
    """Subtracts in decimal: nanoseconds since 1970 would merge in a float64."""
    earliest = min(map(Decimal, digits.filter(values == values.min()).unique().to_pylist()))
    if np.abs(values).max() > 1e30 or np.abs(values[values != 0]).min(initial=1) < 1e-20:
        return np.array([float(Decimal(cell) - earliest) for cell in digits.to_pylist()])
    exact = pa.decimal256(75, 44)
    parts = (digits[i : i + 2**16].cast(exact) for i in range(0, len(digits), 2**16))
    elapsed = (pc.subtract(part, pa.scalar(earliest, exact)) for part in parts)
    return np.concatenate([part.cast(pa.string()).cast(pa.float64()) for part in elapsed])


def _parse(column: pd.Series, formats: Sequence[str]) -> np.ndarray:
    """Each cell in the first of the formats that fits it, in UTC, or NaT."""
    dates = np.full(len(column), np.datetime64("NaT", "s"))
    for pattern in formats:
        todo = np.isnat(dates)
        parsed = pd.to_datetime(column[todo], format=pattern, errors="coerce", utc=True)
        parsed = parsed.dt.tz_localize(None)
        dates = dates.astype(np.promote_types(dates.dtype, parsed.dtype))
        dates[todo] = parsed
    return dates


def _dates(column: pd.Series, date_format: str | None) -> np.ndarray:
    unread = "cannot read {cell} as a time like the others. Correct it, or set data.date_format"
    unread += ", as in data.date_format=%d.%m.%Y."
    refuse(column, matches(column, r"\D*|\d{1,4}") & (date_format is None), unread)
    readings: list[Sequence[str]] = [[date_format or "ISO8601"]]
    if date_format is None:
        column = column.str.replace(r"(:\d\d),", r"\1.", regex=True)
        sample = column.iloc[:: len(column) // 100 + 1]
        if np.isnat(_parse(sample, ["ISO8601"])).any():
            readings += _READINGS
            failures = [np.isnat(_parse(sample, formats)).sum() for formats in readings]
            readings = [r for r, n in zip(readings, failures, strict=True) if n == min(failures)]
    parsed = {formats[0]: _parse(column, formats) for formats in readings}
    name, dates = min(parsed.items(), key=lambda item: np.isnat(item[1]).sum())
    refuse(column, np.isnat(dates), unread)
    for other, rival in parsed.items():
        if (differ := rival != dates).any() and not np.isnat(rival).any():
            days = " or ".join(f"{pd.Timestamp(d[differ][0]):%d %B}" for d in (dates, rival))
            remedy = f"Set data.date_format={name} or {other}, then the time's format if any."
            refuse(column, differ, f"{{cell}} may be {days}. {remedy}")
    if "%y" in name:
        far = np.abs((dates.astype("M8[Y]") - dates[0].astype("M8[Y]")).astype(int)) > 50
        refuse(column, far, "the century is in doubt. Write the years with four digits.")
    zoned = matches(column, r".*\d[T ]\d[\d:.]* ?(Z|[+-][\d:]+)") & (date_format is None)
    refuse(
        column, zoned != zoned[0], "some times have a time zone and some none. Give all or none."
    )
    return dates


def _refuse_disguised_dates(column: pd.Series, values: Float[np.ndarray, " rows"]) -> None:
    """Asks if the cells may be dates, and these would have another order or spacing."""
    for pattern, telltale in _DISGUISED.items():
        if np.isnat(_parse(column.head(20), [pattern])).any():
            continue
        first = np.flatnonzero(~column.duplicated())
        first = first[np.argsort(values[first])]
        days = _parse(column.iloc[first], [pattern])
        if len(days) > 1 and not np.isnat(days).any():
            pace = np.diff(values[first]) / np.maximum(np.diff(days).astype(float), 1e-9)
            uneven = (days[1:] < days[:-1]).any() or pace.max() > 1.15 * pace.min()
            remedy = f"Set data.date_format={pattern} or data.date_format=number."
            refuse(column, matches(column, telltale) & uneven, f"{{cell}} may be a date. {remedy}")
