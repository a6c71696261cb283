"""A batch for a stack: one slice for each fold, shared by the fold's trials."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from lit_d2l.nn.members import spread


class Batch:
    """Finished rows on the training device. Not a tuple or dataclass, which Lightning would copy.

    Attributes:
        x: `(folds, features, rows)`.
        y: `(folds, outputs, rows)` of numbers, or `(folds, rows)` of class indices.
        sizes: How many rows each fold has.
        weight: `(folds, rows)`: each row's share of its fold's mean, 0 for padding. None if all are equal.
    """

    __slots__ = ("sizes", "weight", "x", "y")

    def __init__(self, x: Tensor, y: Tensor, sizes: Sequence[int], weight: Tensor | None = None) -> None:
        self.x, self.y, self.sizes, self.weight = x, y, sizes, weight

    @classmethod
    def of(cls, batch: Any, classify: bool, folds: int = 1) -> "Batch":
        """Accept whatever a loader yields, a plain `(x, y)` included."""
        if isinstance(batch, Batch):
            return batch
        if isinstance(batch, Epoch):
            return batch.last
        x, y = batch
        y = y.reshape(len(y)).long() if classify else as_columns(y)[0]
        return cls(as_columns(x).expand(folds, -1, -1), y.expand(folds, *y.shape), [len(x)] * folds)

    def mean(self, by_row: Tensor) -> Tensor:
        """Each member's mean over its real rows: `(members, rows)` to `(members,)`."""
        if self.weight is None:
            return by_row.mean(-1)
        return (by_row * spread(self.weight, len(by_row))).sum(-1)


class Epoch:
    """A whole epoch, handed to Lightning as one batch.

    Attributes:
        last: The batch left for Lightning's own step, once the others have been trained on.
    """

    last: Batch

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.batches = batches


def as_columns(rows: Tensor) -> Tensor:
    """`(rows, ...)` to `(1, features, rows)`."""
    return rows.reshape(1, len(rows), rows.shape[1:].numel()).mT
