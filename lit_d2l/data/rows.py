"""A data set as it was read: held once, unscaled, whatever the number of folds."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass
class Rows:
    """Raw features and targets, with what is known about each row.

    Attributes:
        x: `(rows, ...)`.
        y: `(rows, outputs)` of numbers, `(rows,)` of class indices, or None if unlabelled.
        source_rows: Each row's 0-based place among the data rows of its source.
        ids: The id column.
        groups: Rows of one group are never split between training and scoring.
        times: A key that sorts the rows from past to future.
        repeated_ids: The codes of a column that names something, such as a customer, with several rows.
        copies: The same for a row and its copies.
        wild: Marks the rows whose target is taken for a mistake.
        weights: How much each row counts, where they differ.
        notes: What the reader did with cells that it could not read.
    """

    x: Tensor
    y: Tensor | None
    source_rows: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    repeated_ids: np.ndarray | None = None
    copies: np.ndarray | None = None
    wild: np.ndarray | None = None
    weights: np.ndarray | None = None
    notes: Sequence[str] = ()
    _on_devices: dict[torch.device, tuple[Tensor, Tensor]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not len(self.source_rows):
            self.source_rows = np.arange(len(self.x))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def targets(self) -> Tensor:
        assert self.y is not None
        return self.y

    @property
    def labels(self) -> np.ndarray | None:
        """The class indices, if the targets are classes."""
        return None if self.y is None or self.y.is_floating_point() else self.y.numpy()

    def weights_of(self, rows: np.ndarray | slice = slice(None)) -> Tensor | None:
        return None if self.weights is None else torch.tensor(self.weights[rows])

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """`x` and `y` on a device, copied there at most once."""
        if device not in self._on_devices:
            self._on_devices[device] = self.x.to(device), self.targets.to(device)
        return self._on_devices[device]

    def __getitem__(self, index: np.ndarray) -> "Rows":
        columns = (getattr(self, each.name) for each in fields(self)[:-2])
        parts: list[Any] = [None if column is None else column[index] for column in columns]
        return Rows(*parts)

    def fingerprint(self) -> int:
        """A checksum that changes when the data does."""
        checksum = 0
        for array in (self.x.numpy(), self.targets.numpy(), self.groups, self.times, self.weights):
            if array is not None:
                checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    @staticmethod
    def join(chunks: Sequence["Rows"]) -> "Rows":
        """The chunks of one file as a whole."""
        first = chunks[0]
        return Rows(
            torch.cat([chunk.x for chunk in chunks]),
            None if first.y is None else torch.cat([chunk.targets for chunk in chunks]),
            np.concatenate([chunk.source_rows for chunk in chunks]),
            None if first.ids is None else np.concatenate([np.asarray(chunk.ids) for chunk in chunks]),
            weights=None
            if first.weights is None
            else np.concatenate([np.asarray(c.weights) for c in chunks]),
        )
