"""The levels of a category or of a class target, and the codes that stand for them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lit_d2l.data.tables.cells import MISSING_LEVELS, Cells
from lit_d2l.data.tables.names import level_key, loose_key

UNSEEN = -1
_COUNTRY_CODE = re.compile("[A-Z]{2}")


def count_levels(cells: Cells) -> Counter[str]:
    """The rows of each level, under its commonest spelling."""
    texts, index = cells.distinct
    counts = np.bincount(index, minlength=len(texts)).tolist()
    spellings: dict[str, str] = {}
    levels: Counter[str] = Counter()
    for _, text, count in sorted(zip((-count for count in counts), texts, counts, strict=True)):
        levels[spellings.setdefault(level_key(text), text.strip())] += count

    absent = MISSING_LEVELS | cells.codes
    missing = {level for key, level in spellings.items() if key in absent or loose_key(key) in cells.codes}
    if "NA" in missing and "na" not in cells.codes:
        others = levels.keys() - missing
        countries = sum(bool(_COUNTRY_CODE.fullmatch(level)) for level in others)
        if countries >= max(2, 0.75 * len(others)):  # Namibia, or North America
            missing.remove("NA")
    for level in missing:
        del levels[level]
    return levels


def in_order(levels: Sequence[str]) -> list[str]:
    """Numbers by value and words by alphabet, so that the order of the rows does not matter."""

    def rank(level: str) -> tuple[float, str]:
        key = level_key(level)
        return float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else np.inf, key

    return sorted(levels, key=rank)


def read_levels(cells: Cells, levels: Sequence[str], pooled: bool = False) -> np.ndarray:
    """Each cell's level, or `len(levels)` if it is missing. Any other is the pooled level, or UNSEEN."""
    texts, index = cells.distinct
    if pa.types.is_floating(cells.array.type):
        _refuse_lost_zeros(cells, levels)
    return np.array(list(map(level_coder(levels, pooled, cells.codes), texts)), np.int32)[index]


def level_coder(levels: Sequence[str], pooled: bool, missing: frozenset[str]) -> Callable[[str], int]:
    """Gives one text's code."""
    known, unknown = _codes_by_key(tuple(levels), missing), len(levels) - 1 if pooled else UNSEEN

    def code_of(text: str) -> int:
        key = level_key(text)
        return known[key] if key in known else known.get(loose_key(key), unknown)

    return code_of


@lru_cache(512)  # it takes longer than a few rows do, and for a long list longer than a chunk
def _codes_by_key(levels: tuple[str, ...], missing: frozenset[str]) -> dict[str, int]:
    # Unless it is a level, "None" is missing: pandas made it so in a DataFrame that training may have read.
    known = dict.fromkeys(MISSING_LEVELS | missing | {"none"}, len(levels))
    return known | {key(level): code for key in (loose_key, level_key) for code, level in enumerate(levels)}


def _refuse_lost_zeros(cells: Cells, levels: Sequence[str]) -> None:
    twins = [key for key, count in Counter(map(loose_key, levels)).items() if count > 1]
    texts, index = cells.distinct
    if twins and (unclear := np.isin(texts, twins)).any():
        problem = "may have lost a final 0, which tells two levels apart"
        raise cells.error(unclear[index], problem, "", "give the column as text")
