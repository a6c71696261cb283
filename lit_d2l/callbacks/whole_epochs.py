"""Runs an epoch inside one Lightning step, since a step costs more than a small model's arithmetic."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_d2l.data.loaders import StackLoader
from lit_d2l.nn.batch import Epoch
from lit_d2l.nn.matmul import fast_matmuls


class WholeEpochs(Callback):
    """Trains on all of an `Epoch` but its last batch, which Lightning steps on as usual, and validates.

    It calls the same loss, clipping and update as Lightning would, so the results are the same.
    """

    def __init__(self, after_validation: Callable[[Trainer, Any], None]) -> None:
        self._after_validation = after_validation
        self._while_training = contextlib.ExitStack()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._validation: StackLoader = trainer.datamodule.val_dataloader()  # type: ignore[attr-defined]
        self._ones = module.weights[0].new_ones(len(module.members))
        if module.device.type == "cpu":
            rows = trainer.train_dataloader.sampler.batch_size  # type: ignore[union-attr]
            self._while_training.enter_context(fast_matmuls(rows * max(w.numel() for w in module.weights)))

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._while_training.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        self._while_training.close()

    def on_train_batch_start(self, trainer: Trainer, module: Any, epoch: Epoch, batch_idx: int) -> None:
        optimizer, precision = trainer.optimizers[0], trainer.precision_plugin.train_step_context
        clipping = trainer.gradient_clip_val, trainer.gradient_clip_algorithm
        batches = iter(epoch.batches)
        batch = next(batches)
        for following in batches:
            optimizer.zero_grad()
            with precision():
                objectives = module.objectives(batch)
            objectives.backward(self._ones)
            module.configure_gradient_clipping(optimizer, *clipping)
            optimizer.update()  # type: ignore[attr-defined]
            if trainer.received_sigterm:
                raise SIGTERMException
            batch = following
        epoch.last = batch

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not self._validation:
            return
        module.eval()
        with torch.no_grad(), trainer.precision_plugin.val_step_context():
            for batch in self._validation:
                module.evaluate("val", batch)
        module.train()
        module.finish_evaluation("val")
        self._after_validation(trainer, module)
