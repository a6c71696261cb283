"""The squared error split into bias², variance and noise, from models trained on resampled rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from lit_d2l.data.splitting import Split, hold_out
from lit_d2l.errors import DivergedError, UsageError
from lit_d2l.learners.learning import evaluate
from lit_d2l.learners.outcome import Curves, Outcome
from lit_d2l.metrics import mean_of_rows
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import Purpose, numpy_generator
from lit_d2l.selection.plans import structure_for
from lit_d2l.selection.scoring import held_out
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import Axis, capacity_axis
from lit_d2l.selection.studies.findings import Findings, label
from lit_d2l.selection.studies.sampling import can_draw, honest
from lit_d2l.selection.studies.sweep import ALL_DIVERGED, column_of, count_parameters
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal

_SCORED_ROWS = 1000
_SCORED_SHARE = 0.2
_MANY_ROWS = 20_000


def bias_variance(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    axis = capacity_axis(recipe, study)
    axis.check(recipe)
    resamples, is_drawn = study.resamples or _default_resamples(recipe, axis), can_draw(recipe)
    trials, watched = axis.trials, None
    if is_drawn:
        watched = recipe.data.hparams["val_rows"]
        trials = [
            {
                **trial,
                "data.train_rows": recipe.varied(trial).data.hparams["train_rows"] * resamples,
                "data.val_rows": max(watched, _SCORED_ROWS),
            }
            for trial in trials
        ]
    rows = {}
    curves: dict[str, Curves] = {label(value): {} for value in axis.values}  # in the table's order
    for place, outcome in evaluate(
        recipe, lambda each: _splits(each, resamples, cv, watched), trials, journal
    ):
        curves[label(axis.values[place])] = outcome.curves()
        parts = {} if outcome.state == "diverged" else _decompose(outcome, is_drawn)
        rows[place] = {"parameters": count_parameters(outcome), **parts, "state": outcome.state}
    table = pd.DataFrame([rows[place] for place in sorted(rows)])
    if "error" not in table:
        raise DivergedError(ALL_DIVERGED)
    table.insert(0, axis.name, column_of(axis.values))
    table["state"] = table.pop("state")
    best = int(table["error"].idxmin())
    origin = "independent draws of the data" if is_drawn else "bootstrap resamples of the training rows"
    notes = [*axis.notes, f"The error is the {_error_name(recipe)}, over {resamples} {origin}."]
    return Findings(table, _conclusion(axis, best, rows[best]), axis.values[best], "error", curves, notes)


def _default_resamples(recipe: Recipe, axis: Axis) -> int:
    """Linear models of generated rows cost next to nothing in a stack."""
    if can_draw(recipe) and axis.name == "data.features":
        return 100
    return 10 if recipe.data.structure.count < _MANY_ROWS else 5


def _splits(recipe: Recipe, resamples: int, cv: CrossValidation, watched: int | None) -> list[Split]:
    """Training sets that differ, all scored on the same rows. Of drawn rows, `watched` give the curves."""
    whole = recipe.data.holdout() if recipe.data.task else None
    if whole is None or not len(whole.scored):
        structure = structure_for(recipe, CrossValidation())
        train, scored = hold_out(np.arange(structure.count), _SCORED_SHARE, structure, recipe.seed, 0)
        whole = Split(train, scored, scored)
    if can_draw(recipe):
        sets = enumerate(np.split(whole.train, resamples))
        return [
            honest(recipe, Split(rows, whole.watch[:watched], whole.scored, n, n), cv) for n, rows in sets
        ]
    whole = honest(recipe, whole, cv)  # first, or copies of a watched row would be trained on
    draws = (numpy_generator(recipe.seed, Purpose.SPLIT, 4, n) for n in range(resamples))
    return [
        Split(draw.choice(whole.train, len(whole.train)), whole.watch, whole.scored, n, n)
        for n, draw in enumerate(draws)
    ]


def _in_logarithms(recipe: Recipe) -> bool:
    return recipe.metric == "log_rmse" and not can_draw(recipe)


def _error_name(recipe: Recipe) -> str:
    if getattr(recipe.data, "classes", None):
        return "Brier score, the squared error of the class probabilities"
    return "mean squared error" + (" of the logarithms" if _in_logarithms(recipe) else "")


def _decompose(outcome: Outcome, is_drawn: bool) -> dict[str, float]:
    predictions, targets = _predictions_and_targets(outcome)
    # A row's error is summed over its classes, as Brier's score has it, and averaged over its numbers.
    scale = 1 if targets.is_floating_point() else predictions.shape[-1]

    weights = outcome.recipe.data.weights_of(outcome.members[0].split.scored)

    def mean_square(difference: Tensor) -> float:
        return (
            mean_of_rows(difference.square().mean(-1).movedim(-1, 0).double(), weights).mean().item() * scale
        )

    def as_numbers(values: Tensor) -> Tensor:
        return values.double() if values.is_floating_point() else F.one_hot(values, scale).double()

    if not is_drawn:
        bias, variance = _around(as_numbers(targets), predictions, mean_square)
        return {"bias2_and_noise": bias, "variance": variance, "error": bias + variance}
    data = outcome.recipe.data
    truth = data.validation_truth()
    expected, noise = data.target_moments(truth)
    bias, variance = _around(expected, predictions, mean_square)
    # The error is measured and not summed up: each model meets targets with noise of their own.
    generator = numpy_generator(data.seed, Purpose.DATA, 3, 1)
    noisy = torch.stack([as_numbers(data.observe(truth, generator)) for _ in predictions])
    return {"bias2": bias, "variance": variance, "noise": noise, "error": mean_square(predictions - noisy)}


def _around(
    centre: Tensor, predictions: Tensor, mean_square: Callable[[Tensor], float]
) -> tuple[float, float]:
    """Bias² and variance. The mean of a few models keeps some variance, which is not counted as bias."""
    mean = predictions.mean(0)
    bias, variance = mean_square(mean - centre), mean_square(predictions - mean)
    kept = min(variance / (len(predictions) - 1), bias)
    return bias - kept, variance + kept


def _predictions_and_targets(outcome: Outcome) -> tuple[Tensor, Tensor]:
    """`(resamples, rows, outputs)` of values or probabilities, and the rows' values or class indices."""
    if (task := outcome.task) is not None:
        pairs = held_out(outcome)
        values, targets = torch.stack([values for values, _ in pairs]), pairs[0][1]
        if _in_logarithms(outcome.recipe):
            return values.clamp(min=task.floor).log(), targets.log()
        return values, targets if task.classify else targets.double()
    raise UsageError(
        "bias_variance needs (x, y) batches, and a forward(x) that gives y or its class scores; "
        "the capacity study needs neither"
    )


def _conclusion(axis: Axis, best: int, row: dict) -> str:
    start = f"{'The error is lowest at' if len(axis.values) > 1 else 'At'} {axis.describe(best)}"
    start += ", where" if len(axis.values) > 1 else ","
    if "noise" in row:
        return (
            f"{start} bias² {row['bias2']:.3g} + variance {row['variance']:.3g} + noise {row['noise']:.3g} "
            f"make {row['bias2'] + row['variance'] + row['noise']:.3g}, "
            f"against a measured {row['error']:.3g}."
        )
    return (
        f"{start} variance is {row['variance']:.3g} of an error of {row['error']:.3g}; the rest is bias² and "
        "noise, which cannot be told apart without knowing the true function."
    )
