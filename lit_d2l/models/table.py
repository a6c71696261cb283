"""The model for any table."""

from typing import Any

from lit_d2l.models.base import MemberModule
from lit_d2l.nn.activations import Activation
from lit_d2l.nn.optimizer import OptimizerName
from lit_d2l.nn.schedules import ScheduleName


class TableModel(MemberModule):
    """A multilayer perceptron for regression or classification."""

    metrics = ("rmse", "log_loss")
    epochs = 50

    def __init__(
        self,
        lr: float = 0.005,
        optimizer: OptimizerName = "adamw",
        schedule: ScheduleName = "one_cycle",
        depth: int = 2,
        width: int | list[int] = 128,
        activation: Activation = "silu",
        **settings: Any,
    ) -> None:
        super().__init__(
            lr=lr,
            optimizer=optimizer,
            schedule=schedule,
            depth=depth,
            width=width,
            activation=activation,
            **settings,
        )
