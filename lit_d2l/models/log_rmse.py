"""House prices: a linear model scored by its relative error."""

from typing import Unpack

from torch import Tensor, nn

from lit_d2l.models.base import SmallModel
from lit_d2l.models.layers import hidden_layers, initialised, perceptron
from lit_d2l.models.optimizers import OptimizerName
from lit_d2l.models.settings import LogRMSESettings


class LogRMSERegressor(SmallModel):
    """Trains on the squared error of raw prices, hence the large rate, and is scored by log-RMSE."""

    metrics = ("log_rmse", "accuracy")

    def __init__(
        self, lr: float = 5.0, optimizer: OptimizerName = "adam", **settings: Unpack[LogRMSESettings]
    ) -> None:
        super().__init__(lr=lr, optimizer=optimizer, **settings)

    def make_net(self, inputs: int, outputs: int) -> nn.Module:
        hidden, features = hidden_layers(inputs, self.hparams)  # none, unless `depth` asks for some
        line = nn.Linear(features, outputs, bias=self.hparams["bias"])
        return initialised(perceptron(hidden, line, self.hparams), self.hparams)

    def score(self, stage: str, values: Tensor, targets: Tensor) -> None:
        """√mean((log ŷ − log y)²), by which a tenth off counts the same for a cottage as for a palace."""
        if self.metric != "log_rmse":
            return super().score(stage, values, targets)
        # A line can predict a price below zero, which has no logarithm.
        self.rmse.update(values.clamp(min=self.task.floor).log(), targets.log())
        return self.log(f"{stage}/log_rmse", self.rmse, prog_bar=True)
