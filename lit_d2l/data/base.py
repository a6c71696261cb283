"""What the built-in data modules share: reading once, splitting, and scaling by fold."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor

from lit_d2l.data.folds import FoldView
from lit_d2l.data.loaders import Augment, EpochLoader, PlainLoader, Shuffle, StackLoader
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics, stack_tensors
from lit_d2l.data.splitting import Split, Structure, hold_out, make_folds
from lit_d2l.errors import UsageError, require
from lit_d2l.nn.draws import default_seed
from lit_d2l.nn.metrics import constant_prediction, predicted_class
from lit_d2l.nn.task import Task
from lit_d2l.plain import to_plain

BatchSize = int | Literal["full", "auto"]
#: What loaders yield: `(x, y)`, a `Batch` for a stack, or a whole `Epoch` of those.
Feed = Literal["plain", "stack", "epochs"]


def require_count(value: Any, name: str, least: int = 1) -> None:
    require(
        isinstance(value, Integral) and int(value) >= least, f"{name} must be at least {least}, not {value!r}"
    )


class RowsDataModule(LightningDataModule):
    """A data set that fits in memory. A subclass reads it and says how it is scaled."""

    #: The settings that can change without reading the data again.
    after_reading: ClassVar[frozenset[str]] = frozenset({"batch_size"})
    #: The settings that decide which rows are scored, or how.
    fixed_in_a_search: ClassVar[frozenset[str]] = frozenset(
        {"seed", "test_fraction", "path", "target", "task", "metric", "group", "time"}
    )

    def __init__(
        self,
        batch_size: BatchSize = "auto",
        val_fraction: float | None = 0.2,
        test_fraction: float = 0.0,
        folds: int | None = None,
        fold: int = 0,
        seed: int | None = None,
    ) -> None:
        """How rows are split and batched.

        Args:
            batch_size: Rows in a training batch; "full" for all of them, "auto" to go by their number.
            val_fraction: The share of all rows that `fit` validates on.
            test_fraction: The share of all rows set aside for `test`, in place of any test set of its own.
            folds: With `fold`, validate on one fold of this many instead of on `val_fraction`.
            fold: Which fold, from 0.
            seed: Decides the split, the batch order and any generated data. By default, the run's seed.
        """
        super().__init__()
        self.save_hyperparameters(ignore=["path", "test_path"], logger=False)
        self.hparams.update(to_plain(dict(self.hparams)))
        if batch_size not in ("full", "auto"):
            require_count(batch_size, "data.batch_size")
        held_out = (val_fraction or 0, test_fraction)
        require(
            min(held_out) >= 0 and sum(held_out) < 1,
            "data.val_fraction and data.test_fraction must be 0 or more, and leave some rows to train on",
        )
        require(folds is not None or fold == 0, "data.fold needs data.folds, the number of folds")
        require(folds is None or 0 <= fold < folds, f"data.fold must be from 0 to data.folds - 1, not {fold}")
        self.seed = default_seed() if seed is None else seed
        require_count(self.seed, "data.seed", least=0)
        self.feed: Feed = "plain"
        self._validation_rows_per_batch: int | None = None

    # What a subclass provides.

    target_name = "y"
    id_name: str | None = None
    classes: Sequence[str] = ()
    notes: Sequence[str] = ()

    def read(self) -> Rows:
        """The labelled rows that training and validation draw on."""
        raise NotImplementedError

    def read_test(self) -> Rows | None:
        """The data set's own test rows, which may be unlabelled."""
        return None

    def read_input(self, source: Any, labelled: bool) -> Iterator[Rows]:
        """Rows from a user's file, in chunks."""
        raise UsageError(f"{type(self).__name__} reads no files of yours; leave --input out")

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling()

    @cached_property
    def task(self) -> Task:
        inputs = self.rows.x[0].numel()
        return self._task_of(inputs, numbers=inputs)

    def _task_of(self, inputs: int, **details: Any) -> Task:
        y = self.rows.targets
        task = Task(inputs, len(self.classes) or y.shape[1], bool(self.classes), rows=len(y), **details)
        return dataclasses.replace(task, constant=tuple(constant_prediction(y, task).tolist()))

    @property
    def augment(self) -> Augment | None:
        return None

    def structure_of(self, rows: Rows) -> Structure:
        return Structure(len(rows), rows.labels, rows.groups, rows.times)

    def automatic_batch_size(self) -> int:
        return 64

    # Rows and splits.

    @cached_property
    def _everything(self) -> Rows:
        return self.read()

    @cached_property
    def _parts(self) -> tuple[Rows, Rows | None]:
        rows, fraction = self._everything, self.hparams["test_fraction"]
        if not fraction:
            return rows, None
        kept, held = hold_out(np.arange(len(rows)), fraction, self.structure_of(rows), self.seed, 2)
        return rows[kept], rows[held]

    @property
    def rows(self) -> Rows:
        """All but the test rows."""
        return self._parts[0]

    @cached_property
    def test_rows(self) -> Rows | None:
        return self._parts[1] if self.hparams["test_fraction"] else self.read_test()

    @property
    def structure(self) -> Structure:
        return self.structure_of(self.rows)

    def fingerprint(self) -> int:
        return self.rows.fingerprint()

    def holdout(self) -> Split:
        """The one split that `fit` uses."""
        structure = self.structure
        if self.hparams["folds"] is not None:
            return make_folds("auto", self.hparams["folds"], 1, structure, self.seed)[self.hparams["fold"]]
        train, validation = hold_out(
            np.arange(len(self.rows)), self._validation_share(), structure, self.seed, 0
        )
        return Split(train, validation, validation)

    def _validation_share(self) -> float:
        return (self.hparams["val_fraction"] or 0) / (1 - self.hparams["test_fraction"])

    @cached_property
    def splits(self) -> Sequence[Split]:
        return [self.holdout()]

    @cached_property
    def statistics(self) -> Statistics:
        return stack_tensors([self.scaling.measure(self.rows, split.train) for split in self.splits])

    @property
    def batch_size(self) -> int:
        size = self.hparams["batch_size"]
        return len(self.rows) if size == "full" else self.automatic_batch_size() if size == "auto" else size

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(self.hparams)

    def written_settings(self) -> dict[str, Any]:
        """`settings` without any DataFrame, which no configuration can hold."""
        return {name: None if isinstance(v, pd.DataFrame) else v for name, v in self.settings().items()}

    def varied(self, **changes: Any) -> Self:
        """A data module with other settings, which shares the rows where it can."""
        other = type(self)(**{**self.settings(), "seed": self.seed, **changes})
        if changes.keys() <= self.after_reading:
            other.share_reading(self)
        return other

    def share_reading(self, other: Self) -> None:
        self._parts = other._parts

    def feeding(
        self, splits: Sequence[Split], feed: Feed, validation_rows_per_batch: int | None = None
    ) -> Self:
        """This data set, for a Trainer that trains a member on each of `splits`."""
        _ = self.task  # read now, so that all copies share the rows
        other = copy.copy(self)
        for cached in ("statistics", "_view"):
            vars(other).pop(cached, None)
        other.splits, other.feed, other._validation_rows_per_batch = splits, feed, validation_rows_per_batch
        return other

    @cached_property
    def blank_row(self) -> Tensor:
        """Zeros in the shape and type of one raw row."""
        return torch.zeros_like(self.rows.x[0])

    def without_rows(self, statistics: Statistics) -> Self:
        """What a checkpoint would restore: enough to predict with `statistics`, and none of the data."""
        source = copy.copy(self)
        source.statistics = statistics
        other = type(self)(**self.written_settings())
        other.load_state_dict(source.state_dict())
        return other

    def describe_predictions(self, values: Tensor, ids: np.ndarray | None, name: str) -> pd.DataFrame:
        """`(rows, outputs)` as a table: any ids, the values or labels under `name`, and any probabilities."""
        columns: dict[Any, Any] = {} if ids is None else {self.id_name: ids}
        columns[name] = values[:, 0].numpy()
        if self.classes:
            columns[name] = np.array(self.classes, dtype=object)[
                predicted_class(values, self.task.cutoff).numpy()
            ]
            columns |= {f"probability_{label}": values[:, n].numpy() for n, label in enumerate(self.classes)}
        return pd.DataFrame(columns)

    # Lightning's side.

    def describe_task(self) -> Task:
        return self.task

    def in_target_units(self, values: Tensor) -> Tensor:
        return self.scaling.in_target_units(values, self._view.statistics)

    @cached_property
    def _view(self) -> FoldView:
        return self._view_of(self.rows)

    def _view_of(self, rows: Rows) -> FoldView:
        device = torch.device("cpu") if self.trainer is None else self.trainer.strategy.root_device
        return FoldView(rows, self.scaling, self.statistics, len(self.splits), self.task.inputs, device)

    def _loader(
        self, view: FoldView, rows: list[np.ndarray], size: int, shuffle: Shuffle | None = None
    ) -> Any:
        trainer = self.trainer
        ranks = (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)
        batches = StackLoader(view, rows, size, shuffle, *ranks)
        # Padded shards count each row exactly once, but only the built-in modules read them.
        reads_padding = ranks[1] > 1 and hasattr(trainer and trainer.lightning_module, "objectives")
        return PlainLoader(batches) if self.feed == "plain" and not reads_padding else batches

    def train_dataloader(self) -> Any:
        shuffle = Shuffle(self.seed, [split.number for split in self.splits], self.augment)
        loader = self._loader(self._view, [split.train for split in self.splits], self.batch_size, shuffle)
        return EpochLoader(loader) if self.feed == "epochs" else loader

    def val_dataloader(self) -> Any:
        rows = [split.watch for split in self.splits]
        size = self._validation_rows_per_batch or self.batch_size
        return self._loader(self._view, rows, size) if len(rows[0]) else []

    def labelled_test_rows(self) -> Rows:
        rows = self.test_rows
        if rows is None or rows.y is None:
            raise UsageError(
                "there are no labelled rows that training has not seen; "
                "give a labelled file with --input, or train with --data.test_fraction 0.2"
            )
        return rows

    def rows_to_predict(self) -> Rows:
        if self.test_rows is None:
            raise UsageError("this data set has no test rows to predict; give a file with --input")
        return self.test_rows

    def test_dataloader(self) -> Any:
        rows = self.labelled_test_rows()
        return self._loader(self._view_of(rows), [np.arange(len(rows))], self.batch_size)

    def predict_dataloader(self) -> Any:
        """Batches of `(x,)`, from the test rows."""
        x = self.scaling.features(self.rows_to_predict().x[None], self.statistics)[0]
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), batch_size=self.batch_size)

    def state_dict(self) -> dict[str, Any]:
        return {"task": dataclasses.asdict(self.task), "statistics": self.statistics, "row": self.blank_row}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.task, self.statistics = Task(**state_dict["task"]), state_dict["statistics"]
        self.blank_row = state_dict["row"]
        if "_view" in vars(self) and self.feed == "plain":
            del self._view
