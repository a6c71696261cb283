"""House prices: a linear model scored by its relative error."""

from typing import Any

from lit_d2l.models.base import MemberModule
from lit_d2l.nn.update_rules import OptimizerName


class LogRMSERegressor(MemberModule):
    """Trains on the squared error of raw prices, hence the large rate, and is scored by log-RMSE."""

    metrics = ("log_rmse", "accuracy")

    def __init__(self, lr: float = 5.0, optimizer: OptimizerName = "adam", **settings: Any) -> None:
        super().__init__(lr=lr, optimizer=optimizer, **settings)
