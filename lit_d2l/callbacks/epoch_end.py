"""Calls a function once all else about an epoch is done."""

from collections.abc import Callable
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint


class AtEpochEnd(Checkpoint):
    """Lightning runs `Checkpoint` callbacks last, in their order, so the tracker is up to date by then."""

    def __init__(self, action: Callable[[Trainer], None]) -> None:
        self._action = action

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._action(trainer)
