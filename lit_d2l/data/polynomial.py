"""Noisy values of a polynomial, for under- and overfitting."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from lit_d2l.data.base import BatchSize, require_count
from lit_d2l.data.settings import PolynomialSettings
from lit_d2l.data.synthetic import SyntheticDataModule
from lit_d2l.errors import require


class PolynomialDataModule(SyntheticDataModule):
    """y = Σ wᵢ·xⁱ/i! + noise for x ~ N(0, 1). The factorials keep high powers from blowing up gradients."""

    def __init__(
        self,
        features: int = 4,
        max_features: int = 20,
        weights: Sequence[float] = (5.0, 1.2, -3.4, 5.6),
        batch_size: BatchSize = 10,
        **settings: Unpack[PolynomialSettings],
    ) -> None:
        """The polynomial, and how much of it the model sees.

        Args:
            features: How many of 1, x, x²/2!, ... the model gets. The targets do not depend on it.
            max_features: The most features allowed.
            weights: The true weights.
            batch_size: Rows in a training batch, or "full".
        """
        super().__init__(batch_size=batch_size, **settings)
        require_count(features, "data.features")
        require(
            features <= max_features, f"data.features {features} is above data.max_features {max_features}"
        )
        require(len(weights), "data.weights needs at least one weight")

    def draw_truth(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        weights, features = self.hparams["weights"], self.hparams["features"]
        x = generator.standard_normal(count)
        terms = np.stack([x**i * (1 / math.factorial(i)) for i in range(max(features, len(weights)))], axis=1)
        return np.ascontiguousarray(terms[:, :features]), terms[:, : len(weights)] @ weights

    @property
    def true_weights(self) -> list[float]:
        weights = self.hparams["weights"]
        return weights + [0.0] * (self.hparams["features"] - len(weights))
