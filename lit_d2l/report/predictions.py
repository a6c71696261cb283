"""Predictions beside their targets, in one form for built-in modules and for a user's own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_d2l.nn import metrics
from lit_d2l.nn.task import Task
from lit_d2l.selection.custom import as_probabilities
from lit_d2l.selection.outcome import Outcome
from lit_d2l.selection.scoring import held_out


@dataclass(frozen=True)
class Predictions:
    """What was predicted for some rows.

    Attributes:
        rows: Their numbers in the data set.
        values: `(rows, outputs)` in the target's units, or class probabilities.
        target: `(rows, outputs)` of numbers, or `(rows,)` of class indices.
        classes: Their names; none for regression.
    """

    rows: np.ndarray
    values: Tensor
    target: Tensor
    task: Task
    classes: Sequence[str] = ()

    @property
    def loss_name(self) -> str:
        return loss_name(self.task)

    @property
    def losses(self) -> Tensor:
        """Each row's loss."""
        target = self.target if self.classes else self.target.double().T
        return metrics.BY_ROW[self.loss_name](self.values.T[None], target[None], self.task)[0]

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


def of_rows(outcome: Outcome, rows: np.ndarray, values: Tensor) -> Predictions:
    """A built-in module's predictions."""
    job = outcome.job
    return Predictions(rows, values, job.data.rows.targets[rows], job.task, job.data.classes)


def out_of_fold(outcome: Outcome) -> Predictions | None:
    """None without scored rows, or if a user's module gives nothing that can be set against a target."""
    fits = outcome.fits
    if not len(fits[0].split.scored) or any(fit.prediction is None for fit in fits):
        return None
    numbers, parts = zip(*held_out(outcome), strict=True)
    rows, values = np.concatenate(numbers), torch.cat(parts).double()
    if outcome.job.is_stacked:
        return of_rows(outcome, rows, values)
    target = torch.cat([fit.target for fit in fits if fit.target is not None])
    if len(rows) != len(target):  # the data module's own validation loader
        rows = np.arange(len(target))
    if target.is_floating_point() and target.shape == values.shape and not _are_labels(target):
        return Predictions(rows, values, target, Task(0, values.shape[1]))
    if target.shape[1] > 1 or not _are_labels(target, max(values.shape[1], 2)):
        return None
    values = as_probabilities(values)
    names = getattr(outcome.job.data, "classes", ())
    classes = names if len(names) == values.shape[1] else [str(n) for n in range(values.shape[1])]
    return Predictions(rows, values, target[:, 0].long(), Task(0, len(classes), classify=True), classes)


def _are_labels(target: Tensor, classes: int = 2) -> bool:
    return bool(torch.isin(target.long(), torch.arange(classes)).all() and (target == target.long()).all())


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced places among `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
