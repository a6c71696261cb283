"""Scores. A prediction is a value in the target's units, or a class probability."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_d2l.task import Cutoff, Task

REGRESSION_METRICS = ("mse", "rmse", "log_rmse", "mae", "r2")
CLASS_METRICS = ("accuracy", "log_loss", "auc", "average_precision", "f1", "balanced_accuracy")
#: What a row's mistake costs on average, for a task that has costs.
COST = "cost"
BUILT_IN_METRICS = (*REGRESSION_METRICS, *CLASS_METRICS, COST)
HIGHER_IS_BETTER = frozenset({"r2", *CLASS_METRICS} - {"log_loss"})
#: Those that count predicted classes, and so depend on the cut-off.
COUNTED = ("accuracy", "f1", "balanced_accuracy", COST)
RANKED = ("auc", "average_precision")
ROOTED = frozenset({"rmse", "log_rmse"})
_SMALLEST_PROBABILITY = 1e-15


def predicted_class(probabilities: Tensor, cutoff: Cutoff) -> Tensor:
    """Reduce the second axis, of classes, to a class index."""
    if isinstance(cutoff, tuple):
        return (probabilities / probabilities.new_tensor(cutoff)).argmax(1)
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= cutoff).long()
    return probabilities.argmax(1)


def _squared_error(values: Tensor, target: Tensor, _: Task) -> Tensor:
    return (values - target).square().mean(1)


def _log_loss(probabilities: Tensor, target: Tensor, _: Task) -> Tensor:
    return -probabilities.gather(1, target.unsqueeze(1)).squeeze(1).clamp(min=_SMALLEST_PROBABILITY).log()


# The metrics that are a mean over rows, or its root. Each maps `(rows, outputs)` and the target to `(rows,)`.
BY_ROW: dict[str, Callable[[Tensor, Tensor, Task], Tensor]] = {
    "mse": _squared_error,
    "rmse": _squared_error,
    "log_rmse": lambda values, target, task: _squared_error(
        values.clamp(min=task.floor).log(), target.log(), task
    ),
    "mae": lambda values, target, _: (values - target).abs().mean(1),
    "accuracy": lambda values, target, task: (predicted_class(values, task.cutoff) == target).to(
        values.dtype
    ),
    "log_loss": _log_loss,
}


def metrics_of(task: Task) -> list[str]:
    """Every metric that applies to the task."""
    names = CLASS_METRICS if task.classify else REGRESSION_METRICS
    own = [COST] * bool(task.costs) + ([task.own_metric.name] if task.own_metric else [])
    return [name for name in names if name != "log_rmse" or task.metric == name] + own


def is_higher_better(task: Task) -> bool | None:
    """Of the metric that counts. None if nothing says."""
    own = task.own_metric
    return own.higher_is_better if own and own.name == task.metric else task.metric in HIGHER_IS_BETTER


def mean_of_rows(values: Tensor, weights: Tensor | None) -> Tensor:
    """Over the first axis."""
    return values.mean(0) if weights is None else weights @ values / weights.sum()


@dataclass(frozen=True, eq=False)
class Scored:
    """Predictions beside their targets.

    Attributes:
        values: `(rows, outputs)`.
        target: `(rows, outputs)` of numbers, or `(rows,)` of class indices.
        weights: Float64 `(rows,)`, where rows differ in how much they count.
        chosen: Each row's predicted class, where the task's cut-off does not decide it.
    """

    values: Tensor
    target: Tensor
    weights: Tensor | None = None
    chosen: Tensor | None = None

    @classmethod
    def pooled(cls, parts: Sequence["Scored"]) -> "Scored":
        columns: Any = ([getattr(part, each.name) for part in parts] for each in fields(cls))
        return cls(*(None if column[0] is None else torch.cat(column) for column in columns))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Any) -> "Scored":
        columns = (getattr(self, each.name) for each in fields(self))
        return Scored(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    def classes(self, task: Task) -> Tensor:
        return predicted_class(self.values, task.cutoff) if self.chosen is None else self.chosen

    def score(self, name: str, task: Task) -> float:
        """NaN where the rows cannot define it."""
        if self.values.isnan().any():  # which would count as the first class
            return torch.nan
        if (own := task.own_metric) is not None and name == own.name:
            return own(self.values, self.target, self.classes(task) if task.classify else None, self.weights)
        if name in RANKED:
            return self._ranked.get(name, torch.nan)
        if name in COUNTED:
            return _counted(name, self.confusion(task), task)
        if name == "r2":
            target = self.target.double()
            variance = mean_of_rows((target - mean_of_rows(target, self.weights)).square(), self.weights)
            is_constant = bool((target == target[:1]).all())
            return torch.nan if is_constant else 1 - self.score("mse", task) / variance.mean().item()
        by_row = BY_ROW[name](
            self.values.double(), self.target if task.classify else self.target.double(), task
        )
        return mean_of_rows(by_row, self.weights).item() ** (0.5 if name in ROOTED else 1)

    def scores(self, task: Task) -> dict[str, float]:
        return {name: self.score(name, task) for name in metrics_of(task)}

    def class_scores(self, task: Task, classes: Sequence[str]) -> dict[str, float]:
        """`precision/CLASS` and `recall/CLASS` for each class."""
        counts = self.confusion(task)
        return {
            f"{name}/{label}": value
            for name, axis in (("precision", 0), ("recall", 1))
            for label, value in zip(
                classes, _shares(counts.diagonal(), counts.sum(axis)).tolist(), strict=True
            )
        }

    def confusion(self, task: Task) -> np.ndarray:
        """The rows, or their weight, of each true class (first axis) and predicted class."""
        count = self.values.shape[1]
        cells = torch.bincount(self.target * count + self.classes(task), self.weights, count**2)
        return cells.view(count, count).numpy()

    def ranking(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """For each cut-off from the highest down, the rows above it that are of this class, and not."""
        chances = self.values[:, label].double().numpy()
        order = np.argsort(-chances)
        weights = np.ones(len(order)) if self.weights is None else self.weights.numpy()[order]
        is_hit, ends = self.target.numpy()[order] == label, np.append(np.diff(chances[order]) != 0, True)
        return np.append(0, (weights * is_hit).cumsum()[ends]), np.append(
            0, (weights * ~is_hit).cumsum()[ends]
        )

    @cached_property
    def _ranked(self) -> dict[str, float]:
        """Of the positive class, or the mean over the classes that occur, each against the rest."""
        present = (self.target if self.weights is None else self.target[self.weights > 0]).unique().tolist()
        if len(present) < 2:
            return {}
        areas = [
            (
                np.trapezoid(hits, misses) / (hits[-1] * misses[-1]),
                np.diff(hits) @ _shares(hits, hits + misses)[1:] / hits[-1],
            )
            for hits, misses in map(self.ranking, present[1:] if self.values.shape[1] == 2 else present)
        ]
        return dict(zip(RANKED, np.mean(areas, 0).tolist(), strict=True))


def _shares(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def _counted(name: str, counts: np.ndarray, task: Task) -> float:
    """F1 is the positive class's, or for more than two the mean of those that occur or are predicted."""
    right, true, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)
    if name == "accuracy":
        return float(right.sum() / counts.sum())
    if name == COST and task.costs:
        return float(np.dot(task.costs, (counts[1, 0], counts[0, 1])) / counts.sum())
    if name == "balanced_accuracy":
        return float(_shares(right, true)[true > 0].mean())
    f1 = _shares(2 * right, true + predicted)
    if len(counts) == 2:
        return float(f1[1]) if true[1] else np.nan
    return float(f1[true + predicted > 0].mean())


def score(name: str, prediction: Tensor, target: Tensor, task: Task) -> float:
    """One metric of rows that count alike."""
    return Scored(prediction, target).score(name, task)


def constant_prediction(target: Tensor, task: Task, weights: Tensor | None = None) -> Tensor:
    """The best prediction that ignores the features, as `(outputs,)`."""
    if task.classify:
        counts = torch.bincount(target, weights, task.outputs).double()
        return counts / counts.sum()
    if task.metric == "log_rmse":
        return mean_of_rows(target.double().log(), weights).exp()
    if task.metric == "mae":
        given = None if weights is None else weights.numpy()
        return torch.from_numpy(
            np.quantile(target.double().numpy(), 0.5, 0, method="inverted_cdf", weights=given)
        )
    return mean_of_rows(target.double(), weights)
