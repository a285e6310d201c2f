"""Cells to times: numbers, dates, times of day, durations or periods."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from .numbers import MISSING, NUMBER, all_match, matches, numerals, parts, read_numbers, refuse

TIME_OF_DAY = r"\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?"
_CLOCK = r"\d+:[0-5]\d:[0-5]\d(\.\d+)?"
# As pandas, Python and ISO 8601 write them. Months and years have no fixed length.
_DURATION = rf"-?\d+ days?(,? \+?{_CLOCK})?|-?P(-?\d+[WD])?(T(\d+H)?(\d+M)?([\d.]+S)?)?"
_QUARTER = r"\d{4}[ -]?Q[1-4]|Q[1-4][ /-]?\d{4}"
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
    """The time since the earliest row. Dates and durations give seconds, and quarters count."""
    refuse(column, matches(column, MISSING), "the time is missing. Fill it in, or delete the row.")
    if date_format == "number" or (date_format is None and all_match(column.head(1), NUMBER)):
        values = read_numbers(column, mark)
        if date_format is None and column.str.len().max() <= len("31122024"):
            _refuse_disguised_dates(column, values)
        # In decimal, since nanoseconds since 1970 would merge in a float64.
        earliest = min(map(Decimal, numerals(column[values == values.min()], mark).to_pylist()))
        cells = (cell for part in parts(column) for cell in numerals(part, mark).to_pylist())
        return np.fromiter((Decimal(cell) - earliest for cell in cells), float, len(column))
    if date_format is None and all_match(column.head(1), _QUARTER):
        refuse(column, ~matches(column, _QUARTER), "{cell} is no quarter like the others. Edit it.")
        year, quarter = (column.str.extract(p)[0].astype(int) for p in (r"(\d{4})", r"Q(\d)"))
        quarters = (4 * year + quarter).to_numpy(float)
        return quarters - quarters.min()
    # Python and spreadsheets write a duration of less than a day as a time of day.
    possible = date_format is None and all_match(column.head(1), f"{_DURATION}|-?{_CLOCK}")
    if possible and matches(column, rf"{_DURATION}|(-\d+|2[4-9]|[3-9]\d|\d{{3,}}):.*").any():
        return _read_durations(column)
    dates = _read_dates(column, date_format)
    return (dates - dates.min()) / np.timedelta64(1, "s")


def _read_durations(column: pd.Series) -> Float[np.ndarray, " rows"]:
    durations = pd.to_timedelta(column, errors="coerce").to_numpy()
    bad = np.isnat(durations) | ~matches(column, f"{_DURATION}|-?{_CLOCK}")
    refuse(column, bad, "cannot read {cell} as a duration. Write it like 2 days 03:04:05.")
    return (durations - durations.min()) / np.timedelta64(1, "s")


def _parse(column: pd.Series, formats: Sequence[str]) -> Shaped[np.ndarray, " rows"]:
    """Each cell in the first of the formats that fits it, in UTC, or NaT."""
    times = (pd.to_datetime(p, format=formats[0], errors="coerce", utc=True) for p in parts(column))
    dates = np.concatenate([part.dt.tz_localize(None) for part in times])
    if len(formats) > 1 and np.isnat(dates).any():
        return np.fmin(dates, _parse(column, formats[1:]))
    return dates


def _read_dates(column: pd.Series, date_format: str | None) -> Shaped[np.ndarray, " rows"]:
    readings: list[Sequence[str]] = [[date_format or "ISO8601"]]
    if date_format is None:
        if matches(column, r".*:\d\d,.*").any():  # A decimal comma in the seconds
            column = column.str.replace(r"(:\d\d),", r"\1.", regex=True)
        if all_match(column.head(1), r"[\d-]{10}/[\d-]{10}"):  # A week counts as its first day.
            column = column.str.replace(r"/[\d-]{10}$", "", regex=True)
        sample = column.iloc[:: len(column) // 100 + 1]
        if np.isnat(_parse(sample, ["ISO8601"])).any():
            readings += _READINGS
            failures = [np.isnat(_parse(sample, formats)).sum() for formats in readings]
            readings = [r for r, n in zip(readings, failures, strict=True) if n == min(failures)]
    parsed = {formats[0]: _parse(column, formats) for formats in readings}
    name, dates = min(parsed.items(), key=lambda item: np.isnat(item[1]).sum())
    remedy = "Correct it, or set data.date_format, as in data.date_format=%d.%m.%Y."
    bad = np.isnat(dates) | matches(column, "now|today")  # pandas takes these for the present.
    refuse(column, bad, f"cannot read {{cell}} as a time like the others. {remedy}")
    for other, rival in parsed.items():
        if (differ := rival != dates).any() and not np.isnat(rival).any():
            days = " or ".join(f"{pd.Timestamp(d[differ][0]):%d %B}" for d in (dates, rival))
            remedy = f"Set data.date_format={name} or {other}, then the time's format if any."
            refuse(column, differ, f"{{cell}} may be {days}. {remedy}")
    far = np.abs(dates - dates[0]) > np.timedelta64(51 * 365, "D")
    refuse(column, far & ("%y" in name), "the century is in doubt. Write years with four digits.")
    zoned = matches(column, r".*\d[T ]\d[\d:.]* ?(Z|[+-][\d:]+)") & (date_format is None)
    refuse(column, zoned != zoned[0], "only some times have a time zone. Give all or none.")
    return dates


def _refuse_disguised_dates(column: pd.Series, values: Float[np.ndarray, " rows"]) -> None:
    """Asks if the cells may be dates, and these would have another order or spacing."""
    for pattern, telltale in _DISGUISED.items():
        if (suspect := matches(column, telltale)).any():
            distinct = pd.Series(values, column).groupby(level=0).first().sort_values()
            steps = np.diff(_parse(distinct.index.to_series(), [pattern])) / np.timedelta64(1, "D")
            pace = steps / np.maximum(np.diff(distinct), 1e-9)  # NaN if a cell is no date.
            if len(pace) and (pace.min() < 0 or pace.max() > 1.15 * pace.min()):
                remedy = f"Set data.date_format={pattern} or data.date_format=number."
                refuse(column, suspect, f"{{cell}} may be a date. {remedy}")
