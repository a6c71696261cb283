"""Dropout: a multilayer perceptron for small images."""

from collections.abc import Sequence
from typing import Any

from lit_d2l.models.base import MemberModule
from lit_d2l.nn.initialisers import Init
from lit_d2l.nn.task import Task


class DropoutMLP(MemberModule):
    """Two hidden layers with dropout. It assumes ten classes unless the data module says otherwise."""

    default_classes = 10
    epochs = 10
    patience = 5
    usual_decays = (1e-6, 1e-2)

    def __init__(
        self,
        lr: float = 0.5,
        depth: int = 2,
        dropout: float | Sequence[float] = (0.2, 0.5),
        init: Init = "xavier_uniform",
        **settings: Any,
    ) -> None:
        super().__init__(lr=lr, depth=depth, dropout=dropout, init=init, **settings)

    def default_trials(self, task: Task) -> int:
        return 16

    def search_space(self) -> dict[str, Any]:
        return {**super().search_space(), "model.dropout": {"low": 0.0, "high": 0.5}}
