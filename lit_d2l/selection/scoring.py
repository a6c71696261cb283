"""From an outcome's predictions, or what a user's module logged, to scores."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lit_d2l.nn import metrics
from lit_d2l.selection.custom import counted_score, standard_name, training_name
from lit_d2l.selection.job import Job
from lit_d2l.selection.outcome import Fit, Outcome
from lit_d2l.selection.predictor import Predictor
from lit_d2l.selection.settings import is_maximised

#: With fewer rows in a fold, a mean of the folds' scores is biased: one row's RMSE is its absolute error.
_FEWEST_ROWS = 10
#: Past this many rows over all folds, the training score comes from evenly spaced ones.
_MOST_TRAINING_ROWS = 200_000
_FOLDS_AT_ONCE = 64


@dataclass(frozen=True)
class Objective:
    """The score that counts.

    Attributes:
        name: Its key, such as "val/rmse".
        value: Its mean over the folds, or its value on their pooled predictions.
        by_fold: Its value in each fold.
    """

    name: str
    maximise: bool
    value: float
    by_fold: list[float]

    @property
    def training_name(self) -> str:
        return training_name(self.name)


@dataclass
class Scores:
    """All scores of an outcome, under keys such as "train/rmse", "val/rmse" and "baseline/rmse"."""

    objective: Objective
    mean: dict[str, float]
    folds: list[dict[str, float]]
    notes: list[str] = field(default_factory=list)


def held_out(outcome: Outcome) -> list[tuple[np.ndarray, Tensor]]:
    """Each fold's scored rows and their predictions, averaged over its bags."""
    return [(bags[0].split.scored, _mean([fit.prediction for fit in bags])) for bags in outcome.by_fold()]


def _mean(predictions: list) -> Tensor:
    return predictions[0] if len(predictions) == 1 else torch.stack(predictions).mean(0)


def _pooled(job: Job, folds: list[tuple[np.ndarray, Tensor]]) -> tuple[Tensor, Tensor]:
    rows, predictions = zip(*folds, strict=True)
    return torch.cat(predictions), job.data.rows.targets[np.concatenate(rows)]


def _too_small(folds: list[tuple[np.ndarray, Tensor]]) -> bool:
    return len(folds) > 1 and min(len(rows) for rows, _ in folds) < _FEWEST_ROWS


def objective(outcome: Outcome) -> Objective:
    """The one score by which trials are compared."""
    job = outcome.job
    if not job.is_stacked:
        name = counted_score(job.monitor, outcome.fits[0].logged)
        values = [fit.logged[name] for fit in outcome.fits]
        return Objective(name, is_maximised(name, job.mode), float(np.mean(values)), values)
    task, targets, folds = job.task, job.data.rows.targets, held_out(outcome)
    metric = str(task.metric)
    values = [metrics.score(metric, prediction, targets[rows], task) for rows, prediction in folds]
    value = float(np.mean(values))
    if _too_small(folds) or math.isnan(value):
        value = metrics.score(metric, *_pooled(job, folds), task)
    return Objective(f"val/{metric}", metric in metrics.HIGHER_IS_BETTER, value, values)


def on_training_rows(outcome: Outcome) -> list[tuple[np.ndarray, Tensor]]:
    """Each fold's training rows and the predictions for them, in evaluation mode; of its first bag."""
    fits = [bags[0] for bags in outcome.by_fold()]
    stride = 1 + sum(len(fit.split.train) for fit in fits) // _MOST_TRAINING_ROWS
    pairs = []
    for start in range(0, len(fits), _FOLDS_AT_ONCE):
        some = fits[start : start + _FOLDS_AT_ONCE]
        rows = [fit.split.train[::stride] for fit in some]
        values = Predictor.of(outcome.job, some).to(outcome.job.device).on_rows(rows)
        pairs += [(numbers, trials[0]) for numbers, trials in zip(rows, values, strict=True)]
    return pairs


def scores(outcome: Outcome) -> Scores:
    job, by_fold = outcome.job, outcome.by_fold()
    folds = [{"epochs": max(int(fit.epochs.max()) for fit in bags), **_about(bags)} for bags in by_fold]
    is_scored = len(outcome.fits[0].split.scored) > 0
    if not job.is_stacked:
        for fold, fit in zip(folds, outcome.fits, strict=True):
            fold |= _with_standard_names(fit.logged)
        counted = objective(outcome) if is_scored else Objective("epochs", False, math.nan, [])
        return Scores(counted, _means(folds), folds)

    task, targets, training = job.task, job.data.rows.targets, on_training_rows(outcome)
    parts = {"train": training}
    if is_scored:
        parts["val"] = held_out(outcome)
        parts["baseline"] = [
            (rows, metrics.constant_prediction(targets[bags[0].split.train], task).expand(len(rows), -1))
            for bags, (rows, _) in zip(by_fold, parts["val"], strict=True)
        ]
    for part, pairs in parts.items():
        for fold, (rows, prediction) in zip(folds, pairs, strict=True):
            fold |= prefixed(part, metrics.all_scores(prediction, targets[rows], task))
    if not is_scored:
        name = f"train/{task.metric}"
        return Scores(Objective(name, False, folds[0][name], [folds[0][name]]), _means(folds), folds)

    result = Scores(objective(outcome), _means(folds), folds)
    everything = _too_small(parts["val"])
    if len(folds) > 1 and (everything or any(map(math.isnan, result.mean.values()))):
        pooled = {
            name: value
            for part in ("val", "baseline")
            for name, value in prefixed(part, metrics.all_scores(*_pooled(job, parts[part]), task)).items()
            if (everything or math.isnan(result.mean[name])) and not math.isnan(value)
        }
        result.mean |= pooled
        if names := ", ".join(name for name in pooled if name.startswith("val/")):
            result.notes.append(
                f"Some folds are too small for {names}, so their pooled predictions are scored."
            )
    if task.classify:
        result.mean["baseline/auc"] = 0.5  # pooling would rank the folds' constants against each other
        result.mean |= prefixed(
            "val", metrics.class_scores(*_pooled(job, parts["val"]), task, job.data.classes)
        )
    return result


def prefixed(part: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{part}/{name}": value for name, value in values.items()}


def _about(bags: list[Fit]) -> dict[str, float]:
    """The epoch that a fold's delivered weights are from, and their norm."""
    about: dict[str, float] = {"best_epoch": int(np.median([fit.best_epochs for fit in bags]))}
    if "weight_norm" in bags[0].curves:
        norms = [
            np.take_along_axis(fit.curves["weight_norm"], fit.best_epochs[:, None] - 1, 1) for fit in bags
        ]
        about["weight_norm"] = float(np.mean(norms))
    return about


def _with_standard_names(logged: dict[str, float]) -> dict[str, float]:
    standard = {}
    for name in logged:
        if training_name(name) in logged:
            standard[standard_name(name)] = logged[name]
            standard[training_name(standard_name(name))] = logged[training_name(name)]
    return {**logged, **standard}


def _means(folds: list[dict[str, float]]) -> dict[str, float]:
    means = {name: float(np.mean([fold.get(name, math.nan) for fold in folds])) for name in folds[0]}
    return means | {"epochs": max(fold["epochs"] for fold in folds)}
