"""Sets a module up for training without a Trainer of its own."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from lightning import LightningModule

from lit_d2l.errors import Unstackable
from lit_d2l.seeding import seed_globally

#: With a split's number, the place that seeds `setup`. Epochs count from 1.
SETUP = 0, 1


class StandIn:
    """Stands for a Trainer that is about to fit on one device. It answers only what it can know."""

    def __init__(self, module: LightningModule, data: Any, epochs: int, device: torch.device) -> None:
        self.lightning_module, self.datamodule, self.max_epochs = module, data, epochs
        self.max_steps, self.accumulate_grad_batches, self.is_global_zero = -1, 1, True
        self.world_size = self.num_devices = self.num_nodes = 1
        self.global_rank = self.local_rank = self.node_rank = 0
        self.strategy, self.fit_loop = SimpleNamespace(root_device=device), SimpleNamespace(setup_data=bool)

    def at_rest(self) -> "StandIn":
        """For a hook that asks which stage it is in, while a trained module predicts."""
        self.training = self.sanity_checking = self.validating = self.testing = False
        self.predicting = self.evaluating = True
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "train_dataloader":
            return self.datamodule and self.datamodule.train_dataloader()
        if name == "num_training_batches":
            return self.datamodule.rule.batches
        if name == "estimated_stepping_batches":
            return math.inf if self.max_epochs < 0 else self.max_epochs * self.num_training_batches
        raise Unstackable(f"reads trainer.{name}")


def set_up(module: LightningModule, data: Any, epochs: int, device: torch.device, *seed: int) -> None:
    """Call the hooks in which a module may make its layers, as `Trainer.fit` does."""
    module.trainer = StandIn(module, data, epochs, device)  # type: ignore[assignment]
    if data is not None:
        data.trainer = module.trainer
    module.prepare_data()
    if seed:
        seed_globally(*seed, *SETUP)
    module.setup("fit")
    module.configure_model()
