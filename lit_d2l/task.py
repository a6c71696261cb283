"""What a net must know about its data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

#: The probability from which the second of two classes is predicted. More classes may have one each, and
#: then the class wins whose probability is the largest multiple of its own.
Cutoff = float | tuple[float, ...]


@dataclass(frozen=True)
class Task:
    """The sizes of a problem, and how it is scored.

    Attributes:
        inputs: Features in a flattened row.
        outputs: Targets in a row, or classes.
        classify: Whether the target is a class index.
        numbers: How many of the leading features are continuous.
        rows: Rows in the data set.
        ramps: How many of the last features are pieces of a piecewise-linear encoding.
        columns: The table's column that each feature comes from; empty if each is its own.
        metric: The score that counts; None leaves the choice to the module.
        floor: Where log-RMSE clamps predictions.
        constant: The best prediction that ignores the features, for comparison.
        costs: Of a miss, and of a false alarm.
        own_metric: A user's `OwnMetric`, which modules and checkpoints do not get.
    """

    inputs: int
    outputs: int = 1
    classify: bool = False
    numbers: int = 0
    rows: int = 0
    ramps: int = 0
    columns: tuple[int, ...] = ()
    metric: str | None = None
    floor: float = 1.0
    cutoff: Cutoff = 0.5
    constant: tuple[float, ...] = ()
    costs: tuple[float, float] | None = None
    own_metric: Any = field(default=None, compare=False)

    @property
    def sizes(self) -> list[int]:
        """The fields that a net's shape may depend on, in the constructor's order."""
        return [self.inputs, self.outputs, self.classify, self.numbers, self.rows, self.ramps, *self.columns]

    @classmethod
    def of_sizes(cls, sizes: list[int]) -> "Task":
        inputs, outputs, classify, numbers, rows, ramps, *columns = sizes
        return cls(inputs, outputs, bool(classify), numbers, rows, ramps, tuple(columns))


@runtime_checkable
class DescribesTask(Protocol):
    """A data module that can size a net, and undo its own scaling of the target."""

    def describe_task(self) -> Task: ...

    def target_units(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Maps `(rows, outputs)` back from the scale that the net trains on."""
