"""Straight lines that carry a prediction on past the ends of its training range, where models go flat."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_d2l.predictors.forest import is_plain

#: In widths of the training range. A line is followed this far, and a value past the second is a mistake.
_FOLLOWED, _BELIEVED = 3.0, 10.0


@dataclass
class Trend:
    """For each raw column, its range and the slopes below and above it, on the target's training scale.

    Attributes:
        leaders: The raw column that decides whether it is past an end: itself, or for a month, its date.
        ends: What it is set to there, below and above.
    """

    columns: list[int]
    leaders: list[int]
    ranges: list[list[float]]
    ends: list[list[float]]
    slopes: list[list[float]]

    def __post_init__(self) -> None:
        ranges, ends, slopes = (
            torch.tensor(each, dtype=torch.float64).T for each in (self.ranges, self.ends, self.slopes)
        )
        self._tensors = *ranges, ends, slopes, torch.tensor(self.columns), torch.tensor(self.leaders)

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows as they would be at the edge, and the `(rows, 1)` rise from there."""
        low, high, ends, slopes, columns, leaders = (each.to(x.device) for each in self._tensors)
        led, width = x.index_select(1, leaders), high - low
        if is_plain(x) and not ((led < low) | (led > high)).any():
            return x, x.new_zeros(len(x), 1)
        slope = torch.where(led < low, slopes[0], torch.where(led > high, slopes[1], 0))
        edge = torch.where(slope != 0, torch.where(led < low, ends[0], ends[1]), x.index_select(1, columns))
        beyond, is_own = led - led.clamp(low, high), columns == leaders
        beyond = torch.where(is_own & (beyond.abs() < _BELIEVED * width), beyond, 0)
        rise = (slope * beyond.clamp(-_FOLLOWED * width, _FOLLOWED * width)).sum(1, keepdim=True)
        return x.scatter(1, columns.expand_as(edge), edge), rise
