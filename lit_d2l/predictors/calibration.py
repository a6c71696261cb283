"""Class probabilities, corrected so that they come true as often as they say."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

#: Standard deviations of the prior, which keeps a few rows from moving anything far.
_SHARPNESS_DOUBT, _OFFSET_DOUBT = 0.25, 0.25
_SMALLEST = 1e-12


@dataclass(frozen=True)
class Calibration:
    """softmax(sharpness · log p + offsets): one temperature, and a shift for each class."""

    sharpness: float
    offsets: list[float]

    def __call__(self, probabilities: Tensor) -> Tensor:
        logarithms = probabilities.clamp(min=_SMALLEST).log()
        return (logarithms * self.sharpness + probabilities.new_tensor(self.offsets)).softmax(1)

    @classmethod
    def fit(cls, probabilities: Tensor, classes: Tensor) -> "Calibration":
        """By the log-loss of rows that the probabilities were not trained on."""
        given, truth = probabilities.clamp(min=_SMALLEST).numpy(), classes.numpy()
        usual, rows = np.log(given.mean(0)), np.arange(len(truth))
        evidence = np.log(given) - usual  # so that a sharpness of 0 leaves the classes' shares
        doubts = np.array([_SHARPNESS_DOUBT] + [_OFFSET_DOUBT] * len(usual))

        def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
            logarithms = log_softmax(usual + (1 + change[0]) * evidence + change[1:], axis=1)
            errors = np.exp(logarithms)
            errors[rows, truth] -= 1
            gradient = np.append((errors * evidence).sum(), errors.sum(0)) + change / doubts**2
            return np.square(change / doubts).sum() / 2 - logarithms[rows, truth].sum(), gradient

        # A sharpness of 0 or less would lose or reverse the order of the rows.
        bounds = [(-0.95, None)] + [(None, None)] * len(usual)
        change = minimize(loss, np.zeros(len(doubts)), jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(float(1 + change[0]), (change[1:] - change[0] * usual).tolist())
