"""Dropout: a multilayer perceptron for small images."""

from collections.abc import Sequence
from typing import Any

from lit_d2l.models.base import MemberModule
from lit_d2l.nn.initialisers import Init


class DropoutMLP(MemberModule):
    """Two hidden layers with dropout. It assumes ten classes unless the data module says otherwise."""

    default_classes = 10
    epochs = 10
    patience = 5

    def __init__(
        self,
        lr: float = 0.5,
        depth: int = 2,
        dropout: float | Sequence[float] = (0.2, 0.5),
        init: Init = "xavier_uniform",
        **settings: Any,
    ) -> None:
        super().__init__(lr=lr, depth=depth, dropout=dropout, init=init, **settings)
