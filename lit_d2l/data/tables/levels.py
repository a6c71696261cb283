"""The levels of a category or of a class target, and the codes that stand for them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lit_d2l.data.tables.cells import MISSING_LEVELS, Cells
from lit_d2l.data.tables.names import level_key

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

    missing = {spellings[key] for key in (MISSING_LEVELS | cells.codes) & spellings.keys()}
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
    # Unless it is a level, "None" is missing: pandas made it so in a DataFrame that training may have read.
    known = dict.fromkeys(MISSING_LEVELS | cells.codes | {"none"}, len(levels))
    known |= {level_key(level): code for code, level in enumerate(levels)}
    unknown = len(levels) - 1 if pooled else UNSEEN
    texts, index = cells.distinct
    return np.array([known.get(level_key(text), unknown) for text in texts], np.int32)[index]
