"""From a table's numbers and category codes to plain features, and its target to a scale that trains well."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics
from lit_d2l.data.target_scaling import mean_and_scale, measure_target, scaled_target

TargetScale = Literal["own", "standard", "log"]
_MEASURED_CELLS, _FEWEST_MEASURED_ROWS = 2**21, 4096


def sample_of(rows: np.ndarray, columns: int) -> np.ndarray:
    """Enough of `rows` for statistics. They are drawn, since even steps could keep to one hour of the day."""
    count = max(_MEASURED_CELLS // columns, _FEWEST_MEASURED_ROWS)
    return (
        rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    )


class TableScaling(Scaling):
    """Standardises numbers, fills in their mean where they are missing, and one-hot encodes categories.

    A column or level that does not vary among a fold's training rows is 0 for that fold, since nothing
    was learned about it.

    Attributes:
        columns: For each feature, the raw column that it comes from.
        ramps: How many of the last features are pieces of a piecewise-linear encoding.
    """

    is_costly = True
    ramps = 0

    def __init__(self, numbers: int, levels: Sequence[int], target_scale: TargetScale) -> None:
        self.numbers, self._target_scale = numbers, target_scale
        widths = torch.tensor([count + 1 for count in levels], dtype=torch.int64)  # one more for "missing"
        self._first_columns = widths.cumsum(0) - widths
        self._indicators = int(widths.sum())
        self.columns = [*range(numbers), *(torch.repeat_interleave(widths) + numbers).tolist()]

    @property
    def inputs(self) -> int:
        return len(self.columns)

    def measure(self, rows: Rows, train: np.ndarray) -> Statistics:
        statistics = self.measure_features(rows.x, train)
        if self._target_scale != "own" and rows.labels is None:
            statistics |= measure_target(rows.targets[train], log=self._target_scale == "log")
        return statistics

    def measure_features(self, x: Tensor, train: np.ndarray) -> Statistics:
        mean, scale = mean_and_scale(x[sample_of(train, x.shape[1]), : self.numbers])
        return {"mean": mean, "scale": scale, "seen": (self.level_counts(x, train) > 0).float()[None]}

    def level_counts(self, x: Tensor, train: np.ndarray) -> Tensor:
        """The training rows of each level, "missing" included. A sample would overlook the rare ones."""
        counts = torch.zeros(self._indicators, dtype=torch.int64)
        for block in torch.from_numpy(train).split(_FEWEST_MEASURED_ROWS):
            codes = x[:, self.numbers :].index_select(0, block).long()  # training has no unseen level
            counts += torch.bincount((codes + self._first_columns).flatten(), minlength=self._indicators)
        return counts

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

    def without_ramps(self, x: Tensor, statistics: Statistics) -> Tensor:
        """The `features` that trees read."""
        return self.features(x, statistics)

    def target(self, y: Tensor, statistics: Statistics) -> Tensor:
        return (scaled_target(y, statistics) if "target_scale" in statistics else y).float()
