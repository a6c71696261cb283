"""A table's raw rows as indicators can take them: with the rare levels pooled, and without free text."""

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.table_scaling import TableScaling, TargetScale
from lit_d2l.data.tables import Schema


class Narrowing:
    """Maps raw `(..., columns)` to `(..., width)`.

    Attributes:
        levels: For each category, how many levels it is left with.
        many_levels: For the raw column of each one that loses some, how many it had.
    """

    def __init__(self, schema: Schema) -> None:
        categories, self.numbers = schema.of_kind("category"), len(schema.number_names)
        self.width = self.numbers + len(categories)
        self.levels = [len(c.levels) if c.common is None else c.common + 1 for c in categories]
        self.many_levels = {n: len(c.levels) for n, c in enumerate(categories, self.numbers) if c.common}
        self.is_needed = bool(self.many_levels or schema.of_kind("text"))

    def __call__(self, x: Tensor) -> Tensor:
        if not self.many_levels:
            return x[..., : self.width]
        pieces, start = list[Tensor](), 0
        for n, count in self.many_levels.items():
            codes, pool = x[..., n : n + 1], self.levels[n - self.numbers] - 1
            pooled = torch.where(codes < 0, pool, codes.clamp(max=pool)) + (codes == count).to(codes.dtype)
            pieces, start = [*pieces, x[..., start:n], pooled], n + 1
        return torch.cat(
            [piece for piece in (*pieces, x[..., start : self.width]) if piece.shape[-1]], dim=-1
        )


class PlainScaling(TableScaling):
    """The textbook's features, of which neither rare levels nor free text are part."""

    def __init__(self, narrowing: Narrowing, target_scale: TargetScale, standardises: bool) -> None:
        super().__init__(narrowing.numbers, narrowing.levels, target_scale)
        self._narrowed, self._standardises = narrowing, standardises

    def measure_features(self, x: Tensor, train: np.ndarray) -> Statistics:
        return super().measure_features(self._narrowed(x), train)

    def features(self, x: Tensor, statistics: Statistics) -> Tensor:
        features = super().features(self._narrowed(x), statistics)
        if self._standardises:
            return features
        numbers = x[..., : self.numbers]
        numbers = torch.where(numbers.isnan(), statistics["mean"], numbers).float()
        return torch.cat([numbers, features[..., self.numbers :]], dim=2)
