"""Means over an epoch, gathered on the device and read once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

#: Each small tensor that is kept pins a gap in the heap, and thousands of them cost gigabytes.
_MOST_KEPT = 32


class Tally:
    """Each member's mean over the rows of many batches."""

    def __init__(self) -> None:
        self.means: list[Tensor] = []
        self._sizes: list[Sequence[int]] = []

    def add(self, means: Tensor, sizes: Sequence[int]) -> None:
        """Record a batch's `(members,)` means, and how many rows each fold had in it."""
        if len(self.means) == _MOST_KEPT:
            self._merge()
        self.means.append(means)
        self._sizes.append(sizes)

    def _merge(self) -> None:
        """Make one batch of all but the first, whose loss shows where training began."""
        sizes = np.array(self._sizes[1:])
        means = torch.stack(self.means[1:]).unflatten(1, (sizes.shape[1], -1))
        shares = torch.from_numpy(sizes / sizes.sum(0).clip(min=1)).to(means, non_blocking=True)
        self.means[1:] = [(means * shares[..., None]).sum(0).flatten()]
        self._sizes[1:] = [sizes.sum(0).tolist()]

    def rows(self) -> list[int]:
        """How many rows each fold has had."""
        return [sum(sizes) for sizes in zip(*self._sizes, strict=True)]

    def result(self) -> np.ndarray:
        means = torch.stack(self.means).cpu().numpy()
        sizes = np.array(self._sizes, dtype=np.float64)[:, :, None]
        by_fold = means.reshape(*sizes.shape[:2], -1)
        with np.errstate(invalid="ignore"):  # a diverged member's infinity, times no rows
            return ((by_fold * sizes).sum(0) / sizes.sum(0)).ravel()
