"""Folds from a user's own LightningDataModule or map-style Dataset."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Subset, TensorDataset

from lit_d2l.blueprint import Blueprint
from lit_d2l.data.splitting import Split, Structure, hold_out
from lit_d2l.data.subsets import EpochSampler, subset
from lit_d2l.errors import require
from lit_d2l.plain import class_path
from lit_d2l.seeding import seeded

#: Stands in a split for the rows of the data module's own validation loader.
OWN_VALIDATION = np.array([-1])
_BATCH_SIZE = 32
_VALIDATION_SHARE = 0.2
_FINGERPRINTED_ROWS = 64
_KEPT_LOADER_SETTINGS = ("num_workers", "pin_memory", "worker_init_fn", "timeout")


class CustomData:
    """The training set of a data module, of a module with loaders of its own, or a bare Dataset."""

    notes: Sequence[str] = ()

    def __init__(self, source: Any, seed: int, batch_size: int | None = None, groups: Any = None) -> None:
        self._source, self.seed, self._batch_size, self._groups = source, seed, batch_size, groups

    @cached_property
    def _recipe(self) -> Any:
        """The source, as the call that makes it where that is known."""
        source = self._source
        return (
            (Blueprint.recorded_in(source) or source) if isinstance(source, LightningDataModule) else source
        )

    def settings(self) -> dict[str, Any]:
        own = self._recipe.with_defaults() if isinstance(self._recipe, Blueprint) else {}
        return own if self._batch_size is None else {**own, "batch_size": self._batch_size}

    def varied(self, **changes: Any) -> "CustomData":
        source, batch_size = self._recipe, self._batch_size
        if "batch_size" in changes:  # the folds' loaders are ours, so this needs no argument of the user's
            batch_size = changes["batch_size"]
            require(isinstance(batch_size, int) and batch_size >= 1, "data.batch_size must be at least 1")
            if not isinstance(source, Blueprint) or "batch_size" not in source.with_defaults():
                del changes["batch_size"]
        require(
            not changes or isinstance(source, Blueprint),
            "only data.batch_size can vary here; for more, pass the data module's class, "
            "or call save_hyperparameters() in it",
        )
        source = source.varied("data", **changes) if changes else self._source
        return CustomData(source, self.seed, batch_size, self._groups)

    def config(self) -> Any:
        source = self._recipe
        if isinstance(source, Blueprint) and source.with_defaults().get("batch_size") == self._batch_size:
            return source.config()
        config = (
            source.config() if isinstance(source, Blueprint) else {"class_path": class_path(type(source))}
        )
        return config if self._batch_size is None else {**config, "batch_size": self._batch_size}

    @cached_property
    def owner(self) -> Any:
        """The object with the loader hooks, set up for training; None for a bare Dataset."""
        with seeded(self.seed):
            owner = self._source.build() if isinstance(self._source, Blueprint) else self._source
            if not hasattr(owner, "train_dataloader"):
                return None
            require(
                is_overridden("train_dataloader", owner), "there is no data; name a data module with --data"
            )
            owner.prepare_data()
            owner.setup("fit")
        return owner

    @cached_property
    def _template(self) -> DataLoader[Any]:
        with seeded(self.seed):
            loader = self._source if self.owner is None else self.owner.train_dataloader()
        dataset = loader.dataset if isinstance(loader, DataLoader) else loader
        require(
            hasattr(dataset, "__getitem__")
            and hasattr(dataset, "__len__")
            and not isinstance(dataset, torch_data.IterableDataset)
            and (self.owner is None or isinstance(loader, DataLoader)),
            f"folds need one map-style Dataset, or a DataLoader over one, not a {type(dataset).__name__}",
        )
        if not isinstance(loader, DataLoader):
            return DataLoader(dataset, _BATCH_SIZE)
        samplers = (torch_data.SequentialSampler, torch_data.RandomSampler, torch_data.SubsetRandomSampler)
        require(
            isinstance(loader.sampler, (*samplers, torch_data.WeightedRandomSampler)) and loader.batch_size,
            "the training loader's sampler cannot be divided into folds; give it a batch_size and shuffle",
        )
        return loader

    @cached_property
    def dataset(self) -> Any:
        dataset, sampler = self._template.dataset, self._template.sampler
        if isinstance(sampler, torch_data.SubsetRandomSampler):
            return Subset(dataset, [int(index) for index in sampler.indices])
        return dataset

    @cached_property
    def structure(self) -> Structure:
        groups = None if self._groups is None else np.unique(np.asarray(self._groups), return_inverse=True)[1]
        count = len(self.dataset)
        require(
            groups is None or len(groups) == count, f"groups must have one entry for each of {count} rows"
        )
        return Structure(count, _labels_at_hand(self.dataset), groups)

    def read_labels(self) -> np.ndarray:
        """Each row's class, by reading every row."""
        return np.unique(
            [np.asarray(self.dataset[i][1]).item() for i in range(len(self.dataset))], return_inverse=True
        )[1]

    def fingerprint(self) -> int:
        """A checksum of the row count and of the tensors in a sample of rows, since a row may be costly."""
        count = len(self.dataset)
        checksum = zlib.crc32(str(count).encode())
        with seeded(self.seed):
            for row in range(0, count, 1 + count // _FINGERPRINTED_ROWS):
                item = self.dataset[row]
                parts = (
                    item.values()
                    if isinstance(item, dict)
                    else item
                    if isinstance(item, Sequence)
                    else [item]
                )
                for part in parts:
                    if isinstance(part, Tensor):
                        checksum = zlib.crc32(part.detach().cpu().double().numpy().tobytes(), checksum)
        return checksum

    def holdout(self) -> Split:
        rows = np.arange(len(self.dataset))
        if self.owner is None:
            train, validation = hold_out(rows, _VALIDATION_SHARE, self.structure, self.seed, 0)
            return Split(train, validation, validation)
        validation = OWN_VALIDATION if is_overridden("val_dataloader", self.owner) else rows[:0]
        return Split(rows, validation, validation)

    def feeding(self, splits: Sequence[Split], feed: str = "plain") -> LightningDataModule:
        (split,) = splits
        return _Fold(self, split)

    def loader(self, rows: np.ndarray, shuffled_as: int | None = None) -> DataLoader[Any]:
        """The user's loader over some rows; shuffled, for the split of that number, if it is for training."""
        template, sampler = self._template, None
        batch_size = self._batch_size or template.batch_size or _BATCH_SIZE
        if shuffled_as is not None:
            weights = getattr(template.sampler, "weights", None)
            sampler = EpochSampler(
                len(rows), None if weights is None else weights[rows], self.seed, shuffled_as
            )
        dataset, collate = subset(self.dataset, rows, template.collate_fn)
        return DataLoader(
            dataset,
            collate_fn=collate,
            batch_size=batch_size,
            sampler=sampler,
            drop_last=template.drop_last and sampler is not None and len(rows) >= batch_size,
            generator=torch.Generator().manual_seed(self.seed),  # keeps the loader off the global one
            **{name: getattr(template, name) for name in _KEPT_LOADER_SETTINGS},
        )


def _labels_at_hand(dataset: Any) -> np.ndarray | None:
    """Class labels, where the Dataset shows them without its rows being read."""
    if isinstance(dataset, Subset):
        labels = _labels_at_hand(dataset.dataset)
        return None if labels is None else labels[np.asarray(dataset.indices)]
    is_pair = isinstance(dataset, TensorDataset) and len(dataset.tensors) == 2
    targets = dataset.tensors[1] if is_pair else getattr(dataset, "targets", None)
    if not isinstance(targets, Tensor | np.ndarray | list) or len(targets) != len(dataset):
        return None
    labels = np.asarray(targets.detach().cpu() if isinstance(targets, Tensor) else targets)
    if labels.ndim != 1 or labels.dtype.kind not in "iub":
        return None
    classes, codes = np.unique(labels, return_inverse=True)
    return codes if len(classes) <= len(labels) // 10 else None


class _Fold(LightningDataModule):
    """One split's loaders. In all else it stands for the user's data module."""

    def __init__(self, data: CustomData, split: Split) -> None:
        super().__init__()
        self._data, self._split = data, split
        self._owner = data.owner if isinstance(data.owner, LightningDataModule) else LightningDataModule()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._owner, name)

    def setup(self, stage: str) -> None:
        self._owner.trainer = self.trainer
        for hook in ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"):
            if is_overridden(hook, self._owner):
                setattr(self, hook, getattr(self._owner, hook))

    def train_dataloader(self) -> DataLoader[Any]:
        return self._data.loader(self._split.train, shuffled_as=self._split.number)

    def val_dataloader(self) -> Any:
        rows = self._split.watch
        return self._data.owner.val_dataloader() if rows is OWN_VALIDATION else self._data.loader(rows)
