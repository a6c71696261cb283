"""House prices: a linear model scored by its relative error."""

from typing import Any, Unpack

from torch import Tensor, nn

from lit_d2l.models.base import SmallModel
from lit_d2l.models.checks import check_settings
from lit_d2l.models.layers import hidden_layers, initialised, perceptron
from lit_d2l.models.optimizers import OptimizerName
from lit_d2l.models.settings import LogRMSESettings

#: Adam moves each weight by about its rate, whatever the gradient. So a rate is in the target's units:
#: five dollars are a small step, and five standard deviations of a log price are a wild one.
RATE_FOR_DOLLARS, _RATE_FOR_SCALED = 5.0, 0.001


class LogRMSERegressor(SmallModel):
    """Trains on the squared error of prices, or of their logarithms, and is scored by log-RMSE."""

    metrics = ("log_rmse", "accuracy")

    def __init__(
        self, lr: float | None = None, optimizer: OptimizerName = "adam", **settings: Unpack[LogRMSESettings]
    ) -> None:
        """Adam, at a rate that suits the target.

        Args:
            lr: The learning rate; by default 5, or 0.001 where the data module has scale_target.
            optimizer: The update rule.
        """
        super().__init__(lr=lr, optimizer=optimizer, **settings)  # type: ignore[arg-type]
        self._chooses_rate = lr is None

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

    # The default rate.

    def adapt_to(self, data: Any) -> None:
        if self._chooses_rate:
            is_scaled = getattr(data, "hparams", {}).get("scale_target")
            self.hparams["lr"] = _RATE_FOR_SCALED if is_scaled else RATE_FOR_DOLLARS

    def setup(self, stage: str) -> None:
        self.adapt_to(getattr(self.trainer, "datamodule", None))
        super().setup(stage)

    def check(self) -> None:
        check_settings({name: v for name, v in self.hparams.items() if (name, v) != ("lr", None)})

    def default_setting(self, name: str) -> Any:
        return (self.hparams["lr"] or RATE_FOR_DOLLARS) if name == "lr" else None

    def search_space(self) -> dict[str, Any]:
        self.hparams["lr"] = self.default_setting("lr")
        return super().search_space()
