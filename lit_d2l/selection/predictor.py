"""The delivered model: scaling, net, fold average and the target's own units, as one torch module."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lit_d2l.data.base import RowsDataModule
from lit_d2l.data.folds import padded_index
from lit_d2l.data.scaling import Statistics, stack_tensors
from lit_d2l.models.base import MemberModule
from lit_d2l.nn.matmul import fast_matmuls
from lit_d2l.seeding import seeded
from lit_d2l.selection.capacity import Footprint
from lit_d2l.selection.job import Job
from lit_d2l.selection.outcome import Fit


def build_stack(job: Job, folds: Sequence[int], trials: Sequence[Mapping[str, Any]] = ({},)) -> MemberModule:
    """The job's module with fresh weights for `folds` × `trials`."""
    with seeded(job.seed):
        module = job.model.build()
    module.arrange(job.seed, folds, trials)
    module.build(job.task)
    return module


class Predictor(nn.Module):
    """Maps raw `(rows, ...)` to `(rows, outputs)`: values in the target's units, or class probabilities."""

    def __init__(self, module: MemberModule, data: RowsDataModule, statistics: Statistics) -> None:
        super().__init__()
        self.module, self.data, self._scaling = module, data, data.scaling
        self.folds = len(module.members.folds)
        self._names = list(statistics)
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor)
        trials = len(module.members.trials) // module.members.variants
        footprint = Footprint.of(module, module.task.inputs, self.folds * trials)
        self.rows_at_once = footprint.rows_at_once(self.folds, trials)
        self.eval()

    @classmethod
    def of(cls, job: Job, fits: Sequence[Fit]) -> "Predictor":
        """The average of one trial's fits."""
        module = build_stack(job, [fit.split.number for fit in fits])
        module.load_members(
            {name: torch.cat([fit.weights[name] for fit in fits]) for name in fits[0].weights}
        )
        return cls(module, job.data, stack_tensors([fit.statistics for fit in fits]))

    @property
    def device(self) -> torch.device:
        """Lightning's `module.device` does not follow when the module that holds it is moved."""
        return self.module.sizes.device

    @property
    def statistics(self) -> Statistics:
        return {name: self.get_buffer(name) for name in self._names}

    def by_model(self, x: Tensor) -> Tensor:
        """Each fold's own raw rows, `(folds, rows, ...)`, to float64 `(folds, trials, rows, outputs)`."""
        scaling, statistics = self._scaling, self.statistics
        columns = scaling.features(x, statistics).flatten(2).mT
        outputs = self.module.blended(self.module.member_outputs(columns)).double()
        values = (
            outputs.softmax(1) if self.module.task.classify else scaling.in_target_units(outputs, statistics)
        )
        return values.mT.unflatten(0, (self.folds, -1))

    def forward(self, x: Tensor) -> Tensor:
        return self.by_model(x.expand(self.folds, *x.shape)).mean((0, 1))

    @torch.no_grad()
    def on_rows(self, rows: Sequence[np.ndarray], x: Tensor | None = None) -> list[Tensor]:
        """Each fold's `(trials, rows, outputs)` for its own row numbers in `x`, by default the data set."""
        if not len(rows[0]):
            trials = len(self.module.members.trials) // self.module.members.variants
            return [torch.empty(trials, 0, self.module.task.outputs, dtype=torch.float64)] * len(rows)
        device = self.device
        raw = self.data.rows.on(device)[0] if x is None else x.to(device)
        index = padded_index(rows, device)
        values = self._in_blocks(lambda part: self.by_model(raw[index[:, part]]), index.shape[1])
        return [fold[:, : len(numbers)] for fold, numbers in zip(values, rows, strict=True)]

    @torch.no_grad()
    def values(self, x: Tensor) -> Tensor:
        """`forward` for any number of rows, in bounded memory, with the result on the CPU."""
        return self._in_blocks(lambda part: self(x[part].to(self.device)), len(x))

    def _in_blocks(self, compute: Callable[[slice], Tensor], rows: int) -> Tensor:
        """Fill one `(..., rows, outputs)` tensor. Many small ones would fragment the heap."""
        size, whole = self.rows_at_once, torch.empty(0)
        with fast_matmuls(min(rows, size) * max(weight.numel() for weight in self.module.weights)):
            for start in range(0, max(rows, 1), size):
                block = compute(slice(start, start + size))
                if not start:
                    whole = torch.empty(*block.shape[:-2], rows, block.shape[-1], dtype=block.dtype)
                whole[..., start : start + size, :] = block
        return whole

    def predict(self, source: Any = None) -> pd.DataFrame:
        """Predict a DataFrame or a file; by default, the data set's own test rows.

        Returns:
            A row for each row: the id if there is one, the target, and each class's probability.
        """
        frame = pd.concat(self.frames(source), ignore_index=True)
        return frame.set_axis(source.index) if isinstance(source, pd.DataFrame) else frame

    def frames(self, source: Any, values: Callable[[Tensor], Tensor] | None = None) -> Iterator[pd.DataFrame]:
        """`predict`, a chunk of the source at a time."""
        data = self.data
        for rows in [data.rows_to_predict()] if source is None else data.read_input(source, labelled=False):
            yield data.describe_predictions((values or self.values)(rows.x), rows.ids, data.target_name)
