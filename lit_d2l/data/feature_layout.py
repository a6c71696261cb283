"""Which features a table gives. Like its list of levels, this goes by the whole table and by no target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lit_d2l.data.table_scaling import sample_of

#: Ramps cost time, so a table with many numbers shares out this many, or as many as twelve numbers ask for.
_RAMP_BUDGET, _NUMBERS_AT_FULL_DETAIL = 384, 12


@dataclass(frozen=True)
class FeatureLayout:
    """The features beyond the numbers themselves.

    Attributes:
        gaps: For each raw column, whether any of its values is missing.
        ramps: For each number, how many ramps it has.
    """

    gaps: list[bool]
    ramps: list[int]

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


def _steps(columns: np.ndarray) -> np.ndarray:
    """One less than each column's number of distinct values."""
    return (np.diff(np.sort(columns.T)) > 0).sum(1)
