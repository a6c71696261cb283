"""The toolbox's layers. Each is plain torch, and each function reads a module's settings."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

Settings = Mapping[str, Any]
Activation = Literal["relu", "sigmoid", "tanh", "gelu", "silu", "rescaled_sigmoid"]
Init = Literal["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "normal", "torch"]


class RescaledSigmoid(nn.Module):
    """4σ(x) − 2, which near zero is the identity, so that it keeps a signal's variance."""

    def forward(self, x: Tensor) -> Tensor:
        return 4 * torch.sigmoid(x) - 2


class GaussianNoise(nn.Module):
    """Adds noise while training."""

    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.randn_like(x) * self.std if self.training else x


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "rescaled_sigmoid": RescaledSigmoid,
}
_INITS: dict[str, Callable[[Tensor], Tensor]] = {
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
    "kaiming_uniform": nn.init.kaiming_uniform_,
    "kaiming_normal": nn.init.kaiming_normal_,
    "torch": partial(nn.init.kaiming_uniform_, a=math.sqrt(5)),  # what nn.Linear does
}


def fill(weight: Tensor, settings: Settings) -> None:
    """Draw an `(outputs, inputs)` matrix afresh."""
    _INITS.get(settings["init"], partial(nn.init.normal_, std=settings["init_std"]))(weight)


def linear_layers(net: nn.Module) -> list[nn.Linear]:
    return [layer for layer in net.modules() if isinstance(layer, nn.Linear)]


def weights_of(net: nn.Module) -> list[Tensor]:
    """The matrices and kernels, without biases and the scales of norms."""
    return [p for name, p in net.named_parameters() if p.ndim > 1 and "weight" in name.rpartition(".")[2]]


def initialised(net: nn.Module, settings: Settings) -> nn.Module:
    """`net`, with its weights as `init` says and its biases at 0."""
    for layer in linear_layers(net):
        fill(layer.weight, settings)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return net


def hidden_widths(settings: Settings) -> list[int]:
    width = settings["width"]
    return list(width) if isinstance(width, Sequence) else [width] * settings["depth"]


def dropout_rate(settings: Settings, layer: int) -> float:
    rates = settings["dropout"]
    return rates[min(layer, len(rates) - 1)] if isinstance(rates, Sequence) else rates


class Hidden(nn.Module):
    """A linear layer, any batch norm, the activation and dropout, and any residual path around them."""

    def __init__(self, linear: nn.Linear, dropout: nn.Dropout, settings: Settings) -> None:
        super().__init__()
        self.linear = linear
        self.norm = nn.BatchNorm1d(linear.out_features) if settings["batch_norm"] else None
        self.activation, self.dropout = ACTIVATIONS[settings["activation"]](), dropout
        self.is_residual = settings["residual"] and linear.in_features == linear.out_features
        if self.norm is not None:
            linear.register_parameter("bias", None)  # the norm would subtract it again

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.linear(x) if self.norm is None else self.norm(self.linear(x))
        hidden = self.dropout(self.activation(hidden))
        return hidden + x if self.is_residual else hidden


def hidden_layers(inputs: int, settings: Settings) -> tuple[list[Hidden], int]:
    """Those that `depth` and `width` ask for, and how many features come out of them."""
    layers = []
    for place, width in enumerate(hidden_widths(settings)):
        dropout = nn.Dropout(dropout_rate(settings, place))
        layers.append(Hidden(nn.Linear(inputs, width, settings["bias"]), dropout, settings))
        inputs = width
    return layers, inputs


def perceptron(hidden: Iterable[nn.Module], output: nn.Linear, settings: Settings) -> nn.Sequential:
    """These layers, behind any noise and dropout on the flattened inputs."""
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    if settings["input_noise"]:
        layers["noise"] = GaussianNoise(settings["input_noise"])
    layers["dropout"] = nn.Dropout(settings["input_dropout"])
    return nn.Sequential(OrderedDict(**layers, hidden=nn.Sequential(*hidden), output=output))
