"""A scikit-learn estimator behind a module's `forward`, so that it predicts and is stored as any model is."""

from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import torch
from isal import isal_zlib
from lightning import LightningModule
from torch import Tensor

from lit_d2l.errors import UsageError, require
from lit_d2l.preferences import Preferences
from lit_d2l.task import Task

#: The entry of a checkpoint that holds the pickle, as bytes in a tensor.
PICKLED = "pickled_estimator"


def without_ramps(x: Tensor, task: Task) -> np.ndarray:
    """Finished rows as an estimator gets them. Ramps only help a net to bend."""
    return x.flatten(1)[:, : task.inputs - task.ramps].cpu().double().numpy()


class EstimatorModule(LightningModule, Preferences):
    """Maps finished rows to `(rows, outputs)` of values or probabilities. It has no steps, and never trains.

    Attributes:
        is_trusted: Whether it may unpickle what a checkpoint holds.
        known: The classes that its training rows had.
    """

    metrics = ("rmse", "log_loss")
    epochs = 1
    task: Task
    known: list[int]

    def __init__(self, estimator: Any = None, is_trusted: bool = False) -> None:
        super().__init__()
        self.estimator, self.is_trusted = estimator, is_trusted

    def forward(self, x: Tensor) -> Tensor:
        values, features = np.zeros((len(x), self.task.outputs)), without_ramps(x, self.task)
        if len(x) and self.task.classify:
            values[:, self.known] = self.estimator.predict_proba(features)
        elif len(x):
            values[:] = self.estimator.predict(features).reshape(values.shape)
        return torch.from_numpy(values).to(x.device)

    @cached_property
    def _pickled(self) -> Tensor:
        try:
            content = cloudpickle.dumps((self.estimator, self.task.sizes, self.known))
        except Exception as error:
            raise UsageError(f"the estimator cannot be pickled, and so not saved: {error}") from error
        return torch.frombuffer(bytearray(isal_zlib.compress(content)), dtype=torch.uint8)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[PICKLED] = self._pickled

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require(self.is_trusted, "only an estimator's own checkpoint gives an estimator, and only with trust")
        try:
            self.estimator, sizes, self.known = cloudpickle.loads(
                isal_zlib.decompress(checkpoint[PICKLED].numpy())
            )
        except (ImportError, AttributeError) as error:
            raise UsageError(f"cannot open the estimator ({error}); install what it was made with") from error
        self.task = Task.of_sizes(sizes)
