"""The rows of a built-in data set as several folds see them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.loaders import Rule, Take, TensorBatches
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import join_folds
from lit_d2l.data.weighting import drawn
from lit_d2l.seeding import Purpose, numpy_generator

#: Finished rows are kept only up to this size; past it, more folds cost no more memory.
KEPT_BYTES = 128 * 2**20
#: Maps raw `(rows, ...)` and `choices`, eight uniform numbers for each row, to changed rows.
Augment = Callable[..., Tensor]


class FoldView:
    """Gathers finished rows on one device, for `folds`: a data module for each."""

    def __init__(
        self,
        rows: Rows,
        folds: Sequence[Any],
        device: torch.device,
        briefly: bool = False,
        are_new: bool = False,
    ) -> None:
        self._folds, self._data, self._device = folds, folds[0], device
        self._statistics = {k: t.to(device) for k, t in join_folds([f.statistics for f in folds]).items()}
        (self._x, self._y), self._weights = rows.on(device), rows.weights
        self._width, self._first_rows = self._data.task.inputs, None
        marks = [None if are_new else self._data.scaling.marks(rows, fold.split.train) for fold in folds]
        self._marks = None if marks[0] is None else torch.stack(marks).to(device)  # type: ignore[arg-type]
        is_small = 4 * len(folds) * len(rows) * self._width <= KEPT_BYTES
        if self._data.scaling.is_costly and is_small and not briefly:
            x, y = (raw.expand(len(folds), *raw.shape) for raw in (self._x, self._y))
            x, y = self._finish(x, y, self._marks)
            self._x, self._y = x.flatten(0, 1), y.flatten(0, 1)
            self._first_rows = torch.arange(len(folds), device=device).unsqueeze(1) * len(rows)

    def training(self, *_: Any) -> TensorBatches:
        """The order and the augmentation depend only on the seed, the fold's number and the epoch."""
        seed, splits = self._data.seed, [fold.split for fold in self._folds]

        def plan(epoch: int) -> tuple[list[np.ndarray], Take]:
            orders = [
                self._order(s.train, numpy_generator(seed, Purpose.ORDER, s.number, epoch)) for s in splits
            ]
            if self._data.augment is None:
                return orders, self._take
            chances = [numpy_generator(seed, Purpose.AUGMENTATION, s.number, epoch) for s in splits]
            return orders, partial(self._take, chances=chances)

        return TensorBatches(plan, [fold.rule for fold in self._folds], self._width, self._device)

    def _order(self, rows: np.ndarray, chance: np.random.Generator) -> np.ndarray:
        rows = chance.permutation(rows)
        return (
            rows if self._weights is None else chance.permutation(drawn(rows, self._weights, chance.random()))
        )

    def evaluation(self, rows: Sequence[np.ndarray], *_: Any, by_weight: bool = True) -> TensorBatches:
        rows = [drawn(numbers, self._weights) for numbers in rows] if by_weight else rows
        rules = [Rule(len(numbers), self._data.evaluated_rows) for numbers in rows]
        return TensorBatches(lambda _: (rows, self._take), rules, self._width, self._device, is_fixed=True)

    def _take(self, index: Tensor, chances: Sequence[np.random.Generator] = ()) -> tuple[Tensor, Tensor]:
        flat = (index if self._first_rows is None else index + self._first_rows).reshape(-1)
        x = self._x.index_select(0, flat)
        if chances:  # while images are still bytes
            choices = np.concatenate([chance.random((index.shape[1], 8), np.float32) for chance in chances])
            x = self._data.augment(x, choices=choices)
        x, y = x.unflatten(0, index.shape), self._y.index_select(0, flat).unflatten(0, index.shape)
        if self._first_rows is not None:
            return x, y
        return self._finish(
            x, y, None if self._marks is None else self._marks.take_along_dim(index[..., None], 1)
        )

    def _finish(self, x: Tensor, y: Tensor, marks: Tensor | None) -> tuple[Tensor, Tensor]:
        scaling = self._data.scaling
        finished_y = scaling.target(y, self._statistics) if y.is_floating_point() else y
        if marks is None:
            return scaling.features(x, self._statistics), finished_y
        return scaling.training_features(x, self._statistics, marks), finished_y
