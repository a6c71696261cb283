"""Batches cut from tensors that stay on the device: no workers, no collation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lit_d2l.data.folds import FoldView, padded_index
from lit_d2l.nn.batch import Batch, Epoch
from lit_d2l.nn.draws import Purpose, numpy_generator

#: Small batches are gathered together, up to this many numbers, which still fit the processor's cache.
_GATHERED_NUMBERS = 2**18
#: Validation batches never change, and are kept up to this many numbers.
_KEPT_NUMBERS = 2**24
#: Maps raw `(rows, ...)` and `choices`, eight uniform numbers for each row, to changed rows.
Augment = Callable[..., Tensor]


@dataclass(frozen=True)
class Shuffle:
    """The order of training rows, which depends only on the seed, the fold's number and the epoch."""

    seed: int
    numbers: Sequence[int]
    augment: Augment | None = None

    def generators(self, purpose: Purpose, epoch: int) -> list[np.random.Generator]:
        return [numpy_generator(self.seed, purpose, number, epoch) for number in self.numbers]


class StackLoader:
    """Yields a `Batch` with a slice for each fold. Under DDP, the ranks share out each batch's rows."""

    batch_sampler = None  # Lightning looks for one wherever it finds a `sampler`

    def __init__(
        self,
        view: FoldView,
        rows: Sequence[np.ndarray],
        batch_size: int,
        shuffle: Shuffle | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.view, self.rows, self.shuffle = view, rows, shuffle
        self.rank, self.world_size = rank, world_size
        self._counts = np.array([len(numbers) for numbers in rows])
        self._longest, self._shortest = int(self._counts.max()), int(self._counts.min())
        self.batch_size = min(batch_size, self._longest)
        self._epoch = 0
        self._kept: list[Batch] | None = None

    @property
    def sampler(self) -> "StackLoader":
        """Lightning announces each epoch through `sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self._longest / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        if self.shuffle is None and self.view.folds * self._longest * self.view.inputs <= _KEPT_NUMBERS:
            self._kept = self._kept or list(self._batches())
            return iter(self._kept)
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        full = [self.batch_size] * self.view.folds
        start = 0
        for x, y in self.blocks():
            columns = x.flatten(2).mT.split(self.batch_size, -1)
            targets = (y.mT if y.is_floating_point() else y).split(self.batch_size, -1)
            for pair in zip(columns, targets, strict=True):
                is_full = start + self.batch_size <= self._shortest and self.world_size == 1
                yield Batch(*pair, full) if is_full else self._weighted(*pair, start)
                start += self.batch_size

    def blocks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch as `(folds, rows, ...)` pairs, each a whole number of batches long."""
        rows, shuffle, epoch = self.rows, self.shuffle, self._epoch
        self._epoch += 1  # so that a plain loop gets a new order too
        if shuffle is not None:
            orders = shuffle.generators(Purpose.ORDER, epoch)
            rows = [order.permutation(numbers) for order, numbers in zip(orders, rows, strict=True)]
        augment = None if shuffle is None else shuffle.augment
        chances = shuffle.generators(Purpose.AUGMENTATION, epoch) if shuffle and augment else []
        batches = max(_GATHERED_NUMBERS // (self.view.folds * self.batch_size * self.view.inputs), 1)
        for index in padded_index(rows, self.view.device).split(batches * self.batch_size, dim=1):
            if augment is None:
                yield self.view.take(index)
            else:
                choices = np.concatenate(
                    [chance.random((index.shape[1], 8), np.float32) for chance in chances]
                )
                yield self.view.take(index, partial(augment, choices=choices))

    def _weighted(self, x: Tensor, y: Tensor, start: int) -> Batch:
        width = x.shape[-1]
        sizes = (self._counts - start).clip(0, width)
        if self.world_size == 1 and (sizes == width).all():
            return Batch(x, y, sizes.tolist())
        # DDP averages over the ranks, so a row counts `world_size` times on the one rank that has it.
        weight = (np.arange(width) < sizes[:, None]) * (self.world_size / sizes.clip(1))[:, None]
        mine = slice(self.rank, None, self.world_size)
        if self.rank >= width:
            mine, weight = slice(1), weight * 0  # every rank must take the step
        shares = torch.from_numpy(weight[:, mine]).to(x.device, non_blocking=True)
        return Batch(x[..., mine], y[..., mine], sizes.tolist(), shares)


class EpochLoader:
    """Hands Lightning each epoch of a `StackLoader` as a single batch."""

    def __init__(self, batches: StackLoader) -> None:
        self.sampler = batches

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Epoch]:
        yield Epoch(self.sampler)


class PlainLoader:
    """Yields one fold's batches as `(x, y)`, for any module."""

    batch_sampler = None

    def __init__(self, batches: StackLoader) -> None:
        self.sampler, self.batch_size = batches, batches.batch_size
        self.dataset = FinishedRows(batches.view, batches.rows[0])

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        rank, world_size = self.sampler.rank, self.sampler.world_size
        for xs, ys in self.sampler.blocks():
            floats = ys[0].float() if ys.is_floating_point() else ys[0]
            for x, y in zip(xs[0].split(self.batch_size), floats.split(self.batch_size), strict=True):
                if rank < len(x):
                    yield x[rank::world_size], y[rank::world_size]
                elif self.sampler.shuffle is not None:
                    yield x[:1], y[:1]  # every rank must take each training step


class FinishedRows(Dataset[tuple[Tensor, Tensor]]):
    """One fold's rows, one at a time."""

    def __init__(self, view: FoldView, rows: np.ndarray) -> None:
        self._view, self._rows = view, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: int) -> tuple[Tensor, Tensor]:
        x, y = self._view.take(torch.tensor([[self._rows[place]]], device=self._view.device))
        return x[0, 0], y[0, 0].float() if y.is_floating_point() else y[0, 0]
