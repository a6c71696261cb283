"""Dropout and Xavier's initial weights: a multilayer perceptron for small images."""

from collections.abc import Sequence
from typing import Any, Unpack

from torch import nn

from lit_d2l.models.base import SmallModel
from lit_d2l.models.layers import Hidden, Init, dropout_rate, initialised, linear_layers, perceptron
from lit_d2l.models.settings import DropoutSettings


class DropoutMLP(SmallModel):
    """Two hidden layers with dropout. It assumes ten classes unless the data module says otherwise."""

    default_classes = 10
    epochs, patience, trials = 10, 5, 16
    usual_decays = (1e-6, 1e-2)

    def __init__(
        self,
        lr: float = 0.5,
        depth: int = 2,
        dropout: float | Sequence[float] = (0.2, 0.5),
        init: Init = "xavier_uniform",
        **settings: Unpack[DropoutSettings],
    ) -> None:
        super().__init__(lr=lr, depth=depth, dropout=dropout, init=init, **settings)

    def make_net(self, inputs: int, outputs: int) -> nn.Module:
        settings, hidden = self.hparams, []
        for place, width in enumerate(self.hidden_widths):
            # While training, it zeroes each unit with chance p and divides the others by 1 − p. The mean
            # stays as it was, and the next layer cannot lean on any one unit.
            dropout = nn.Dropout(p=dropout_rate(settings, place))
            hidden.append(Hidden(nn.Linear(inputs, width, settings["bias"]), dropout, settings))
            inputs = width
        net = perceptron(hidden, nn.Linear(inputs, outputs, settings["bias"]), settings)
        if settings["init"] != "xavier_uniform":
            return initialised(net, settings)
        for layer in linear_layers(net):
            # A variance of 2 / (inputs + outputs) keeps that of the signal level, forward and backward.
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        return net

    def search_space(self) -> dict[str, Any]:
        return {**super().search_space(), "model.dropout": {"low": 0.0, "high": 0.5}}
