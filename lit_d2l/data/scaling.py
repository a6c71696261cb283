"""From raw rows to what a net trains on, by statistics that each fold takes from its own training rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.rows import Rows

#: Named tensors. As measured they have any shape, and in use a first axis of folds.
Statistics = dict[str, Tensor]


class Scaling:
    """Leaves rows as they are, and shows what a subclass may change."""

    #: Whether finished rows are worth keeping, rather than made again for each batch.
    is_costly = False

    def measure(self, rows: Rows, train: np.ndarray) -> Statistics:
        """One fold's statistics."""
        return {}

    def features(self, x: Tensor, statistics: Statistics) -> Tensor:
        """Raw `(folds, rows, ...)` to finished float32 `(folds, rows, ...)`."""
        return x

    def marks(self, rows: Rows, train: np.ndarray) -> Tensor | None:
        """`(rows, ...)` for `training_features`, where training rows are not encoded as new ones are."""
        return None

    def training_features(self, x: Tensor, statistics: Statistics, marks: Tensor) -> Tensor:
        raise NotImplementedError

    def target(self, y: Tensor, statistics: Statistics) -> Tensor:
        """Raw `(folds, rows, outputs)` numbers to finished ones."""
        return y


def join_folds(parts: Sequence[Statistics]) -> Statistics:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
