"""Which features a table gives. Like its list of levels, this goes by the whole table and by no target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from lit_d2l.data.table_scaling import sample_of
from lit_d2l.data.tables.limits import MAX_LEVELS

#: Ramps cost time, so a table with many numbers shares out this many, or as many as twelve numbers ask for.
_RAMP_BUDGET, _NUMBERS_AT_FULL_DETAIL = 384, 12
#: Looking for codes costs time, so columns × classes is bounded. Names like these come first.
_CODE_BUDGET, _CODE_NAME = 128, re.compile(r"code|zip|post|id\b|no\b|nr\b|number", re.IGNORECASE)
_FEW_VALUES, _FIRST_ROWS = 20, 1000
#: On average, beside the commonest value, which among amounts is often 0.
_ROWS_FOR_A_VALUE = 2.5
#: An id with more values than this may have fewer rows for each.
_MANY_IDS = 256


@dataclass(frozen=True)
class FeatureLayout:
    """The features beyond the numbers themselves.

    Attributes:
        gaps: For each raw column, whether any of its values is missing.
        ramps: For each number, how many ramps it has.
        codes: The sorted values of each number that may be a code.
        repeated_id: The raw column of an id that has several rows.
        levels_by_fold: Whether a level is unseen if a fold's rows lack it, or only if the table does.
        vocabularies: For each free text, the terms that may get a weight, as hashes.
    """

    gaps: list[bool]
    ramps: list[int]
    codes: dict[int, list[float]] = field(default_factory=dict)
    repeated_id: int | None = None
    levels_by_fold: bool = False
    vocabularies: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, x: Tensor, levels: Sequence[int], most_ramps: int) -> "FeatureLayout":
        raw, numbers = x.numpy(), x.shape[1] - len(levels)
        highest = raw.max(0)  # NaN where a number is missing
        gaps = np.concatenate([np.isnan(highest[:numbers]), highest[numbers:] >= levels])
        share = max(_RAMP_BUDGET, _NUMBERS_AT_FULL_DETAIL * most_ramps) // max(numbers, 1)
        wanted = min(most_ramps, share)
        ramps = _steps(raw[: 4 * wanted + 1, :numbers])
        if len(unsure := np.flatnonzero(ramps < wanted)):  # most numbers show enough values in a few rows
            ramps[unsure] = _steps(raw[np.ix_(sample_of(np.arange(len(raw)), x.shape[1]), unsure)])
        ramps = ramps.clip(max=wanted)
        return cls(gaps.tolist(), np.where(ramps > 1, ramps, 0).tolist())  # one would repeat the number


def possible_codes(
    x: np.ndarray, names: dict[int, str], ramps: Sequence[int], outputs: int, repeated_id: int | None
) -> dict[int, list[float]]:
    """Of the named columns, those with repeating whole numbers, too many for a ramp each."""
    codes: dict[int, list[float]] = {}
    first = x[:_FIRST_ROWS, : len(ramps)]
    are_whole = (np.isnan(first) | (first == np.floor(first))).all(0)
    for n in sorted(names, key=lambda n: not _CODE_NAME.search(names[n])):
        if are_whole[n] and (len(codes) + 1) * outputs <= _CODE_BUDGET:
            values, counts = np.unique(x[~np.isnan(x[:, n]), n], return_counts=True)
            repeats = len(values) and counts.sum() - counts.max() >= _ROWS_FOR_A_VALUE * len(values)
            if (
                (repeats or (n == repeated_id and len(values) > _MANY_IDS))
                and max(ramps[n] + 1, _FEW_VALUES) < len(values) <= MAX_LEVELS
                and not (values % 1).any()
            ):
                codes[n] = values.tolist()
    return codes


def _steps(columns: np.ndarray) -> np.ndarray:
    """One less than each column's number of distinct values."""
    return (np.diff(np.sort(columns.T)) > 0).sum(1)
