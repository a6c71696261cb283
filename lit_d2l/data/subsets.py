"""Some rows of a user's Dataset, the order in which a fold trains on them, and several folds side by side."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Dataset, Sampler, Subset, TensorDataset, default_collate

from lit_d2l.batches import Feed, Part, Unknown
from lit_d2l.data.loaders import Rule, TensorBatches
from lit_d2l.errors import Unstackable
from lit_d2l.seeding import Purpose, derive_seed, host_state

_MOST_BYTES_HELD = 256 * 2**20
#: Batches of more shapes than this would spend their time being recorded.
_MOST_SHAPES = 4
#: Gives a fold, by its place, the global generators for a block.
Turn = Callable[[int], AbstractContextManager[Any]]


def innermost(dataset: Any, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    while type(dataset) is Subset:
        dataset, rows = dataset.dataset, np.asarray(dataset.indices)[rows]
    return dataset, rows


def subset(dataset: Any, rows: np.ndarray, collate: Callable[..., Any]) -> tuple[Dataset[Any], Any]:
    """The rows, and what collates them. Plain tensors are cut a batch at a time, and not row by row."""
    inner, places = innermost(dataset, rows)
    if type(inner) is TensorDataset and collate is default_collate:
        return _TensorRows(inner, places.tolist()), list
    return Subset(dataset, rows.tolist()), collate


class _TensorRows(Subset[Any]):
    def __getitems__(self, indices: list[int]) -> list[Any]:
        return list(self.dataset[torch.tensor([self.indices[index] for index in indices])])


class EpochSampler(Sampler[int]):
    """Draws from a fold's rows as the user's sampler does, by the seed, the split and the epoch alone.

    Attributes:
        generator: For the loader, which seeds its workers from it.
    """

    def __init__(self, like: Any, rows: np.ndarray, share: float, seed: int, number: int) -> None:
        """`share` is the fold's of all rows, and so of the sampler's `num_samples`."""
        self._count, self._draws = len(rows), max(round(len(like) * share), 1)
        self._weights = like.weights[rows] if hasattr(like, "weights") else None
        self._replaces = getattr(like, "replacement", False)
        self._shuffles = not isinstance(like, torch.utils.data.SequentialSampler)
        self._place, self.generator = (seed, Purpose.ORDER, number), torch.Generator()
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self.generator.manual_seed(derive_seed(*self._place, epoch, 1))

    def __len__(self) -> int:
        return self._draws

    def __iter__(self) -> Iterator[int]:
        yield from self.order(self._epoch).tolist()

    def order(self, epoch: int) -> Tensor:
        if not self._shuffles:
            return torch.arange(self._count)
        generator = torch.Generator().manual_seed(derive_seed(*self._place, epoch))
        if self._weights is not None:
            return torch.multinomial(self._weights, self._draws, self._replaces, generator=generator)
        if self._replaces:
            return torch.randint(self._count, (self._draws,), generator=generator)
        rounds = [
            torch.randperm(self._count, generator=generator) for _ in range(0, self._draws, self._count)
        ]
        return torch.cat(rounds)[: self._draws]


def as_tensors(loader: DataLoader[Any], dataset: Any) -> tuple[list[Tensor], Any] | None:
    """All rows as one batch's tensors and its structure, if they are small and the same at every reading."""
    if loader.collate_fn is not default_collate or (loader.num_workers and loader.worker_init_fn):
        return None
    inner, places = innermost(dataset, np.arange(len(dataset)))
    if type(inner) is TensorDataset:
        whole = list(inner.tensors if inner is dataset else inner[torch.from_numpy(places)])
        return pytree.tree_flatten(whole)

    def state() -> list[Any]:
        counters = [value for value in getattr(inner, "__dict__", {}).values() if type(value) in (int, float)]
        return [counters, host_state(), torch.get_rng_state().tolist()]

    before, first = state(), pytree.tree_leaves(default_collate([dataset[0]]))
    if not all(isinstance(leaf, Tensor) for leaf in first) or state() != before:
        return None
    if len(dataset) * sum(leaf.nbytes for leaf in first) > _MOST_BYTES_HELD:
        return None
    try:
        once, twice = (
            pytree.tree_flatten(default_collate([dataset[row] for row in range(len(dataset))])) for _ in "12"
        )
    except RuntimeError:  # the rows differ in shape
        return None
    is_same = all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(once[0], twice[0], strict=True))
    return once if is_same and state() == before else None


