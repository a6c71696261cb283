"""Cells that look like numbers and would lose their identity as floats: 1.10 beside 1.1, or 19 digits."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import SAMPLE_ROWS, Cells

_EXACT_BELOW = 2**53
_VERSION = re.compile(r"\d+(\.[1-3]?\d)?")  # but 1.05 and 1.50 are amounts
_WHOLE = re.compile(r"[+-]?\d{1,300}")


def may_be_codes(text: pa.Array, numbers: np.ndarray) -> bool:
    """A quick look at a chunk of plain numbers, for whether its text is worth keeping."""
    if (np.abs(numbers[:: len(numbers) // SAMPLE_ROWS + 1]) >= _EXACT_BELOW).any():
        return True
    first = (text[0].as_py() or "0.0").strip() if len(text) else ""
    return "." in first and bool(_VERSION.fullmatch(first) and pc.any(pc.ends_with(text, ".10")).as_py())


def are_codes(cells: Cells) -> bool:
    if pa.types.is_integer(cells.array.type):
        ends = pc.min_max(cells.array).as_py().values()
        return any(abs(end or 0) > _EXACT_BELOW for end in ends) and _are_long_codes(cells)
    return cells.is_text and (_are_versions(cells) or _are_long_codes(cells))


def _are_versions(cells: Cells) -> bool:
    texts = set(map(str.strip, cells.sample))
    if not all(map(_VERSION.fullmatch, texts)):
        return False
    return any(text.endswith(".10") and text[:-1] in texts for text in texts)


def _are_long_codes(cells: Cells) -> bool:
    """Long numbers that neither repeat nor collide, such as times in nanoseconds, remain amounts."""
    if not all(_WHOLE.fullmatch(text.strip()) for text in cells.sample):
        return False
    whole = set(map(int, cells.sample))
    rounded = set(map(float, whole))
    repeat = 2 * len(cells.distinct[0]) <= len(cells.array) if rounded != whole else False
    return repeat or len(rounded) < len(whole)
