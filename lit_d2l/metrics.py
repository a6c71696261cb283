"""Scores. A prediction is a value in the target's units, or a class probability."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torchmetrics.functional import classification

from lit_d2l.task import Task

Metric = Literal["mse", "rmse", "log_rmse", "mae", "r2", "accuracy", "log_loss", "auc"]
REGRESSION_METRICS = ("mse", "rmse", "log_rmse", "mae", "r2")
CLASS_METRICS = ("accuracy", "log_loss", "auc")
HIGHER_IS_BETTER = frozenset({"r2", "accuracy", "auc"})
ROOTED = frozenset({"rmse", "log_rmse"})
_SMALLEST_PROBABILITY = 1e-15


def predicted_class(probabilities: Tensor, cutoff: float) -> Tensor:
    """Reduce the second axis, of classes, to a class index."""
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


def score(name: str, prediction: Tensor, target: Tensor, task: Task) -> float:
    """One metric of `(rows, outputs)` predictions. NaN where the rows cannot define it."""
    if prediction.isnan().any():  # which would count as the first class
        return torch.nan
    if name == "auc":
        return _auc(prediction, target)
    if name == "r2":
        variance = target.double().var(0, correction=0).mean().item()
        return 1 - score("mse", prediction, target, task) / variance if variance else torch.nan
    mean = BY_ROW[name](prediction.double(), target if task.classify else target.double(), task).mean().item()
    return mean**0.5 if name in ROOTED else mean


def _auc(probabilities: Tensor, target: Tensor) -> float:
    """The mean, over the classes that occur, of each one's AUC against the rest."""
    present = target.unique().tolist()
    if len(present) < 2:
        return torch.nan
    areas = [
        classification.binary_auroc(probabilities[:, label].clamp(0, 1), target == label, validate_args=False)
        for label in (present[1:] if probabilities.shape[1] == 2 else present)
    ]
    return torch.stack(areas).mean().item()


def all_scores(prediction: Tensor, target: Tensor, task: Task) -> dict[str, float]:
    """Every metric that applies to the task."""
    names = CLASS_METRICS if task.classify else REGRESSION_METRICS
    return {
        name: score(name, prediction, target, task)
        for name in names
        if name != "log_rmse" or task.metric == name
    }


def class_scores(prediction: Tensor, target: Tensor, task: Task, classes: Sequence[str]) -> dict[str, float]:
    """`precision/CLASS` and `recall/CLASS` for each class."""
    labels = predicted_class(prediction, task.cutoff)
    measures = {"precision": classification.multiclass_precision, "recall": classification.multiclass_recall}
    return {
        f"{name}/{label}": value
        for name, measure in measures.items()
        for label, value in zip(classes, measure(labels, target, task.outputs, "none").tolist(), strict=True)
    }


def constant_prediction(target: Tensor, task: Task) -> Tensor:
    """The best prediction that ignores the features, as `(outputs,)`."""
    if task.classify:
        return torch.bincount(target, minlength=task.outputs).double() / len(target)
    if task.metric == "log_rmse":
        return target.double().log().mean(0).exp()
    return target.double().median(0).values if task.metric == "mae" else target.double().mean(0)
