"""Activation functions, by name."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

Activation = Literal["relu", "sigmoid", "tanh", "gelu", "silu", "rescaled_sigmoid"]


class RescaledSigmoid(nn.Module):
    """4σ(x) − 2, which near zero is the identity, so that it keeps a signal's variance."""

    def forward(self, x: Tensor) -> Tensor:
        return 4 * torch.sigmoid(x) - 2


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "rescaled_sigmoid": RescaledSigmoid,
}
