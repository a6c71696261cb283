"""From an outcome's predictions, and what its modules logged, to scores."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lit_d2l import metrics
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.models.layers import weights_of
from lit_d2l.score_names import candidates, is_maximised, sign_of, standard_name, training_name
from lit_d2l.task import Task

#: With fewer rows in a fold, a mean of the folds' scores is biased: one row's RMSE is its absolute error.
_FEWEST_ROWS = 10
#: Past this many rows over all folds, the training score comes from evenly spaced ones. It takes fewer
#: beside a logged score, which has been through all of them.
_MOST_TRAINING_ROWS, _BESIDE_LOGS = 200_000, 2000
#: Predicted values, and the targets.
Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Objective:
    """The score that counts.

    Attributes:
        name: Its key, such as "val/rmse".
        maximise: None if nothing says which way is better.
        value: Its mean over the folds, or its value on their pooled predictions.
        by_fold: Its value in each fold.
        rivals: Other logged losses with as good a claim.
    """

    name: str
    maximise: bool | None
    value: float
    by_fold: list[float]
    rivals: tuple[str, ...] = ()

    @property
    def training_name(self) -> str:
        return training_name(self.name)

    @property
    def loss(self) -> float:
        """The value, turned so that lower is better. It is an error to ask where that would be a guess."""
        return sign_of([self.name, *self.rivals], self.maximise) * self.value


@dataclass
class Scores:
    """All scores of an outcome, under keys such as "train/rmse", "val/rmse" and "baseline/rmse"."""

    objective: Objective
    mean: dict[str, float]
    folds: list[dict[str, float]]
    notes: list[str] = field(default_factory=list)


def held_out(outcome: Outcome) -> list[Pair]:
    """For each fold's scored rows, averaged over its bags. The outcome must have a `task`."""
    folds = [[member.held_out for member in bags if member.held_out] for bags in outcome.by_fold()]
    return [(mean_over([each.values for each in bags]), bags[0].target) for bags in folds if bags]  # type: ignore[misc]


def mean_over(bags: list[Tensor]) -> Tensor:
    return bags[0] if len(bags) == 1 else torch.stack(bags).double().mean(0)


def pooled(pairs: list[Pair]) -> Pair:
    values, targets = zip(*pairs, strict=True)
    return torch.cat(values), torch.cat(targets)


def _too_small(pairs: list[Pair]) -> bool:
    return len(pairs) > 1 and min(len(target) for _, target in pairs) < _FEWEST_ROWS


def _logged(bags: list[Trained]) -> dict[str, float]:
    return {name: float(np.mean([member.logged[name] for member in bags])) for name in bags[0].logged}


def objective(outcome: Outcome) -> Objective:
    """The one score by which trials are compared."""
    recipe, task, first = outcome.recipe, outcome.task, outcome.members[0]
    if task is None or task.metric is None:
        name, *rivals = candidates(recipe.monitor, first.logged)
        values = [_logged(bags)[name] for bags in outcome.by_fold()]
        maximise = is_maximised(name, recipe.mode, first.directions)
        return Objective(name, maximise, float(np.mean(values)), values, tuple(rivals))
    maximise = task.metric in metrics.HIGHER_IS_BETTER
    return Objective(f"val/{task.metric}", maximise, *mean_score(task.metric, outcome))


def mean_score(metric: str, outcome: Outcome) -> tuple[float, list[float]]:
    """Over the folds, and in each. The outcome must have a `task`."""
    folds, task = held_out(outcome), outcome.task
    assert task is not None
    values = [metrics.score(metric, *pair, task) for pair in folds]
    value = float(np.mean(values))
    if _too_small(folds) or math.isnan(value):
        value = metrics.score(metric, *pooled(folds), task)
    return value, values


def predicted(outcome: Outcome, member: Trained, rows: np.ndarray) -> Pair:
    """A module's own predictions for any rows, without a blend. The outcome must have a `task`."""
    with member.model.on(outcome.recipe.device):
        (found,) = predict_rows(outcome.recipe, [member.model], rows)
    assert found is not None and found.target is not None
    return found.values, found.target


