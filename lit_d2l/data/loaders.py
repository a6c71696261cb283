"""Batches cut from tensors that stay on the device: no workers, no collation."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_d2l.batches import Part

#: Small batches are gathered together, up to this many numbers, which still fit the processor's cache.
_GATHERED_NUMBERS = 2**18
#: Validation batches never change, and are kept up to this many numbers.
_KEPT_NUMBERS = 2**24
#: Maps `(folds, rows)` row numbers to a batch's tensors, each `(folds, rows, ...)`.
Take = Callable[[Tensor], Sequence[Tensor]]


class Rule(NamedTuple):
    """The rows in an epoch, and in each of its batches but the last."""

    rows: int
    batch_size: int

    @classmethod
    def of(cls, rows: int, batch_size: int, drop_last: bool = False, in_pairs: bool = False) -> "Rule":
        left = rows % batch_size if rows > batch_size else 0
        return cls(rows - left if drop_last or (in_pairs and left == 1) else rows, batch_size)

    @property
    def batches(self) -> int:
        return math.ceil(self.rows / self.batch_size)


def keeps_rows_in_pairs(trainer: Any) -> bool:
    """Batch norm cannot train on a last batch of one row."""
    module = trainer and trainer.lightning_module
    return bool(module) and any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in module.modules())


class TensorBatches:
    """A `Feed` that gathers all folds' rows at once.

    Args:
        plan: For an epoch, each fold's row numbers in order, and what fetches them.
        width: The numbers in a row.
        build: Makes one fold's batch of its tensors.
    """

    def __init__(
        self,
        plan: Callable[[int], tuple[Sequence[np.ndarray], Take]],
        rules: Sequence[Rule],
        width: int,
        device: torch.device,
        build: Callable[[Sequence[Any]], Any] = tuple,
        is_fixed: bool = False,
    ) -> None:
        self.plan, self.device, self._build = plan, device, build
        self.counts = [rule.rows for rule in rules]
        self.batch_size = min(max(rule.batch_size for rule in rules), max(self.counts))
        # Blocks of one size give batches of one layout, and a stack writes a program for each layout.
        batches = math.ceil(max(self.counts) / self.batch_size)
        self._blocks = math.ceil(
            batches / max(_GATHERED_NUMBERS // (len(rules) * self.batch_size * width), 1)
        )
        self._at_once = min(self.batch_size * math.ceil(batches / self._blocks), max(self.counts))
        self._is_kept = is_fixed and sum(self.counts) * width <= _KEPT_NUMBERS
        self._kept: list[list[Part]] = []

    def epoch(self, number: int) -> Iterator[list[Part]]:
        if not self._is_kept:
            return self._cut(number)
        self._kept = self._kept or list(self._cut(number))
        return iter(self._kept)

    def _cut(self, number: int) -> Iterator[list[Part]]:
        orders, take = self.plan(number)
        size, folds, shortest, start = self.batch_size, len(orders), min(self.counts), 0
        index = np.empty((folds, self._blocks * self._at_once), dtype=np.int64)
        for line, order, count in zip(index, orders, self.counts, strict=True):
            line[:count], line[count:] = order[:count], order[0]
        for block in torch.from_numpy(index).to(self.device, non_blocking=True).split(self._at_once, 1):
            for tensors in zip(*(tensor.split(size, 1) for tensor in take(block)), strict=True):
                if start + size <= shortest:
                    yield [Part(0, folds, tensors, self._build)]
                elif parts := self._uneven(tensors, start):
                    yield parts
                start += size

    def _uneven(self, tensors: Sequence[Tensor], start: int) -> list[Part]:
        parts, first = [], 0
        for rows, run in itertools.groupby(min(count - start, self.batch_size) for count in self.counts):
            last = first + len(list(run))
            if rows > 0:
                parts.append(Part(first, last, [t[first:last, :rows] for t in tensors], self._build))
            first = last
        return parts


class PlainLoader:
    """Yields one fold's batches as `(x, y)`. Under DDP, the ranks share out each training batch.

    Attributes:
        share: This rank's rows of the latest batch over the ranks' mean, which is what its loss should weigh.
    """

    batch_sampler = None  # Lightning looks for one wherever it finds a `sampler`

    def __init__(self, batches: TensorBatches, rows: np.ndarray, rank: int = 0, ranks: int = 1) -> None:
        self._batches, self._rank, self._ranks, self._epoch = batches, rank, ranks, 0
        self.batch_size, self.dataset, self.share = batches.batch_size, _FinishedRows(batches, rows), 1.0

    @property
    def sampler(self) -> "PlainLoader":
        """Lightning announces each epoch through `sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self._batches.counts[0] / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        self._epoch += 1  # so that a plain loop gets a new order too
        for (part,) in self._batches.epoch(self._epoch - 1):
            rows = part.tensors[0].shape[1]
            # Every rank must take each step, and batch norm needs two rows.
            first, step = (self._rank, self._ranks) if rows >= 2 * self._ranks else (0, 1)
            self.share = len(range(first, rows, step)) * step / rows
            yield tuple(tensor[0, first::step].clone() for tensor in part.tensors)  # a step may write to it


class _FinishedRows(torch.utils.data.Dataset[tuple[Tensor, ...]]):
    def __init__(self, batches: TensorBatches, rows: np.ndarray) -> None:
        self._batches, self._rows = batches, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: int) -> tuple[Tensor, ...]:
        index = torch.tensor([[self._rows[place]]], device=self._batches.device)
        return tuple(tensor[0, 0] for tensor in self._take(index))

    @cached_property
    def _take(self) -> Take:
        return self._batches.plan(0)[1]
