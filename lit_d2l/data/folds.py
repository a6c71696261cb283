"""The rows of a data set as several folds see them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics

#: Finished rows are kept only up to this size; past it, more folds cost no more memory.
KEPT_BYTES = 128 * 2**20


class FoldView:
    """Gathers finished rows for each fold, on one device."""

    def __init__(
        self,
        rows: Rows,
        scaling: Scaling,
        statistics: Statistics,
        folds: int,
        inputs: int,
        device: torch.device,
    ) -> None:
        self.folds, self.inputs, self.device = folds, inputs, device
        self._scaling = scaling
        self.statistics = {name: value.to(device) for name, value in statistics.items()}
        self._x, self._y = rows.on(device)
        self._first_rows = None
        if scaling.is_costly and 4 * folds * len(rows) * inputs <= KEPT_BYTES:
            x, y = self._finish(*(raw.expand(folds, *raw.shape) for raw in (self._x, self._y)))
            self._x, self._y = x.flatten(0, 1), y.flatten(0, 1)
            self._first_rows = torch.arange(folds, device=device).unsqueeze(1) * len(rows)

    def take(self, index: Tensor, change: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Finished `x` and `y` for `(folds, rows)` row numbers, each as `(folds, rows, ...)`.

        `change` gets the rows as they are held, so that images are augmented while they are still bytes.
        """
        flat = (index if self._first_rows is None else index + self._first_rows).reshape(-1)
        x = self._x.index_select(0, flat)
        x = (x if change is None else change(x)).unflatten(0, index.shape)
        y = self._y.index_select(0, flat).unflatten(0, index.shape)
        return self._finish(x, y) if self._first_rows is None else (x, y)

    def _finish(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        finished_y = self._scaling.target(y, self.statistics) if y.is_floating_point() else y
        return self._scaling.features(x, self.statistics), finished_y


def padded_index(rows: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Each fold's row numbers as one `(folds, rows)` tensor. A short fold repeats its last row."""
    index = np.empty((len(rows), max(map(len, rows))), dtype=np.int64)
    for line, numbers in zip(index, rows, strict=True):
        line[: len(numbers)] = numbers
        line[len(numbers) :] = numbers[-1]
    return torch.from_numpy(index).to(device, non_blocking=True)
