"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $5 and 37%."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import MISSING_VALUES, Cells, in_seconds
from lit_d2l.data.tables.codes import are_codes
from lit_d2l.data.tables.durations import COUNTED_IN, duration_unit, parse_duration, seconds_in

_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|[+-]?(?i:inf|infinity)", re.ASCII)
_DRESSED = re.compile(
    r"(?P<sign>[+-]?)(?P<currency>(?:[A-Z]{0,2}\$|[€£¥₹₩₽]) ?)?(?P<inner_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,400}\d)?[.,]?(?:[eE][+-]?\d+)?)(?P<trailing_sign>-?)"
    r" ?(?P<unit>[%‰°$€£¥₹₩₽]|°?[^\W\d_]{1,6}(?:/[^\W\d_]{1,3})?[23]?)?"
)
_MULTIPLIERS = {"k", "K", "M", "B", "bn", "mn"}  # 5k is not 5 of a unit
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{thousands}' ]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"  # the last is Indian
        rf"(?:[{mark}](\d*))?([eE][+-]?\d+)?"
    )
    for mark, thousands in (".,", ",.")
}
_MISSING = frozenset(form for word in MISSING_VALUES for form in (word, word.upper(), word.title())) | {"NaN"}
_MISSING_ARRAY = pa.array(sorted(_MISSING))
_NO_TEXT = pa.scalar(None, pa.string())


def parse_number(text: str, decimal: str) -> tuple[float, str] | None:
    """The value and the unit of one cell."""
    text = unicodedata.normalize("NFKC", text).strip().strip('"').replace("−", "-").replace("’", "'")
    if (decimal == "." or "." not in text) and _PLAIN.fullmatch(text):
        return float(text), ""
    bracketed = text.startswith("(") and text.endswith(")")
    cell = _DRESSED.fullmatch(text[1:-1] if bracketed else text)
    if not cell or cell["unit"] in _MULTIPLIERS or not (digits := _DIGITS[decimal].fullmatch(cell["digits"])):
        return None
    minuses = bracketed + (cell["sign"] + cell["inner_sign"] + cell["trailing_sign"]).count("-")
    whole, fraction, exponent = digits.groups("")
    value = float(re.sub(r"\D", "", whole) + f".{fraction}{exponent}")
    unit = (cell["currency"] or "").strip() + (cell["unit"] or "")
    return None if minuses > 1 else (-value if minuses else value, unit)


def parse_either(text: str) -> tuple[float, str] | None:
    """For telling numbers from words, while the decimal mark is still unknown."""
    return parse_number(text, ".") or parse_number(text, ",")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark under which more of the texts are numbers. 1.234 and 12 are numbers under both."""
    marked = [text for text in texts if "." in text or "," in text]
    points, commas = (sum(parse_number(text, mark) is not None for text in marked) for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def number_share(cells: Cells) -> tuple[float, str]:
    """The share of a column's distinct values that are numbers in one unit, and that unit."""
    if pa.types.is_duration(cells.array.type):
        return 1.0, "seconds"
    if are_codes(cells):
        return 0.0, ""
    if not cells.is_text or plain_numbers(cells.array) is not None or not cells.sample:
        return 1.0, ""
    written = {text: number[1] for text in cells.sample if (number := parse_either(text))}
    units = Counter(written.values())
    bare = units.pop("", 0)
    unit, count = units.most_common(1)[0] if units else ("", 0)
    if unit.isalpha() and count < bare:  # a stray 12b among house numbers
        unit = ""
    numbers = [text for text in written if written[text] in ("", unit)]
    durations = [text for text in cells.sample if parse_duration(text) is not None]
    if len(durations) > len(numbers) - (unit.lower() in ("am", "pm")):
        unit = duration_unit(durations)
        return cells.share([*durations, *(text for text in numbers if not written[text])]), unit
    return cells.share({*numbers, *(durations if seconds_in(unit) else ())}), unit


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """The fast way, for text that holds nothing but plain numbers and the usual words for missing."""
    # A cast that fails is slow, so look at a few cells first.
    start = (cell.strip() for cell in text.slice(0, 4).to_pylist() if cell)
    if not all(cell in _MISSING or _PLAIN.fullmatch(cell) for cell in start):
        return None
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        text = pc.ascii_trim_whitespace(text)
        return pc.if_else(pc.is_in(text, _MISSING_ARRAY), _NO_TEXT, text).cast(pa.float64())
    return None


