"""Folds from a user's own LightningDataModule or map-style Dataset."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate

from lit_d2l.blueprint import Blueprint, require_lightning
from lit_d2l.data.loaders import Rule, keeps_rows_in_pairs
from lit_d2l.data.splitting import Split, Structure, hold_out
from lit_d2l.data.subsets import DatasetView, EpochSampler, as_tensors, innermost, subset
from lit_d2l.data.unaugmented import Reading, unaugmented
from lit_d2l.digests import digest
from lit_d2l.errors import require
from lit_d2l.plain_values import class_path
from lit_d2l.seeding import seeded

#: Stands in a split for the rows of the data module's own validation loader.
OWN_VALIDATION = np.array([-1])
_BATCH_SIZE = 32
_VALIDATION_SHARE = 0.2
_FINGERPRINTED_ROWS, _DETAILED_ROWS = 64, 1024
_KEPT_LOADER_SETTINGS = (
    *("num_workers", "pin_memory", "worker_init_fn", "timeout"),
    *("prefetch_factor", "persistent_workers", "multiprocessing_context", "in_order"),
)
_SAMPLERS = (
    *(torch_data.SequentialSampler, torch_data.RandomSampler),
    *(torch_data.SubsetRandomSampler, torch_data.WeightedRandomSampler),
)
_STAYS_RANDOM = (
    "The rows change at every reading, the scored ones too. To score them without augmentation, use a "
    "data module whose val_dataloader reads a Dataset of the same class with the evaluation transform."
)
BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


class DatasetFolds:
    """The training set of a data module, of a module with loaders of its own, or a bare Dataset."""

    notes: Sequence[str] = ()
    classes: Sequence[str] = ()
    target_name, task = "y", None
    fixed_in_a_search: frozenset[str] = frozenset()

    def __init__(self, source: Any, seed: int, batch_size: int | None = None, groups: Any = None) -> None:
        self._source, self.seed, self._batch_size, self._groups = source, seed, batch_size, groups

    @cached_property
    def _blueprint(self) -> Any:
        """The source, as the call that makes it where that is known."""
        source = self._source
        return (
            (Blueprint.recorded_in(source) or source) if isinstance(source, LightningDataModule) else source
        )

    def settings(self) -> dict[str, Any]:
        own = self._blueprint.with_defaults() if isinstance(self._blueprint, Blueprint) else {}
        return own if self._batch_size is None else {**own, "batch_size": self._batch_size}

    def varied(self, **changes: Any) -> "DatasetFolds":
        source, batch_size = self._blueprint, self._batch_size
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
        return DatasetFolds(source, self.seed, batch_size, self._groups)

    def config(self) -> Any:
        source = self._blueprint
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
            require_lightning(owner)
            require(
                is_overridden("train_dataloader", owner), "there is no data; name a data module with --data"
            )
            owner.prepare_data()
            owner.setup("fit")
        return owner

    @property
    def hook_owner(self) -> Any:
        """The data module, if it has hooks that change a batch."""
        source = self._source
        kind = source.factory if isinstance(source, Blueprint) else type(source)
        is_data_module = isinstance(kind, type) and issubclass(kind, LightningDataModule)
        has_hooks = is_data_module and any(
            getattr(kind, h) is not getattr(LightningDataModule, h) for h in BATCH_HOOKS
        )
        return self.owner if has_hooks else None

    def own_loader(self, hook: str) -> Any:
        """What the user's "test_dataloader" or "predict_dataloader" gives."""
        require(
            self.owner is not None and is_overridden(hook, self.owner),
            f"the data has no {hook}; add one, or give the rows as input",
        )
        with seeded(self.seed):
            self.owner.setup(hook.removesuffix("_dataloader"))
            return getattr(self.owner, hook)()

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
            return DataLoader(dataset, _BATCH_SIZE, shuffle=True)
        require(
            type(loader.sampler) in _SAMPLERS and loader.batch_size,
            "the training loader's sampler cannot be divided into folds; give it a batch_size and shuffle",
        )
        require(
            type(loader).__iter__ is DataLoader.__iter__,
            f"a {type(loader).__name__} cannot be divided into folds; use a DataLoader with a collate_fn",
        )
        return loader

    @cached_property
    def dataset(self) -> Any:
        dataset, sampler = self._template.dataset, self._template.sampler
        if isinstance(sampler, torch_data.SubsetRandomSampler):
            return Subset(dataset, [int(index) for index in sampler.indices])
        return dataset

    @cached_property
    def _steady(self) -> Reading | None:
        """How to read training rows for a score; None if every known way draws random numbers."""
        training = Reading(self.dataset, self._template.collate_fn)
        if None not in training.checksums(self.batch_size):
            return training
        if self.owner is not None and is_overridden("val_dataloader", self.owner):
            with seeded(self.seed):
                loader = self.owner.val_dataloader()
            first = loader[0] if isinstance(loader, list | tuple) else loader
            if isinstance(first, DataLoader):
                return unaugmented(training, first, self.batch_size)
        return None

    @property
    def scoring_notes(self) -> list[str]:
        """What a reader of scores on the training set's rows must know."""
        return [] if self._steady else [_STAYS_RANDOM]

    @cached_property
    def structure(self) -> Structure:
        groups = None if self._groups is None else np.unique(np.asarray(self._groups), return_inverse=True)[1]
        count = len(self.dataset)
        require(
            groups is None or len(groups) == count, f"groups must have one entry for each of {count} rows"
        )
        return Structure(count, None, groups)

    @property
    def batch_size(self) -> int:
        return self._batch_size or self._template.batch_size or _BATCH_SIZE

    def labels_at_hand(self) -> Any:
        """The Dataset's `targets`; for plain tensors, all rows as one batch."""
        inner, places = innermost(self.dataset, np.arange(len(self.dataset)))
        if isinstance(inner, TensorDataset) and self._template.collate_fn is default_collate:
            return [tensor[places] if tensor[0].numel() == 1 else None for tensor in inner.tensors]
        targets = getattr(inner, "targets", None)
        if not isinstance(targets, Tensor | np.ndarray | list) or len(targets) != len(inner):
            return None
        return np.asarray(targets.detach().cpu() if isinstance(targets, Tensor) else targets)[places]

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

    def details(self) -> int:
        """A checksum of what `fingerprint` overlooks: more rows, of any type, and how they are read."""
        count, loader = len(self.dataset), self._template
        with seeded(self.seed):
            rows = [self.dataset[row] for row in range(0, count, 1 + count // _DETAILED_ROWS)]
        inner = innermost(self.dataset, np.arange(count))[0]
        held = [
            v for v in getattr(inner, "__dict__", {}).values() if isinstance(v, Tensor | np.ndarray | tuple)
        ]
        sampler = [type(loader.sampler), len(loader.sampler), getattr(loader.sampler, "weights", None)]  # type: ignore[arg-type]
        return digest([rows, held, self.structure.groups, self.batch_size, loader.drop_last, sampler])

    def holdout(self, structure: Structure | None = None) -> Split:
        rows = np.arange(len(self.dataset))
        if self.owner is None:
            train, validation = hold_out(rows, _VALIDATION_SHARE, structure or self.structure, self.seed, 0)
            return Split(train, validation, validation)
        validation = OWN_VALIDATION if is_overridden("val_dataloader", self.owner) else rows[:0]
        return Split(rows, validation, validation)

    def fold(self, split: Split) -> LightningDataModule:
        return _Fold(self, split)

    def as_stored(self, _: Any) -> Any:
        """What a stored module's `setup` gets for its data module. It is read only if it is asked for."""
        return _Unopened(self)

    def feeding_test(self, loader: Any) -> LightningDataModule:
        feed = _StandingFor(self.hook_owner or vars(self).get("owner"))
        feed.test_dataloader = lambda: loader  # type: ignore[method-assign]
        return feed

    @cached_property
    def _held(self) -> Any:
        with seeded(self.seed):
            return as_tensors(self._template, self.dataset)

    def side_by_side(self, folds: Sequence[Any], device: torch.device, briefly: bool = False) -> DatasetView:
        return DatasetView(folds, self._held, device)

    def weights_of(self, rows: np.ndarray) -> None:
        """A user's rows have no weights but those of their sampler."""

    def by_weight(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def read_rows(self, rows: np.ndarray) -> Iterator[Any]:
        loader = self.loader(rows)
        return iter(loader[0] if isinstance(loader, list | tuple) else loader)

    def sampler(self, split: Split) -> EpochSampler:
        share = len(split.train) / len(self.dataset)
        return EpochSampler(self._template.sampler, split.train, share, self.seed, split.number)

    def loader(self, rows: np.ndarray, sampler: EpochSampler | None = None, drop_last: bool = False) -> Any:
        """The user's loader over some rows: to train on if it has a `sampler`, and else to score."""
        if rows is OWN_VALIDATION:
            return self.owner.val_dataloader()
        reading = (sampler is None and self._steady) or Reading(self.dataset, self._template.collate_fn)
        dataset, collate = subset(reading.dataset, rows, reading.collate)
        return DataLoader(
            dataset,
            collate_fn=collate,
            batch_size=self.batch_size,
            sampler=sampler,
            drop_last=drop_last,
            # Either keeps the loader off the global generator.
            generator=torch.Generator().manual_seed(self.seed) if sampler is None else sampler.generator,
            **{name: getattr(self._template, name) for name in _KEPT_LOADER_SETTINGS},
        )


class _Unopened:
    def __init__(self, data: DatasetFolds) -> None:
        self._data = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._data.owner, name)


class _StandingFor(LightningDataModule):
    """In all but its loaders, it is the user's data module."""

    def __init__(self, owner: Any) -> None:
        super().__init__()
        self._owner = owner if isinstance(owner, LightningDataModule) else LightningDataModule()
        for hook in BATCH_HOOKS:
            if is_overridden(hook, self._owner):
                setattr(self, hook, getattr(self._owner, hook))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._owner, name)

    def setup(self, stage: str) -> None:
        self._owner.trainer = self.trainer


class _Fold(_StandingFor):
    def __init__(self, data: DatasetFolds, split: Split) -> None:
        super().__init__(data.owner)
        self._data, self.split, self.loader, self._sampler = data, split, data.loader, data.sampler(split)

    @property
    def rule(self) -> Rule:
        drop_last, in_pairs = self._data._template.drop_last, keeps_rows_in_pairs(self.trainer)
        return Rule.of(len(self._sampler), self._data.batch_size, drop_last, in_pairs)

    def train_dataloader(self) -> Any:
        return self.loader(self.split.train, self._sampler, self.rule.rows < len(self._sampler))

    def val_dataloader(self) -> Any:
        return self.loader(self.split.watch)
