"""From an outcome's predictions, and what its modules logged, to scores."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lit_d2l import metrics
from lit_d2l.data.scoring_rules import cutoff_for
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.metrics import Scored
from lit_d2l.models.layers import weights_of
from lit_d2l.recipe import Recipe
from lit_d2l.score_names import candidates, is_maximised, sign_of, standard_name, training_name
from lit_d2l.selection.cutoffs import fold_cutoff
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


def scored_folds(outcome: Outcome) -> list[Scored]:
    """`held_out`, with the rows' weights and the classes that each fold chose."""
    return [
        _scored(outcome, bags, pair, bags[0].split.scored)
        for bags, pair in zip(outcome.by_fold(), held_out(outcome), strict=True)
    ]


def _scored(outcome: Outcome, bags: list[Trained], pair: Pair, rows: np.ndarray) -> Scored:
    recipe = outcome.recipe
    chosen = metrics.predicted_class(pair[0], fold_cutoff(outcome, bags)) if recipe.chooses_cutoff else None
    return Scored(*pair, recipe.data.weights_of(rows), chosen)


def mean_over(bags: list[Tensor]) -> Tensor:
    return bags[0] if len(bags) == 1 else torch.stack(bags).double().mean(0)


def pooled(pairs: list[Pair]) -> Pair:
    values, targets = zip(*pairs, strict=True)
    return torch.cat(values), torch.cat(targets)


def _too_small(folds: list[Scored]) -> bool:
    return len(folds) > 1 and min(map(len, folds)) < _FEWEST_ROWS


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
    higher = recipe.mode == "max" if recipe.mode else metrics.is_higher_better(task)
    return Objective(f"val/{task.metric}", higher, *mean_score(task.metric, scored_folds(outcome), task))


def mean_score(metric: str, folds: list[Scored], task: Task) -> tuple[float, list[float]]:
    """Over the folds, and in each."""
    values = [fold.score(metric, task) for fold in folds]
    value = float(np.mean(values))
    if _too_small(folds) or math.isnan(value):
        value = Scored.pooled(folds).score(metric, task)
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
        for part, each in measured.items():
            own |= prefixed(part, each[place].scores(task))  # type: ignore[arg-type]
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


def _measure(outcome: Outcome, task: Task, is_scored: bool) -> dict[str, list[Scored]]:
    by_fold, rows = outcome.by_fold(), getattr(outcome.recipe.data, "rows", None)
    trains = [bags[0].split.train for bags in by_fold]
    stride = 1 + sum(map(len, trains)) // (_MOST_TRAINING_ROWS if task.metric else _BESIDE_LOGS)
    parts = {
        "train": [
            _scored(outcome, bags, predicted(outcome, bags[0], train[::stride]), train[::stride])
            for bags, train in zip(by_fold, trains, strict=True)
        ]
    }
    if is_scored:
        parts["val"], parts["baseline"] = scored_folds(outcome), []
        for train, sample, fold in zip(trains, parts["train"], parts["val"], strict=True):
            seen = sample.target if rows is None else rows.targets[train]
            constant = metrics.constant_prediction(seen, task, outcome.recipe.data.weights_of(train))
            parts["baseline"].append(as_constant(fold, constant, outcome.recipe))
    return parts


def as_constant(rows: Scored, constant: Tensor, recipe: Recipe) -> Scored:
    """The rows as the best model without features has them. For F1, that calls every row positive."""
    is_f1 = recipe.chooses_cutoff and len(constant) == 2
    chosen = torch.ones(len(rows), dtype=torch.int64) if is_f1 else None
    if recipe.task and recipe.task.costs:
        chosen = metrics.predicted_class(constant[None], cutoff_for(recipe.task.costs)).expand(len(rows))
    return Scored(constant.expand(len(rows), -1), rows.target, rows.weights, chosen)


def _pool_where_needed(result: Scores, parts: dict[str, list[Scored]], task: Task, outcome: Outcome) -> None:
    everything, logged = _too_small(parts["val"]), _with_standard_names(outcome.members[0].logged)
    if len(result.folds) > 1 and (everything or any(map(math.isnan, result.mean.values()))):
        better = {
            name: value
            for part in ("val", "baseline")
            for name, value in prefixed(part, Scored.pooled(parts[part]).scores(task)).items()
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
        whole = Scored.pooled(parts["val"])
        # Pooling would rank the folds' constants against each other.
        flat = Scored(torch.zeros_like(whole.values), whole.target, whole.weights)
        result.mean |= {f"baseline/{name}": flat.score(name, task) for name in metrics.RANKED}
        result.mean |= prefixed("val", whole.class_scores(task, outcome.classes))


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