def read_numbers(cells: Cells, unit: str) -> np.ndarray:
    """Float64 values, with NaN for what is missing or infinite. Any other text is junk."""
    if pa.types.is_duration(cells.array.type):
        values = in_seconds(cells.array).to_numpy(zero_copy_only=False) / (seconds_in(unit) or 1)
    elif unit in COUNTED_IN:
        values = _from_times(cells, unit)
    else:
        values = _from_text(cells, unit) if cells.is_text else cells.array.to_numpy(zero_copy_only=False)
    values = values.astype(np.float64, copy=False)
    if unit == "%" and not cells.training:
        _refuse_fractions(cells, values)
    return without_codes(values, cells.codes)


def without_codes(values: np.ndarray, codes: Iterable[str]) -> np.ndarray:
    """With NaN for what is infinite, or is one of the user's codes for a missing value."""
    missing = np.isinf(values)
    for code in coded_numbers(codes):
        missing |= values == code
    return np.where(missing, np.nan, values) if missing.any() else values


def coded_numbers(codes: Iterable[str]) -> list[float]:
    return sorted(float(code) for code in codes if _PLAIN.fullmatch(code))


def _refuse_fractions(cells: Cells, values: np.ndarray) -> None:
    """A spreadsheet that loses a column's format saves 37% as 0.37."""
    is_small = (np.abs(values) <= 1) & (values != 0)
    if (
        is_small.any()
        and not (np.abs(values) > 1).any()
        and not any("%" in text for text in cells.distinct[0])
    ):
        raise cells.error(
            is_small, "may be a fraction or a percentage", "", "write it with %, as in training"
        )


def _from_text(cells: Cells, unit: str) -> np.ndarray:
    if cells.decimal == "." and (plain := plain_numbers(cells.array)) is not None:
        return plain.to_numpy(zero_copy_only=False)
    decimal = decimal_mark(cells.sample[:100]) or cells.decimal or _mark_of_whole_column(cells)
    text = cells.array
    if decimal == ",":  # a point is then no longer plain
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    if (plain := plain_numbers(text)) is not None:
        return plain.to_numpy(zero_copy_only=False)

    texts, index = cells.distinct
    values, wrong = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    units = {"", unit, *re.findall(r"%|°?[^\W_]+", cells.name)}  # as in "Humidity (%)"
    for position, cell in enumerate(texts):
        if (number := parse_number(cell, decimal)) and number[1] in units:
            values[position] = number[0]
        elif seconds_in(unit) and (duration := parse_duration(cell, unit)) is not None:
            values[position] = duration
        else:
            wrong[position] = not cells.is_missing(cell)
    cells.discard(wrong, f"is not a number in {unit}" if unit else "is not a number")
    return values[index]


def _from_times(cells: Cells, unit: str) -> np.ndarray:
    texts, index = cells.distinct
    values = np.array([0 if text.strip() == "0" else parse_duration(text, unit) for text in texts], float)
    missing = np.array(list(map(cells.is_missing, texts)), bool)
    cells.discard(np.isnan(values) & ~missing, "is not a time or a duration, such as 22:20 or 2h 50m")
    return np.where(missing, np.nan, values)[index]


def _mark_of_whole_column(cells: Cells) -> str:
    texts, index = cells.distinct
    if decimal := decimal_mark(texts):
        return decimal
    readings = ({parse_number(text, mark) for mark in ".,"} - {None} for text in texts)
    if (ambiguous := np.array([len(values) > 1 for values in readings])).any():
        problem = "may have a decimal mark or a thousands mark"
        edit = "save the file with commas between cells and decimal points"
        raise cells.error(ambiguous[index], problem, "set --data.decimal to '.' or ','", edit)
    return "."
