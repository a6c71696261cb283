"""The delivered model: the average of one trial's models."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from lit_d2l.data.arrays import BATCH_SIZE, batches_of, conformed, read_arrays
from lit_d2l.data.base import RowsDataModule
from lit_d2l.errors import RangeWarning, require
from lit_d2l.predictors.additions import Additions
from lit_d2l.predictors.blend import Blend
from lit_d2l.predictors.forest import is_plain
from lit_d2l.predictors.joined_nets import JoinedNets
from lit_d2l.predictors.model import Model
from lit_d2l.shown import Shown
from lit_d2l.stack.member import overrides


def average_of(models: Sequence[Model], blend: Blend | None = None) -> "Predictor":
    return Predictor(models) if models[0].statistics is None else RowsPredictor(models, blend)


def mean_of(*outputs: Any) -> Any:
    """Whole numbers are labels, which take a vote."""
    if len(outputs) == 1 or not isinstance(outputs[0], Tensor):
        return outputs[0]
    stacked = torch.stack(outputs)
    return stacked.mean(0) if stacked.is_floating_point() else stacked.long().mode(0).values.to(stacked.dtype)


def has_own_step(module: Any, name: str) -> bool:
    return overrides(module, name) and not hasattr(getattr(module, name), "restates_forward")


class Predictor(Shown, LightningModule):
    """Called as its modules are, it gives the mean of their outputs. A sole module lends it its attributes.

    Attributes:
        members: The trained modules.
        run_scores: The scores of the run that delivered it, and their "notes".
    """

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        self.models, self.members = list(models), nn.ModuleList(model.module for model in models)
        self.run_scores: dict[str, Any] = {}
        self.additions = Additions()
        self.eval()

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or len(self.__dict__.get("models", ())) != 1:
                raise
            return getattr(self.members[0], name)

    @property
    def hparams(self) -> Any:
        return self.models[0].module.hparams

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        entry = self.models[0].layout.entry or ""
        return pytree.tree_map(mean_of, *(m.get_submodule(entry)(*args, **kwargs) for m in self.members))

    @torch.no_grad()
    def predict(self, source: Any, interval: float | None = None, explain: bool = False) -> Any:
        """`(rows, outputs)` for a tensor of inputs, a Dataset, a DataLoader or a file of arrays.

        A model of a table takes and gives more, as `RowsPredictor.predict` says.
        """
        self.additions.check(self.models[0].data, interval, explain)
        source = read_arrays(source)
        first = source[0] if isinstance(source, list) and source else None
        if isinstance(source, np.ndarray) or (isinstance(first, list) and np.isscalar(first[0])):
            source = torch.from_numpy(np.array(source))
        if isinstance(source, Tensor):
            return torch.cat([self._of_batch(x).cpu() for x in source.split(BATCH_SIZE)])
        return torch.cat([self._of_batch(batch).cpu() for batch in batches_of(source)])

    def _of_batch(self, batch: Any) -> Tensor:
        model, x = self.models[0], batch[0] if isinstance(batch, list | tuple) else batch
        if isinstance(batch, Tensor):
            batch, x = self._as_batch(batch)
        finished = model.layout.conformed(model.finished(batch))
        if has_own_step(model.module, "predict_step"):
            x = x.to(self.device) if isinstance(x, Tensor) else x
            return mean_of(*(each.stepped(finished, x) for each in self.models))
        return mean_of(*(each.outputs(finished) for each in self.models))

    def _as_batch(self, x: Tensor) -> tuple[Any, Tensor]:
        """A batch around these inputs, with blank targets, and the inputs as they are in it."""
        model, layout = self.models[0], self.models[0].layout
        given = [each for each in layout.inputs if "path" in each and each["path"] != layout.label] or [
            {"path": (0,)}
        ]
        require(
            len(given) == 1 and len(given[0]["path"]) < 2 and not model.changes_batches,
            f"{type(model.module).__name__} reads whole batches; give it a Dataset or a DataLoader",
        )
        x = conformed(x, given[0].get("dtype"), given[0].get("shape"))
        if not given[0]["path"]:
            return x, x
        blank = (
            torch.zeros(len(x), dtype=torch.int64)
            if layout.classes
            else torch.zeros(len(x), layout.outputs or 1)
        )
        parts = {(layout.label or (1,))[0]: blank, given[0]["path"][0]: x}
        are_places = all(isinstance(key, int) for key in parts)
        return [parts.get(place, blank) for place in range(max(parts) + 1)] if are_places else parts, x

    def frames(
        self,
        source: Any,
        share_out: Callable[..., Any] | None = None,
        interval: float | None = None,
        explain: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """What the `predict` command writes; by default for the data module's `predict_dataloader`."""
        source = self.models[0].data.own_loader("predict_dataloader") if source is None else source
        yield numbered_columns("prediction", self.predict(source, interval, explain))

    def joined(self, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """`frames` as Python gets them."""
        first, *others = frames
        return pd.concat([first, *others], ignore_index=True) if others else first


class RowsPredictor(Predictor):
    """For a built-in data module. It maps raw rows to the target's units, or to class probabilities."""

    _joined_nets: JoinedNets | None = None

    def __init__(self, models: Sequence[Model], blend: Blend | None) -> None:
        super().__init__(models)
        self.blend = blend

    @property
    def data(self) -> RowsDataModule:
        return self.models[0].data

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != self.data.blank_row.dtype:
            x = conformed(x, self.data.blank_row.dtype, self.data.blank_row.shape)
        return self._average(x) if self.blend is None else self.blend(x, self._average)

    def _average(self, x: Tensor) -> Tensor:
        if is_plain(x) and not torch.is_grad_enabled():
            if self._joined_nets is None or self._joined_nets.is_outdated:
                self._joined_nets = JoinedNets(self.models)
            if (values := self._joined_nets(x)) is not None:
                return values
        return mean_of(*(model(x) for model in self.models))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_joined_nets": None}

    @torch.no_grad()
    def values(self, x: Tensor) -> Tensor:
        """`forward` for any number of rows, in bounded memory, with the result on the CPU."""
        size, whole = 4 * self.data.evaluated_rows, torch.empty(0)
        for start in range(0, max(len(x), 1), size):
            block = self._delivered(x[start : start + size].to(self.device))
            if not start:  # many small tensors would fragment the heap
                whole = torch.empty(len(x), block.shape[1], dtype=block.dtype)
            whole[start : start + size] = block
        return whole

    def _delivered(self, x: Tensor) -> Tensor:
        """A module's own `predict_step` gives numbers on the training scale. Classes need `forward`."""
        model = self.models[0]
        if not has_own_step(model.module, "predict_step") or (
            self.data.classes and model.layout.entry is not None
        ):
            return self(x)
        return self._stepped(x) if self.blend is None else self.blend(x, self._stepped)

    def _stepped(self, x: Tensor) -> Tensor:
        batches = [each.finished((x,)) for each in self.models]
        outputs = [each.stepped(batch, batch[0]) for each, batch in zip(self.models, batches, strict=True)]
        if getattr(self.members[0], "predicts_in_target_units", False):
            return mean_of(*outputs).double()
        return mean_of(*(each.values(own) for each, own in zip(self.models, outputs, strict=True)))

    def predict(self, source: Any = None, interval: float | None = None, explain: bool = False) -> Any:
        """Predict a file, a DataFrame, a dict or a list of dicts; by default, the data set's own test rows.

        Args:
            source: The rows.
            interval: Adds `lower` and `upper`, between which this share of true values lie.
            explain: Adds `base` and each `contribution_COLUMN`, which sum to the predicted number, or to
                the predicted class's probability.

        Returns:
            A row for each row: the id if there is one, the target, and each class's probability. For data
            that is no table, a tensor, a Dataset or a DataLoader of raw rows gives `(rows, outputs)`.
        """
        if source is not None and not self.data.reads_tables:
            self.additions.check(self.data, interval, explain)
            return torch.cat([self.values(rows.x) for rows in self.data.read_input(source, labelled=False)])
        frame = self.joined(self.frames(source, None, interval, explain))
        return frame.set_axis(source.index) if isinstance(source, pd.DataFrame) else frame

    def joined(self, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return self.data.typed(super().joined(frames), self.data.target_name)

    def frames(
        self,
        source: Any,
        share_out: Callable[..., Any] | None = None,
        interval: float | None = None,
        explain: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """`predict`, a chunk of the source at a time, with the classes as the table spelt them."""
        data, departures = self.data, self.data.departures()
        self.additions.check(data, interval, explain)
        for rows in [data.rows_to_predict()] if source is None else data.read_input(source, labelled=False):
            values = (share_out or self.values)(rows.x)
            frame = data.describe_predictions(values, rows.ids, data.target_name)
            yield self.additions.joined(frame, self, rows.x, values, interval, explain)
            if departures is not None:
                departures.add(rows)
        if departures is not None and (notes := departures.notes()):
            warnings.warn(" ".join([*notes, "Such rows may be predicted badly."]), RangeWarning, stacklevel=1)


def numbered_columns(name: str, values: Tensor) -> pd.DataFrame:
    names = [name] if values.shape[1] == 1 else [f"{name}_{n}" for n in range(values.shape[1])]
    return pd.DataFrame((values.float() if values.dtype == torch.bfloat16 else values).numpy(), columns=names)
