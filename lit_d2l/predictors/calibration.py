"""Class probabilities, corrected so that they come true as often as they say."""

from dataclasses import dataclass

from torch import Tensor

SMALLEST = 1e-12


@dataclass(frozen=True)
class Calibration:
    """softmax(sharpness · log p + offsets): one temperature, and a shift for each class."""

    sharpness: float
    offsets: list[float]

    def __call__(self, probabilities: Tensor) -> Tensor:
        logarithms = probabilities.clamp(min=SMALLEST).log()
        return (logarithms * self.sharpness + probabilities.new_tensor(self.offsets)).softmax(1)
