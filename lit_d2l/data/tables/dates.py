"""Dates as people write them, and the numbers that a model gets from one."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from lit_d2l.data.tables.cells import Cells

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
_YEAR_LAST = r"^([A-Za-z]{3,9},? )?([0-9]{1,2})([-/.])([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})\b"
_SERIAL = r"[1-7][0-9]{4}(\.[0-9]+)?"  # a spreadsheet's count of days, in a column known to hold dates
_SERIAL_ORIGIN = pd.Timestamp("1899-12-30")
_EPOCH = np.datetime64("1970-01-01", "us")

PARTS: dict[str, Callable[[pd.DatetimeIndex], pd.Index]] = {
    "days": lambda dates: (dates - _EPOCH) / np.timedelta64(1, "D"),
    "month": lambda dates: dates.month,
    "day": lambda dates: dates.day,
    "weekday": lambda dates: dates.day_of_week,
    "hour": lambda dates: dates.hour + dates.minute / 60,
}


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.strip()))


def date_share(cells: Cells) -> float:
    """The share of a column's distinct values that look like dates."""
    texts = cells.sample if cells.is_text else []
    return cells.share(filter(is_date, texts)) if texts else 0.0


def date_part(dates: pd.DatetimeIndex, part: str) -> np.ndarray:
    return np.asarray(PARTS[part](dates), np.float64)


def read_dates(cells: Cells, day_first: bool | None) -> tuple[pd.DatetimeIndex, bool | None]:
    """The dates (in UTC where they have a zone), and whether the day is first if that is known."""
    if cells.is_text and not cells.codes:
        with suppress(pa.ArrowInvalid):  # the fast way, for ISO dates. Failing is slow, so try a few first
            cells.array.slice(0, 16).cast(pa.timestamp("us"))
            return pd.DatetimeIndex(cells.array.cast(pa.timestamp("us")).to_pandas()), day_first

    distinct, index = cells.distinct
    texts = pd.Series(distinct, dtype="str").str.normalize("NFKC").str.strip()
    if (year_last := texts.str.match(_YEAR_LAST)).any():
        texts[year_last], day_first = _with_year_first(texts[year_last], day_first, cells)
    dates = _parsed_any_way(texts)

    missing = np.zeros(len(distinct), bool)
    for position in np.flatnonzero(dates.isna() | bool(cells.codes)):
        missing[position] = cells.is_missing(distinct[position])
    order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
    cells.discard(dates.isna().to_numpy() & ~missing, f"is not a date{order}", "write it as YYYY-MM-DD")
    return pd.DatetimeIndex(dates.mask(missing))[index], day_first


def _with_year_first(texts: pd.Series, day_first: bool | None, cells: Cells) -> tuple[pd.Series, bool | None]:
    """Rewrite 31/12/24 as 2024-12-31, so that no parser picks the order anew for each cell."""
    fields = texts.str.extract(_YEAR_LAST, flags=re.ASCII)
    day_first = _day_is_first(cells, fields) if day_first is None else day_first
    day, month = (fields[1], fields[3]) if day_first else (fields[3], fields[1])
    year = fields[4].astype(int)
    year = year.where(year >= 100, year + np.where(year < 69, 2000, 1900))  # as strptime does
    clock = texts.str.replace(_YEAR_LAST, "", regex=True)
    return year.astype(str) + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock, day_first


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


def _day_is_first(cells: Cells, fields: pd.DataFrame) -> bool | None:
    first, second = fields[1].astype(int), fields[3].astype(int)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    if (fields[2] == ".").all():  # nobody writes the month first with dots
        return True
    if (first == second).all():
        return None
    ambiguous = np.isin(cells.distinct[1], fields.index[first != second])
    flags = "set --data.day_first to true or false"
    raise cells.error(ambiguous, "may have the day or the month first", flags, "write dates as YYYY-MM-DD")
