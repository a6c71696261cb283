"""A range around a predicted number, from held-out errors: conformal, with a scale for each row."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.errors import require
from lit_d2l.predictors.forest import Forest


@dataclass(frozen=True, eq=False)
class Errors:
    """Held-out errors over their rows' scales, sorted; or evenly spaced ones among them.

    Attributes:
        column: The raw column that says whether a row is like those that made them. None for any row.
        known: It is if its value there lies outside this range: a later date, or an id without a code.
    """

    sizes: Tensor
    column: int | None = None
    known: tuple[float, float] = (-math.inf, math.inf)

    def bound(self, level: float) -> Tensor:
        """What one more error stays within, with at least this probability."""
        count, rank = len(self.sizes), math.ceil((len(self.sizes) + 1) * level - 1e-9)
        most = math.floor(1000 * count / (count + 1)) / 1000
        require(rank <= count, f"{count:,} held-out errors allow an interval of at most {most}")
        return self.sizes[max(rank, 1) - 1]

    def apply_to(self, x: Tensor) -> Tensor:
        if self.column is None:
            return torch.ones(len(x), dtype=torch.bool)
        return (x[:, self.column] < self.known[0]) | (x[:, self.column] > self.known[1])


@dataclass(frozen=True, eq=False)
class Interval:
    """Errors are measured in `unit`s of the target, or of its logarithm above a `floor`.

    Attributes:
        forest: Gives a row's scale, from the finished features at `places` and then the prediction.
        errors: For ordinary rows, and then for any others. A row gets the widest bound that applies to it.
    """

    forest: Forest
    places: list[int]
    errors: list[Errors]
    unit: float
    floor: float | None

    def around(
        self, x: Tensor, values: Tensor, level: float, scaling: Any, statistics: Statistics
    ) -> tuple[Tensor, Tensor]:
        """The lower and upper ends for raw rows and their `(rows, 1)` predictions."""
        centre = on_scale(values[:, 0], self.floor)
        scale = self.forest(inputs_for_scale(x, centre / self.unit, self.places, scaling, statistics))[:, 0]
        bound = torch.zeros_like(centre)
        for errors in self.errors:
            if (applies := errors.apply_to(x)).any():
                bound = torch.maximum(bound, applies * errors.bound(level))
        ends = centre + torch.tensor([[-1], [1]]) * bound * scale * self.unit
        ends = ends if self.floor is None else ends.exp()
        if "target_low" in statistics:
            ends = ends.clamp(statistics["target_low"].item(), statistics["target_high"].item())
        return torch.minimum(ends[0], values[:, 0]), torch.maximum(ends[1], values[:, 0])

    def state(self) -> dict[str, Any]:
        return {**vars(self), "forest": self.forest.state(), "errors": list(map(vars, self.errors))}

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "Interval":
        parts: dict[str, Any] = {
            "forest": Forest.of_state(state["forest"]),
            "errors": [Errors(**each) for each in state["errors"]],
        }
        return cls(**state | parts)


def on_scale(values: Tensor, floor: float | None) -> Tensor:
    return values.double() if floor is None else values.double().clamp(min=floor).log()


def inputs_for_scale(
    x: Tensor, centre: Tensor, places: list[int], scaling: Any, statistics: Statistics
) -> Tensor:
    features = [scaling.features(some[None], statistics)[0][:, places] for some in x.split(4096)]
    return torch.cat([torch.cat(features), centre.float()[:, None]], dim=1)
