"""From a table's numbers and category codes to features, and its target to a scale that trains well."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics
from lit_d2l.nn.members import spread

_MEASURED_CELLS = 2**23  # past this, statistics come from evenly spaced training rows


class TableScaling(Scaling):
    """Standardises numbers, fills in their mean where they are missing, and one-hot encodes categories.

    A column or level that does not vary among a fold's training rows is 0 for that fold, since nothing
    was learned about it.
    """

    is_costly = True

    def __init__(self, numbers: int, levels: Sequence[int], scale_target: bool) -> None:
        self.numbers, self._scale_target = numbers, scale_target
        widths = torch.tensor([count + 1 for count in levels], dtype=torch.int64)  # one more for "missing"
        self._first_columns = widths.cumsum(0) - widths
        self._indicators = int(widths.sum())
        self.inputs = numbers + self._indicators

    def measure(self, rows: Rows, train: np.ndarray) -> Statistics:
        x = rows.x[train[:: 1 + len(train) * rows.x.shape[1] // _MEASURED_CELLS]]
        mean, scale = _mean_and_scale(x[:, : self.numbers])
        codes = rows.x[:, self.numbers :][train].long()
        seen = torch.bincount((codes + self._first_columns)[codes >= 0], minlength=self._indicators) > 0
        statistics = {"mean": mean, "scale": scale, "seen": seen.float()[None]}
        if self._scale_target and rows.labels is None:
            target_mean, target_scale = _mean_and_scale(rows.targets[train])
            statistics |= {"target_mean": target_mean, "target_scale": target_scale}
        return statistics

    def features(self, x: Tensor, statistics: Statistics) -> Tensor:
        numbers = (x[..., : self.numbers] - statistics["mean"]) * statistics["scale"]
        numbers = torch.where(numbers.isnan(), 0, numbers).float()
        if not self._indicators:
            return numbers
        codes = x[..., self.numbers :].long()
        columns = codes.clamp(min=0) + self._first_columns.to(x.device)
        indicators = numbers.new_zeros(*x.shape[:2], self._indicators).scatter_(
            2, columns, (codes >= 0).float()
        )
        return torch.cat([numbers, indicators.mul_(statistics["seen"])], dim=2)

    def target(self, y: Tensor, statistics: Statistics) -> Tensor:
        if "target_mean" in statistics:
            y = (y - statistics["target_mean"]) * statistics["target_scale"]
        return y.float()

    def in_target_units(self, values: Tensor, statistics: Statistics) -> Tensor:
        if "target_mean" not in statistics:
            return values
        mean, scale = (spread(statistics[name], values.shape[0]) for name in ("target_mean", "target_scale"))
        return values * torch.where(scale > 0, 1 / scale, 0) + mean


def _mean_and_scale(columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and 1/std as `(1, columns)`, ignoring NaN. A constant column's scale is 0."""
    mean = columns.nanmean(0, keepdim=True).nan_to_num()
    std = (columns - mean).square().nanmean(0, keepdim=True).sqrt()
    varies = std > mean.abs() * 1e-14  # more than the rounding error of the mean
    return mean, torch.where(varies, 1 / std, 0)
