"""Under- and overfitting: a linear model of polynomial features."""

from typing import Unpack

from torch import nn

from lit_d2l.models.base import SmallModel
from lit_d2l.models.layers import hidden_layers, initialised, perceptron
from lit_d2l.models.settings import PolynomialSettings


class PolynomialRegression(SmallModel):
    """ŷ = Σ wᵢ·xⁱ/i!, which has no bias, since the first feature is the constant 1."""

    epochs = 400
    patience = 50  # the small weights settle slowly, under SGD's noise

    def __init__(self, bias: bool = False, **settings: Unpack[PolynomialSettings]) -> None:
        super().__init__(bias=bias, **settings)

    def make_net(self, inputs: int, outputs: int) -> nn.Module:
        # The capacity is the number of powers in `inputs`: too few cannot follow the curve, and too many
        # follow the noise. There are no hidden layers unless `depth` asks for some.
        hidden, features = hidden_layers(inputs, self.hparams)
        line = nn.Linear(features, outputs, bias=self.hparams["bias"])
        return initialised(perceptron(hidden, line, self.hparams), self.hparams)
