"""Learning-rate schedules, as a factor on the rate."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

ScheduleName = Literal["constant", "step", "inverse_sqrt", "cosine", "one_cycle", "triangle", "plateau"]
NEEDS_LENGTH = ("cosine", "one_cycle", "triangle")

# The defaults of torch's OneCycleLR and ReduceLROnPlateau.
_WARM_UP, _FIRST, _LAST = 0.3, 1 / 25, 1 / 25e4
_PLATEAU_THRESHOLD = 1e-4
_TRIANGLE_PEAK = 0.2


def _anneal(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


@dataclass(frozen=True)
class Schedule:
    """The factor for each optimizer step. "step" and "inverse_sqrt" move once an epoch."""

    name: ScheduleName
    steps_per_epoch: int
    total_steps: int
    epochs_between_drops: int
    drop: float

    def __call__(self, step: int) -> float:
        epoch = step // self.steps_per_epoch
        match self.name:
            case "step":
                return self.drop ** (epoch // self.epochs_between_drops)
            case "inverse_sqrt":
                return 1 / math.sqrt(epoch + 1)
            case "cosine":
                return _anneal(1, 0, step / self.total_steps)
            case "one_cycle":
                peak = max(_WARM_UP * self.total_steps - 1, 0)
                if step < peak:
                    return _anneal(_FIRST, 1, step / peak)
                return _anneal(1, _LAST, (step - peak) / max(self.total_steps - 1 - peak, 1))
            case "triangle":
                rise = max(_TRIANGLE_PEAK * self.total_steps, 1)
                return max(
                    min((step + 1) / rise, (self.total_steps - step) / max(self.total_steps - rise, 1), 1), 0
                )
        return 1


def step_plateau(state: dict[str, Tensor], losses: Tensor, patience: int, drop: float) -> None:
    """Lower `state["factor"]` for the members whose loss has stalled for more than `patience` checks."""
    improved = losses < state["best"] * (1 - _PLATEAU_THRESHOLD)
    waited = torch.where(improved, 0, state["waited"] + 1)
    stalled = waited > patience
    state["best"] = torch.where(improved, losses, state["best"])
    state["waited"] = torch.where(stalled, 0, waited)
    state["factor"] = torch.where(stalled, state["factor"] * drop, state["factor"])
