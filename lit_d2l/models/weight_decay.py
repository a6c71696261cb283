"""Weight decay: a linear model with ten times more weights than rows."""

from typing import Any, Unpack

from torch import nn

from lit_d2l.models.base import SmallModel
from lit_d2l.models.layers import Init, hidden_layers, initialised, perceptron
from lit_d2l.models.settings import WeightDecaySettings


class WeightDecayRegression(SmallModel):
    """A linear model whose weights start large, so that only decay can make the idle ones small.

    The penalty λ/2·‖w‖² has the gradient λ·w, and an optimizer's `weight_decay` adds just that to the
    gradient. So under SGD the two ways below are one: each step first shrinks w by 1 − lr·λ.
    """

    def __init__(
        self,
        lr: float = 0.003,
        weight_decay: float = 3.0,
        init: Init = "normal",
        init_std: float = 1.0,
        **settings: Unpack[WeightDecaySettings],
    ) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, init=init, init_std=init_std, **settings)

    def make_net(self, inputs: int, outputs: int) -> nn.Module:
        hidden, features = hidden_layers(inputs, self.hparams)  # none, unless `depth` asks for some
        line = nn.Linear(features, outputs, bias=self.hparams["bias"])
        return initialised(perceptron(hidden, line, self.hparams), self.hparams)

    def decay_penalty(self) -> Any:
        """With `decay="penalty"`, this is added to the loss."""
        return self.hparams["weight_decay"] / 2 * sum(w.square().sum() for w in self.weights)

    def decay_groups(self, decay: float) -> list[dict[str, Any]]:
        """With `decay="optimizer"`, the optimizer sees to it. A bias only shifts the line, and stays free."""
        return [{"params": self.weights, "weight_decay": decay}, {"params": self.biases, "weight_decay": 0.0}]
