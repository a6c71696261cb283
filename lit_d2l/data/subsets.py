"""Some rows of a user's Dataset, and the order in which a fold trains on them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler, Subset, TensorDataset, default_collate

from lit_d2l.nn.draws import Purpose, derive_seed


def subset(
    dataset: Any, rows: np.ndarray, collate: Callable[..., Any]
) -> tuple[Dataset[Any], Callable[..., Any]]:
    """The rows, and what collates them. Plain tensors are cut a batch at a time, and not row by row."""
    inner, places = dataset, rows
    while type(inner) is Subset:
        places, inner = np.asarray(inner.indices)[places], inner.dataset
    if type(inner) is TensorDataset and collate is default_collate:
        return _TensorRows(inner, places.tolist()), list
    return Subset(dataset, rows.tolist()), collate


class _TensorRows(Subset[Any]):
    def __getitems__(self, indices: list[int]) -> list[Any]:
        return list(self.dataset[torch.tensor([self.indices[index] for index in indices])])


class EpochSampler(Sampler[int]):
    """Shuffles, or draws by weight, in a way that depends only on the seed, the split and the epoch."""

    def __init__(self, count: int, weights: Tensor | None, seed: int, number: int) -> None:
        self._count, self._weights, self._seed, self._number, self._epoch = count, weights, seed, number, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(
            derive_seed(self._seed, Purpose.ORDER, self._number, self._epoch)
        )
        if self._weights is None:
            yield from torch.randperm(self._count, generator=generator).tolist()
        else:
            yield from torch.multinomial(self._weights, self._count, True, generator=generator).tolist()
