"""Straight lines that carry a prediction on past the ends of its training range, where models go flat."""

from dataclasses import dataclass

import torch
from torch import Tensor

#: In widths of the training range. A line is followed this far, and a value past the second is a mistake.
_FOLLOWED, _BELIEVED = 3.0, 10.0


@dataclass(frozen=True)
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

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows as they would be at the edge, and the `(rows, 1)` rise from there."""
        (low, high), ends, slopes = (x.new_tensor(each).T for each in (self.ranges, self.ends, self.slopes))
        led, width = x[:, self.leaders], high - low
        slope = torch.where(led < low, slopes[0], torch.where(led > high, slopes[1], 0))
        edge = torch.where(slope != 0, torch.where(led < low, ends[0], ends[1]), x[:, self.columns])
        beyond, is_own = led - led.clamp(low, high), x.new_tensor(self.columns) == x.new_tensor(self.leaders)
        beyond = torch.where(is_own & (beyond.abs() < _BELIEVED * width), beyond, 0)
        rise = (slope * beyond.clamp(-_FOLLOWED * width, _FOLLOWED * width)).sum(1, keepdim=True)
        return x.scatter(1, torch.tensor(self.columns, device=x.device).expand_as(edge), edge), rise