class DatasetView:
    """The feeds of `folds`: a data module for each. `held` is what `as_tensors` gave."""

    def __init__(
        self, folds: Sequence[Any], held: tuple[list[Tensor], Any] | None, device: torch.device
    ) -> None:
        self._folds, self._device = folds, device
        self._held = held and ([tensor.to(device) for tensor in held[0]], held[1])

    def training(self, turn: Turn) -> Feed:
        loaders = [fold.train_dataloader() for fold in self._folds]
        if not self._held:
            return _Loaders(loaders, turn, self._device)

        def orders(epoch: int) -> list[np.ndarray]:
            pairs = zip(self._folds, loaders, strict=True)
            return [fold.split.train[loader.sampler.order(epoch).numpy()] for fold, loader in pairs]

        return self._gathered(orders, [fold.rule for fold in self._folds], is_fixed=False)

    def evaluation(self, rows: Sequence[np.ndarray], turn: Turn) -> Feed:
        if not self._held or rows[0][0] < 0:  # the latter stands for the user's own validation loader
            loaders = [fold.loader(numbers) for fold, numbers in zip(self._folds, rows, strict=True)]
            return _Loaders(loaders, turn, self._device)
        rules = [Rule(len(numbers), self._folds[0].rule.batch_size) for numbers in rows]
        return self._gathered(lambda _: rows, rules, is_fixed=True)

    def _gathered(self, orders: Callable[[int], Any], rules: list[Rule], is_fixed: bool) -> Feed:
        assert self._held
        tensors, structure = self._held

        def take(index: Tensor) -> list[Tensor]:
            return [tensor.index_select(0, index.flatten()).unflatten(0, index.shape) for tensor in tensors]

        width, build = sum(tensor[0].numel() for tensor in tensors), partial(_rebuilt, structure, None)
        return TensorBatches(lambda epoch: (orders(epoch), take), rules, width, self._device, build, is_fixed)


def _rebuilt(structure: Any, are_tensors: list[bool] | None, tensors: Sequence[Any]) -> Any:
    given, other = iter(tensors), Unknown("a part of the batch that is no tensor")
    leaves = tensors if are_tensors is None else [next(given) if is_one else other for is_one in are_tensors]
    return pytree.tree_unflatten(leaves, structure)


class _Loaders:
    """A `Feed` that reads each fold's own loader."""

    def __init__(self, loaders: Sequence[Any], turn: Turn, device: torch.device) -> None:
        if not all(isinstance(loader, DataLoader) for loader in loaders):
            raise Unstackable("validation does not read one DataLoader")
        self._loaders, self._turn, self._device = loaders, turn, device
        self._shapes: set[Any] = set()

    def epoch(self, number: int) -> Iterator[list[Part]]:
        streams = [self._stream(place, loader, number) for place, loader in enumerate(self._loaders)]
        for batches in itertools.zip_longest(*streams):
            parts, first = [], 0
            for shapes, run in itertools.groupby(
                batches, lambda batch: batch and [t.shape for t in batch[0]]
            ):
                same = list(run)
                if shapes is not None:
                    by_leaf = zip(*(tensors for tensors, _ in same), strict=True)
                    stacked = [torch.stack(tensors).to(self._device) for tensors in by_leaf]
                    parts.append(Part(first, first + len(same), stacked, same[0][1]))
                    self._shapes.add(tuple(shape[1:] for shape in shapes))
                first += len(same)
            if len(self._shapes) > _MOST_SHAPES:
                raise Unstackable("the batches differ in shape")
            yield parts

    def _stream(self, place: int, loader: Any, epoch: int) -> Iterator[tuple[list[Tensor], Any]]:
        getattr(loader.sampler, "set_epoch", int)(epoch)
        with self._turn(place):
            batches = iter(loader)
        while True:
            with self._turn(place):
                batch = next(batches, None)
            if batch is None:
                return
            leaves, structure = pytree.tree_flatten(batch)
            are_tensors = [isinstance(leaf, Tensor) for leaf in leaves]
            yield list(itertools.compress(leaves, are_tensors)), partial(_rebuilt, structure, are_tensors)
