"""Many features and few rows, for weight decay."""

from typing import Unpack

import numpy as np

from lit_d2l.data.base import BatchSize, require_count
from lit_d2l.data.settings import LinearSettings
from lit_d2l.data.synthetic import SyntheticDataModule


class SyntheticLinearDataModule(SyntheticDataModule):
    """y = bias + weight·Σ xᵢ + noise for x ~ N(0, I)."""

    def __init__(
        self,
        features: int = 200,
        weight: float = 0.01,
        bias: float = 0.05,
        noise: float = 0.01,
        train_rows: int = 20,
        batch_size: BatchSize = 5,
        **settings: Unpack[LinearSettings],
    ) -> None:
        """The linear function.

        Args:
            features: The number of inputs.
            weight: The true weight of each.
            bias: The true bias.
            noise: The standard deviation of the noise.
            train_rows: Rows to train on.
            batch_size: Rows in a training batch, or "full".
        """
        super().__init__(noise=noise, train_rows=train_rows, batch_size=batch_size, **settings)
        require_count(features, "data.features")

    def draw_truth(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.standard_normal((count, self.hparams["features"]))
        return x, self.hparams["bias"] + self.hparams["weight"] * x.sum(1)
