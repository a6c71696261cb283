"""Deciding what a training column is: an id, a number, a date, a category or of no use."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import SAMPLE_ROWS, Cells, as_text
from lit_d2l.data.tables.dates import PARTS, date_part, date_share, read_dates
from lit_d2l.data.tables.durations import COUNTED_IN
from lit_d2l.data.tables.levels import count_levels, in_order, read_levels
from lit_d2l.data.tables.limits import MAX_LEVELS
from lit_d2l.data.tables.names import name_key
from lit_d2l.data.tables.numbers import number_share, read_numbers
from lit_d2l.data.tables.schema import Column, Kind, TableOptions
from lit_d2l.data.tables.words import UNSPACED, read_words, words_to_keep

# With this share of its distinct values, a kind is the column's, and the other values are mistakes.
# 0, 1, 2 and "3+" stay below it, and are levels.
MOSTLY = 0.9
POOLED_LEVEL = "(other)"
#: Prose has this many words in a cell. With this many distinct cells, it is free text even if they repeat.
_PROSE, _MANY_TEXTS = 4, 256
_AS_NUMBERS = "--data.numbers with --data.junk missing keeps the numbers"
_DATE_AS_NUMBER = re.compile(r"[2-5]\d{4}(\.\d+)?|(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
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
    """Whether a column that `may_be_id` is one. Counting up tells only where no name can."""
    named = _named_as_id(cells.name) or (cells.name == "column_1" and _counts_rows(cells))
    if not named and not cells.is_text:
        return False
    text = as_text(cells.array).drop_null()
    if number_share(cells)[0] >= MOSTLY:
        starts = text.slice(0, SAMPLE_ROWS)
        padded = pc.any(pc.match_substring_regex(starts, r"^\s*0\d")).as_py()
        if (
            not (named or padded)
            or not pc.all(pc.match_substring_regex(starts, r"^\s*-?\d+(\.0)?\s*$")).as_py()
        ):
            return False
    elif not named and (date_share(cells) >= MOSTLY or _is_prose(cells) or _is_free_text(cells)):
        return False
    return len(text.unique()) >= (0.95 if named else 1) * len(cells.array)


def learn_column(cells: Cells, kind: Kind | None, options: TableOptions) -> Learned:
    """Read a column as the given kind, or as the kind that it looks like."""
    if kind is None and _holds_dates_as_numbers(cells):
        kind = "date"
    share, unit = number_share(cells) if kind in (None, "number") else (0.0, "")
    if kind is None and cells.is_text and not cells.sample:  # perhaps only "None" and "-", which are levels
        kind = "category"
    if kind is None and cells.junk and MOSTLY > share > 0.5 and _why_not_a_category(cells):
        kind = "number"  # or the column would be lost
    if kind == "number" or (kind is None and share >= MOSTLY):
        values = read_numbers(cells, unit)
        remark = f"read as times, in {COUNTED_IN[unit]}" if unit in COUNTED_IN else ""
        return Learned(Column(cells.name, "number", unit=unit), [values], _sameness(values), remark)
    if kind == "date" or (kind is None and date_share(cells) >= MOSTLY):
        dates, day_first = read_dates(cells, options.day_first)
        parts = {part: date_part(dates, part) for part in PARTS}
        parts = {part: values for part, values in parts.items() if part == "days" or _varies(values)}
        column = Column(cells.name, "date", day_first=day_first, parts=list(parts))
        return Learned(column, list(parts.values()), _sameness(parts["days"]))
    if kind == "text" or (kind is None and options.keeps_detail and share <= 0.5 and _is_free_text(cells)):
        return _learn_text(cells)
    return _learn_category(cells, options, inferred=kind is None, mixed=share > 0.5)


def _learn_text(cells: Cells) -> Learned:
    words = read_words(cells, words_to_keep(cells))
    useless = "" if (words != words[:, :1]).any() else "constant" if words.any() else "empty"
    return Learned(Column(cells.name, "text", words=len(words)), list(words), useless)


def _learn_category(cells: Cells, options: TableOptions, inferred: bool, mixed: bool) -> Learned:
    if inferred and (why := _why_not_a_category(cells)):
        return Learned(
            Column(cells.name, "category"),
            [],
            f"numbers mixed with text; {_AS_NUMBERS}" if mixed else why,
        )
    counts, common = count_levels(cells), options.max_levels
    kept = [level for level, _ in counts.most_common(max(common, MAX_LEVELS * options.keeps_detail))]
    pooled = len(counts) > len(kept)
    levels = in_order(kept[:common]) + in_order(kept[common:]) + [POOLED_LEVEL] * pooled
    codes = read_levels(cells, levels, pooled)
    remark = ""
    if mixed:
        remark = f"read as categories, for they mix numbers with text ({_AS_NUMBERS})"
    elif pooled:
        remark = f"kept the {len(kept):,} commonest levels and pooled the rest"
    elif len(kept) > common:
        remark = f"only the {common:,} commonest levels get an indicator (--data.max_levels)"
    column = Column(
        cells.name, "category", levels=levels, pooled=pooled, common=common if len(kept) > common else None
    )
    return Learned(column, [codes], _sameness(codes) if levels else "empty", remark)


def _distinct_and_filled(cells: Cells) -> tuple[int, int]:
    texts, index = cells.distinct
    counts = np.bincount(index)
    # A word for missing matters only if it recurs, which spares a look at each of a million texts.
    missing = [position for position in np.flatnonzero(counts > 1) if cells.is_missing(texts[position])]
    return len(texts) - len(missing), len(index) - int(counts[missing].sum())


def _is_free_text(cells: Cells) -> bool:
    """Prose that varies, or many short phrases that seldom repeat though their words do."""
    spaced = pc.replace_substring_regex(pa.array(cells.sample, pa.string()), f"{UNSPACED}{{1,2}}", r" \0 ")
    words = " ".join(spaced.to_pylist()).split()
    if len(words) < 2 * len(cells.sample):
        return False
    distinct, rows = _distinct_and_filled(cells)
    seldom_repeat, are_many = distinct > rows / 2 > 2, distinct > _MANY_TEXTS
    if len(words) >= _PROSE * len(cells.sample):
        return seldom_repeat or are_many
    return seldom_repeat and are_many and len(set(words)) < 0.75 * len(words)


def _why_not_a_category(cells: Cells) -> str:
    distinct, rows = _distinct_and_filled(cells)
    if distinct > rows / 2 > 2 and _is_prose(cells):
        return "free text"
    return "text that differs in nearly every row" if distinct >= 0.95 * rows > 4 else ""


def _named_as_id(name: str) -> bool:
    words = name_words(name)
    return bool(_ID_WORDS.intersection(words[:1] + words[-1:])) or name_key(name) in _ID_NAMES


def _counts_rows(cells: Cells) -> bool:
    texts = cells.texts()[:SAMPLE_ROWS]
    first = int(texts[0]) if re.fullmatch(r"\d{1,9}", texts[0].strip()) else None
    return (
        len(texts) >= 20
        and first is not None
        and all(text.strip() == str(n) for n, text in enumerate(texts, first))
    )


def _holds_dates_as_numbers(cells: Cells) -> bool:
    """A spreadsheet's 45657, or 20241231, is a date only where the name says so."""
    if "date" not in name_words(cells.name) or "to" in name_words(cells.name):  # as in "sales to date"
        return False
    texts = [text for text in cells.distinct[0] if not cells.is_missing(text)]
    return bool(texts) and all(map(_DATE_AS_NUMBER.fullmatch, texts))


def _is_prose(cells: Cells) -> bool:
    return sum(len(text.split()) for text in cells.sample) >= _PROSE * len(cells.sample)


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _sameness(values: np.ndarray) -> str:
    if _varies(values):
        return ""
    missing = np.isnan(values)
    return "empty" if missing.all() else "" if missing.any() else "constant"