def scores(outcome: Outcome) -> Scores:
    by_fold, task = outcome.by_fold(), outcome.task
    folds = [_about(bags) for bags in by_fold]
    is_scored = len(outcome.members[0].split.scored) > 0
    result = Scores(objective(outcome) if is_scored else Objective("epochs", False, math.nan, []), {}, folds)
    measured = {} if task is None else _measure(outcome, task, is_scored)
    for place, (fold, bags) in enumerate(zip(folds, by_fold, strict=True)):
        own: dict[str, float] = {}
        logged = _with_standard_names(_logged(bags))
        for part, pairs in measured.items():
            own |= prefixed(part, metrics.all_scores(*pairs[place], task))  # type: ignore[arg-type]
        # A name may be in both, and then it means what the score that counts does.
        fold |= {**own, **logged, **own} if task and task.metric else {**logged, **own, **logged}
    result.mean = {name: float(np.mean([fold.get(name, math.nan) for fold in folds])) for name in folds[0]}
    result.mean["epochs"] = max(fold["epochs"] for fold in folds)
    if task is not None and is_scored:
        _pool_where_needed(result, measured, task, outcome)
    elif task is not None and task.metric:
        name = f"train/{task.metric}"
        result.objective = Objective(name, False, folds[0][name], [folds[0][name]])
    return result


def _measure(outcome: Outcome, task: Task, is_scored: bool) -> dict[str, list[Pair]]:
    members, rows = [bags[0] for bags in outcome.by_fold()], getattr(outcome.recipe.data, "rows", None)
    stride = 1 + sum(len(m.split.train) for m in members) // (
        _MOST_TRAINING_ROWS if task.metric else _BESIDE_LOGS
    )
    parts = {"train": [predicted(outcome, member, member.split.train[::stride]) for member in members]}
    if is_scored:
        parts["val"] = held_out(outcome)
        seen = [
            sample if rows is None else rows.targets[m.split.train]
            for m, (_, sample) in zip(members, parts["train"], strict=True)
        ]
        parts["baseline"] = [
            (metrics.constant_prediction(own, task).expand(len(target), -1), target)
            for own, (_, target) in zip(seen, parts["val"], strict=True)
        ]
    return parts


def _pool_where_needed(result: Scores, parts: dict[str, list[Pair]], task: Task, outcome: Outcome) -> None:
    everything, logged = _too_small(parts["val"]), _with_standard_names(outcome.members[0].logged)
    if len(result.folds) > 1 and (everything or any(map(math.isnan, result.mean.values()))):
        better = {
            name: value
            for part in ("val", "baseline")
            for name, value in prefixed(part, metrics.all_scores(*pooled(parts[part]), task)).items()
            if (everything or math.isnan(result.mean[name]))
            and not math.isnan(value)
            and (task.metric or name not in logged)
        }
        result.mean |= better
        if names := ", ".join(name for name in better if name.startswith("val/")):
            result.notes.append(
                f"Some folds are too small for {names}, so their pooled predictions are scored."
            )
    if task.classify:
        result.mean["baseline/auc"] = 0.5  # pooling would rank the folds' constants against each other
        result.mean |= prefixed("val", metrics.class_scores(*pooled(parts["val"]), task, outcome.classes))


def prefixed(part: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{part}/{name}": value for name, value in values.items()}


def _about(bags: list[Trained]) -> dict[str, float]:
    """How long a fold trained, the epoch that its delivered weights are from, and their norm."""
    about = {
        "epochs": max(m.epochs for m in bags),
        "best_epoch": int(np.median([m.best_epoch for m in bags])),
    }
    norms = [math.hypot(*(w.detach().norm().item() for w in weights_of(m.model.module))) for m in bags]
    return {**about, "weight_norm": float(np.mean(norms))}


def _with_standard_names(logged: dict[str, float]) -> dict[str, float]:
    standard = {}
    for name in logged:
        if training_name(name) in logged:
            standard[standard_name(name)] = logged[name]
            standard[training_name(standard_name(name))] = logged[training_name(name)]
    return {name: value for name, value in {**logged, **standard}.items() if not name.endswith("weight_norm")}
