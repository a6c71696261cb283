"""What the built-in data modules share: reading once, splitting, and scaling by fold."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor

from lit_d2l.data.arrays import batches_of, conformed, read_arrays
from lit_d2l.data.folds import Augment, FoldView
from lit_d2l.data.loaders import PlainLoader, Rule, keeps_rows_in_pairs
from lit_d2l.data.ranges import Departures
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics
from lit_d2l.data.splitting import Split, Structure, hold_out, make_folds
from lit_d2l.data.target_scaling import unscaled_target
from lit_d2l.data.weighting import drawn
from lit_d2l.errors import UsageError, require
from lit_d2l.metrics import constant_prediction, predicted_class
from lit_d2l.plain_values import class_path, describe, to_plain
from lit_d2l.seeding import default_seed
from lit_d2l.signatures import ListsSettings
from lit_d2l.task import Task

BatchSize = int | Literal["full", "auto"]
#: Rows that need no gradient go in large batches: up to this many, and up to this many numbers.
_EVALUATED_ROWS, _EVALUATED_NUMBERS = 1024, 2**20


def require_count(value: Any, name: str, least: int = 1) -> None:
    require(
        isinstance(value, Integral) and int(value) >= least, f"{name} must be at least {least}, not {value!r}"
    )


class RowsDataModule(LightningDataModule, ListsSettings):
    """A data set that fits in memory. A subclass reads it and says how it is scaled."""

    #: The settings that can change without reading the data again.
    after_reading: ClassVar[frozenset[str]] = frozenset({"batch_size"})
    #: The settings that decide which rows are scored, or how.
    fixed_in_a_search: ClassVar[frozenset[str]] = frozenset(
        {"seed", "test_fraction", "path", "target", "task", "metric", "group", "time", "weight", "costs"}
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
        self._views: dict[torch.device, FoldView] = {}

    # What a subclass provides.

    target_name, reads_tables = "y", False
    #: Set for a run of format 1, which keeps the columns, features and splits that it was begun with.
    of_format_1 = False
    id_name: str | None = None
    classes: Sequence[str] = ()
    #: The classes as Python values, where they are not text.
    labels: Sequence[Any] | None = None
    notes: Sequence[str] = ()
    #: What a reader of the scores must know about the rows.
    cautions: Sequence[str] = ()

    def read(self) -> Rows:
        """The labelled rows that training and validation draw on."""
        raise NotImplementedError

    def read_test(self) -> Rows | None:
        """The data set's own test rows, which may be unlabelled."""
        return None

    def read_input(self, source: Any, labelled: bool) -> Iterator[Rows]:
        """A user's rows, in chunks: a tensor, a Dataset or a loader of raw rows, or a file of arrays."""
        source, like = read_arrays(source), self.blank_row
        for batch in [source] if isinstance(source, Tensor | np.ndarray) else batches_of(source):
            x, *others = batch if isinstance(batch, list | tuple) else [batch]
            require(others or not labelled, "a score needs targets; give pairs of (x, y)")
            x, y = conformed(x, like.dtype, like.shape), torch.as_tensor(others[-1]) if labelled else None
            require(x.shape[1:] == like.shape, f"a row must be {tuple(like.shape)}, not {tuple(x.shape[1:])}")
            yield Rows(
                x, y if y is None else y.flatten().long() if self.classes else y.reshape(len(x), -1).float()
            )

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
        sound = slice(None) if self.rows.wild is None else ~self.rows.wild
        constant = constant_prediction(y[sound], task, self.rows.weights_of(sound))
        return dataclasses.replace(task, constant=tuple(constant.tolist()))

    @property
    def augment(self) -> Augment | None:
        return None

    def structure_of(self, rows: Rows) -> Structure:
        return Structure(len(rows), rows.labels, rows.groups, rows.times, rows.copies, rows.wild)

    def departures(self) -> Departures | None:
        """Something that tells which columns of later rows have left their training range."""
        return None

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

    @property
    def times(self) -> np.ndarray | None:
        """What time-ordered folds go by."""
        return self.rows.times

    def weights_of(self, rows: np.ndarray) -> Tensor | None:
        return self.rows.weights_of(rows)

    def by_weight(self, rows: np.ndarray) -> np.ndarray:
        """For whatever takes no weights."""
        return drawn(rows, self.rows.weights)

    def fingerprint(self) -> int:
        return self.rows.fingerprint()

    def details(self) -> int:
        """What `fingerprint` may overlook, which here is nothing."""
        return 0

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
    def split(self) -> Split:
        return self.holdout()

    @cached_property
    def statistics(self) -> Statistics:
        return self.statistics_of(self.split.train)

    def statistics_of(self, train: np.ndarray) -> Statistics:
        return {name: t[None] for name, t in self.scaling.measure(self.rows, train).items()}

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
        self._everything, self._parts = other._everything, other._parts

    def config(self) -> dict[str, Any]:
        return {"class_path": class_path(type(self)), "init_args": describe(self.written_settings())}

    def fold(self, split: Split) -> Self:
        """This data set, for a Trainer that trains on `split`."""
        _ = self.task  # read now, so that all copies share the rows
        other = copy.copy(self)
        for own in ("statistics", "sample"):
            vars(other).pop(own, None)
        other.split, other._views = split, {}
        return other

    def side_by_side(self, folds: Sequence[Self], device: torch.device, briefly: bool = False) -> FoldView:
        """`briefly` is for a view that serves only a batch or two."""
        return FoldView(self.rows, folds, device, briefly)

    def read_rows(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of these rows as they were read."""
        for index in torch.from_numpy(rows).split(self.evaluated_rows):
            yield self.rows.x.index_select(0, index), self.rows.targets.index_select(0, index)

    @property
    def evaluated_rows(self) -> int:
        return max(min(_EVALUATED_ROWS, _EVALUATED_NUMBERS // self.task.inputs), 1)

    @property
    def rule(self) -> Rule:
        """How this fold's epoch is cut into batches."""
        in_pairs = keeps_rows_in_pairs(self.trainer)
        require(self.batch_size > 1 or not in_pairs, "batch norm needs a data.batch_size of at least 2")
        return Rule.of(len(self.split.train), self.batch_size, in_pairs=in_pairs)

    @cached_property
    def blank_row(self) -> Tensor:
        """Zeros in the shape and type of one raw row."""
        return torch.zeros_like(self.rows.x[0])

    def without_rows(self, statistics: Statistics) -> Self:
        """What a checkpoint would restore: enough to predict with `statistics`, and none of the data."""
        other = type(self)(**self.written_settings())
        other.load_state_dict(self.as_stored(statistics).state_dict())
        return other

    def as_stored(self, statistics: Statistics) -> Self:
        """What the `setup` of a stored fold's module gets for its data module."""
        other = copy.copy(self)
        other.statistics = statistics
        return other

    def describe_predictions(
        self, values: Tensor, ids: np.ndarray | None, name: str, chosen: Tensor | None = None
    ) -> pd.DataFrame:
        """`(rows, outputs)` as a table: any ids, the values or labels under `name`, and any probabilities."""
        columns: dict[Any, Any] = {} if ids is None else {self.id_name: ids}
        columns[name] = values[:, 0].numpy()
        if self.classes:
            require(
                not values.isnan().any(),
                "the model gives no probabilities for some rows; look for NaN in its weights or inputs",
            )
            chosen = predicted_class(values, self.task.cutoff) if chosen is None else chosen
            columns[name] = np.array(self.classes, dtype=object)[chosen.numpy()]
            columns |= {
                f"probability_{label}": own for label, own in zip(self.classes, values.numpy().T, strict=True)
            }
        return pd.DataFrame(columns)

    def typed(self, frame: pd.DataFrame, *names: str) -> pd.DataFrame:
        """The frame, with the classes in these columns in the type that the target had."""
        if self.labels is None:
            return frame
        labels, places = np.array(self.labels), {label: n for n, label in enumerate(self.classes)}
        return frame.assign(
            **{name: labels[[places.get(c, -1) for c in frame[name].tolist()]] for name in names}
        )

    # Lightning's side.

    def describe_task(self) -> Task:
        return dataclasses.replace(self.task, own_metric=None) if self.task.own_metric else self.task

    def target_units(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        dtype = torch.float32 if device.type == "mps" else torch.float64
        own = {name: t[0].to(device, dtype) for name, t in self.statistics.items() if "target_" in name}
        return partial(unscaled_target, own=own)

    @property
    def _device(self) -> torch.device:
        """Apple's GPUs cannot hold raw rows, which are float64. Lightning moves finished batches there."""
        device = torch.device("cpu") if self.trainer is None else self.trainer.strategy.root_device
        return device if device.type == "cuda" else torch.device("cpu")

    @property
    def _view(self) -> FoldView:
        if (device := self._device) not in self._views:
            self._views = {device: self.side_by_side([self], device)}
        return self._views[device]

    def train_dataloader(self) -> Any:
        ranks = (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)
        return PlainLoader(self._view.training(), self.split.train, *ranks)

    def val_dataloader(self) -> Any:
        rows = self.split.watch
        return PlainLoader(self._view.evaluation([rows]), rows) if len(rows) else []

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
        numbers = np.arange(len(rows))
        return PlainLoader(FoldView(rows, [self], self._device, are_new=True).evaluation([numbers]), numbers)

    def predict_dataloader(self) -> Any:
        """Batches of `(x,)`, from the test rows."""
        x = self.scaling.features(self.rows_to_predict().x[None], self.statistics)[0]
        return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), batch_size=self.batch_size)

    def state_dict(self) -> dict[str, Any]:
        task = dataclasses.asdict(self.describe_task())
        return {"task": task, "statistics": self.statistics, "row": self.blank_row}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.task, self.statistics = Task(**state_dict["task"]), state_dict["statistics"]
        self.blank_row = state_dict["row"]
        self._views = {}
