"""Dates as people write them, and the numbers that a model gets from one."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.names import loose_key

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:1[6-9]|2[0-9])\d\d"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?"  # a weekday
    rf"(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?|{_YEAR}-(?:0[1-9]|1[0-2])"
    rf"|\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d"
    rf"|(?:(?:0[1-9]|[12]\d|3[01])[-.]){{2}}\d\d"  # but 1.2.10 is a version, and 18.00.00 a time
    rf"|{_DAY}[-. ]+{_MONTH}[-, ]+(?:\d\d)?\d\d|{_MONTH}[- ](?:{_DAY},? )?{_YEAR})"
    rf"(?:(?:t|,? +)\d\d?:\d\d.{{0,24}})?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(?:[A-Za-z]{3,9},? )?(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b", re.ASCII)
_SERIAL = r"[1-7][0-9]{4}(\.[0-9]+)?"  # a spreadsheet's count of days, in a column known to hold dates
_SERIAL_ORIGIN = pd.Timestamp("1899-12-30")
_EPOCH = np.datetime64("1970-01-01", "us")

#: NumPy counts from 1970, which began on a Thursday. Its division leaves NaN for a missing date.
PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "days": lambda dates: (dates - _EPOCH) / np.timedelta64(1, "D"),
    "month": lambda dates: _since(dates, "Y", "M") + 1,
    "day": lambda dates: _since(dates, "M", "D") + 1,
    "weekday": lambda dates: (_since(dates, "W", "D") + 3) % 7,
    "hour": lambda dates: _since(dates, "D", "h") + _since(dates, "h", "m") / 60,
}


def _since(dates: np.ndarray, period: str, unit: str) -> np.ndarray:
    """The whole units since the period began."""
    return (dates.astype(f"M8[{unit}]") - dates.astype(f"M8[{period}]")) / np.timedelta64(1, unit)  # type: ignore[call-overload]


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.strip()))


def date_share(cells: Cells) -> float:
    """The share of a column's distinct values that look like dates."""
    texts = cells.sample if cells.is_text else []
    return cells.share(filter(is_date, texts)) if texts else 0.0


def date_part(dates: pd.DatetimeIndex | np.ndarray, part: str) -> np.ndarray:
    return PARTS[part](np.asarray(dates))


def read_dates(cells: Cells, day_first: bool | None) -> tuple[pd.DatetimeIndex, bool | None]:
    """The dates (in UTC where they have a zone), and whether the day is first if that is known."""
    has_coded_dates = any(re.match(r"\d{4}-", code) for code in cells.codes)
    if cells.is_text and not has_coded_dates and (iso := _from_iso(cells.array)) is not None:
        return iso, day_first

    distinct, index = cells.distinct
    texts = [unicodedata.normalize("NFKC", text).strip() for text in distinct]
    if year_last := {n: found for n, text in enumerate(texts) if (found := _YEAR_LAST.match(text))}:
        day_first = _day_is_first(cells, year_last) if day_first is None else day_first
        texts = [
            _with_year_first(year_last[n], day_first) if n in year_last else text
            for n, text in enumerate(texts)
        ]
    is_coded = cells.codes and any(loose_key(text) in cells.codes for text in distinct)
    if not is_coded and (iso := _from_iso(pa.array([t or None for t in texts], pa.string()))) is not None:
        return iso[index], day_first
    dates = _parsed_any_way(pd.Series(texts, dtype="str"))

    missing = np.zeros(len(distinct), bool)
    for position in np.flatnonzero(dates.isna() | bool(cells.codes)):
        missing[position] = cells.is_missing(distinct[position])
    order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
    cells.discard(dates.isna().to_numpy() & ~missing, f"is not a date{order}", "write it as YYYY-MM-DD")
    return pd.DatetimeIndex(dates.mask(missing))[index], day_first


def _from_iso(texts: pa.Array) -> pd.DatetimeIndex | None:
    """The fast way. Failing is slow, so it tries a few first."""
    with suppress(pa.ArrowInvalid):
        texts.slice(0, 16).cast(pa.timestamp("us"))
        return pd.DatetimeIndex(texts.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
    return None


def _with_year_first(found: re.Match[str], day_first: bool | None) -> str:
    """Rewrite 31/12/24 as 2024-12-31, so that no parser picks the order anew for each cell."""
    first, _, second, digits = found.groups()
    (day, month), year = (first, second) if day_first else (second, first), int(digits)
    if year < 100:
        year += 2000 if year < 69 else 1900  # as strptime does
    return f"{year}-{month:0>2}-{day:0>2}{found.string[found.end() :]}"


def _parsed_any_way(texts: pd.Series) -> pd.Series:
    serial = texts.str.fullmatch(_SERIAL)
    year_first = texts.str.match(r"\d{4}") & ~serial  # and not "now", which pandas accepts
    dates = _parsed(texts.where(year_first), "ISO8601")
    dates[serial] = _SERIAL_ORIGIN + pd.to_timedelta(texts[serial].astype(float), "D").dt.round("s")
    for form in ("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p"):
        unread = year_first & dates.isna()
        dates[unread] = _parsed(texts[unread], form)
    # The slow parser is for month names. Given a month over 12, it would swap it with the day.
    rest = texts[dates.isna() & ~texts.str.match(r"\d{4}.(1[3-9]|[2-9]\d)")]
    spelt_out = rest[[bool(_DATE.fullmatch(text)) for text in rest]]
    dates[spelt_out.index] = _parsed(spelt_out, "mixed")
    return dates


def _parsed(texts: pd.Series, form: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):  # about unknown zones, whose dates are reported as unread
        dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("us").copy()  # pandas 2 warns of writing to what .dt gave


def _day_is_first(cells: Cells, year_last: dict[int, re.Match[str]]) -> bool | None:
    first, second = np.array([(int(found[1]), int(found[3])) for found in year_last.values()]).T
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    if all(found[2] == "." for found in year_last.values()):  # nobody writes the month first with dots
        return True
    if (first == second).all():
        return None
    ambiguous = np.isin(cells.distinct[1], np.array(list(year_last))[first != second])
    flags = "set --data.day_first to true or false"
    raise cells.error(ambiguous, "may have the day or the month first", flags, "write dates as YYYY-MM-DD")
