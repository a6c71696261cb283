"""Deciding what a training column is: an id, a number, a date, a category or of no use."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lit_d2l.data.tables.cells import Cells, as_text
from lit_d2l.data.tables.dates import PARTS, date_part, date_share, read_dates
from lit_d2l.data.tables.levels import count_levels, in_order, read_levels
from lit_d2l.data.tables.names import listed, name_key
from lit_d2l.data.tables.numbers import number_share, read_numbers
from lit_d2l.data.tables.schema import Column, Kind, TableOptions
from lit_d2l.errors import UsageError

# With this share of its distinct values, a kind is the column's, and the other values are mistakes.
# 0, 1, 2 and "3+" stay below it, and are levels.
MOSTLY = 0.9
POOLED_LEVEL = "(other)"
_ID_WORDS = {"id", "uuid", "guid"}
_ID_NAMES = {"index", "idx", "key", "row", "rownumber", "rownames", "no", "no.", "nr", "#", "unnamed:0"}


@dataclass(frozen=True)
class Learned:
    column: Column
    features: list[np.ndarray]
    useless: str = ""  # why the column gives no features
    remark: str = ""


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def may_be_id(name: str, position: int) -> bool:
    return position == 0 or _named_as_id(name)


def is_id(cells: Cells) -> bool:
    """Whether a column that `may_be_id` is one. Counting up is not enough: a real x may do that."""
    named = _named_as_id(cells.name)
    if number_share(cells)[0] >= MOSTLY:
        padded = any(re.match(r"\s*0\d", text) for text in cells.sample)
        if not (named or padded) or not all(
            re.fullmatch(r"\s*-?\d+(\.0)?\s*", text) for text in cells.sample
        ):
            return False
    elif not named and (date_share(cells) >= MOSTLY or _is_prose(cells)):
        return False
    distinct = len(as_text(cells.array).drop_null().unique())
    return distinct >= (0.95 if named else 1) * len(cells.array)


def learn_column(cells: Cells, kind: Kind | None, options: TableOptions) -> Learned:
    """Read a column as the given kind, or as the kind that it looks like."""
    share, unit = number_share(cells) if kind in (None, "number") else (0.0, "")
    if kind is None and cells.is_text and not cells.sample:  # perhaps only "None" and "-", which are levels
        kind = "category"
    if kind == "number" or (kind is None and share >= MOSTLY):
        values = read_numbers(cells, unit)
        return Learned(Column(cells.name, "number", unit=unit), [values], _sameness(values))
    if kind == "date" or (kind is None and date_share(cells) >= MOSTLY):
        dates, day_first = read_dates(cells, options.day_first)
        parts = {part: date_part(dates, part) for part in PARTS}
        parts = {part: values for part, values in parts.items() if part == "days" or _varies(values)}
        column = Column(cells.name, "date", day_first=day_first, parts=list(parts))
        return Learned(column, list(parts.values()), _sameness(parts["days"]))
    return _learn_category(cells, options.max_levels, inferred=kind is None, mixed=share > 0.5)


def check_for_missing_codes(numbers: Mapping[str, np.ndarray]) -> None:
    """Stop at a value such as -200 that is frequent, and far from the rest, in several columns."""
    suspects: dict[float, list[str]] = defaultdict(list)
    for name, column in numbers.items():
        sample = column[:: len(column) // 20_000 + 1]
        values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        if len(values) < 3:
            continue
        for end, rest in ((0, values[1:]), (-1, values[:-1])):
            code, low, high = float(values[end]), float(rest[0]), float(rest[-1])
            # Zero and small positive values are real far more often than they are codes.
            plausible = code.is_integer() and (code < 0 or code >= 9) and (len(rest) > 3 or abs(code) >= 99)
            if (
                plausible
                and counts[end] >= max(3, len(sample) / 200)
                and abs(code - float(rest[end])) > high - low
            ):
                suspects[code].append(name)
    if codes := [code for code, names in suspects.items() if len(names) > 1]:
        spelt = ", ".join(f"{code:.0f}" for code in codes[:5])
        raise UsageError(
            f"{codes[0]:.0f} is frequent and far from the other values in {listed(suspects[codes[0]], 3)}: set"
            f" --data.missing '[{spelt}]' if it stands for a missing value, or --data.missing '[]' to keep it"
        )


def _learn_category(cells: Cells, max_levels: int, inferred: bool, mixed: bool) -> Learned:
    counts = count_levels(cells)
    unused = Column(cells.name, "category")
    if inferred and len(counts) > counts.total() / 2 > 2 and _is_prose(cells):
        return Learned(unused, [], "free text")
    if inferred and len(counts) >= 0.95 * counts.total() > 4:
        return Learned(unused, [], "text that differs in nearly every row")
    pooled = len(counts) > max_levels
    levels = in_order([level for level, _ in counts.most_common(max_levels)]) + [POOLED_LEVEL] * pooled
    codes = read_levels(cells, levels, pooled)
    remark = ""
    if mixed:
        remark = "read as categories, for they mix numbers with text (see --data.numbers)"
    elif pooled:
        remark = f"kept the {max_levels} commonest levels and pooled the rest (--data.max_levels)"
    column = Column(cells.name, "category", levels=levels, pooled=pooled)
    return Learned(column, [codes], _sameness(codes) if levels else "empty", remark)


def _named_as_id(name: str) -> bool:
    words = name_words(name)
    return bool(_ID_WORDS.intersection(words[:1] + words[-1:])) or name_key(name) in _ID_NAMES


def _is_prose(cells: Cells) -> bool:
    return sum(len(text.split()) for text in cells.sample) >= 4 * len(cells.sample)


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _sameness(values: np.ndarray) -> str:
    if _varies(values):
        return ""
    missing = np.isnan(values)
    return "empty" if missing.all() else "" if missing.any() else "constant"
