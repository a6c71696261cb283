"""Predictions beside their targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_d2l import metrics
from lit_d2l.learners.outcome import Outcome
from lit_d2l.selection.scoring import scored_folds
from lit_d2l.task import Task


@dataclass(frozen=True)
class Predictions:
    """What was predicted for some rows.

    Attributes:
        rows: Their numbers in the data set.
        values: `(rows, outputs)` in the target's units, or class probabilities.
        target: `(rows, outputs)` of numbers, or `(rows,)` of class indices.
        classes: Their names; none for regression.
        chosen: Each row's predicted class.
    """

    rows: np.ndarray
    values: Tensor
    target: Tensor
    task: Task
    classes: Sequence[str] = ()
    chosen: Tensor | None = None

    @property
    def loss_name(self) -> str:
        return loss_name(self.task)

    @property
    def losses(self) -> Tensor:
        """Each row's loss."""
        return metrics.BY_ROW[self.loss_name](self.values, self.target, self.task)

    @property
    def constant_loss(self) -> float:
        """The loss of the best prediction that ignores the features."""
        constant = metrics.constant_prediction(self.target, Task(0, self.task.outputs, self.task.classify))
        return metrics.score(self.loss_name, constant.expand(len(self.target), -1), self.target, self.task)

    @property
    def residuals(self) -> Tensor:
        """`(rows, outputs)`."""
        target = torch.nn.functional.one_hot(self.target, len(self.classes)) if self.classes else self.target
        return target - self.values


def loss_name(task: Task) -> str:
    """The metric that training minimises, up to scale."""
    return "log_loss" if task.classify else "mse"


def out_of_fold(outcome: Outcome) -> Predictions | None:
    """None without scored rows, or if the module gives nothing that can be set against a target."""
    if outcome.task is None or not len(outcome.members[0].split.scored):
        return None
    scored = metrics.Scored.pooled(scored_folds(outcome))
    values, target = scored.values, scored.target
    rows = np.concatenate([bags[0].split.scored for bags in outcome.by_fold()])
    if len(rows) != len(target):  # the data module's own validation loader
        rows = np.arange(len(target))
    return Predictions(rows, values, target, outcome.task, outcome.classes, scored.classes(outcome.task))


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced places among `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
