"""K-fold, and the single hold-out fit: train, score, and say what the scores mean."""

import dataclasses

import numpy as np

from lit_d2l.data.base import RowsDataModule
from lit_d2l.errors import UsageError
from lit_d2l.learners.learning import train
from lit_d2l.learners.outcome import Outcome
from lit_d2l.recipe import Recipe
from lit_d2l.selection.plans import blends, fold_splits, holdout, is_watched, refit_plan, refits
from lit_d2l.selection.result import Result
from lit_d2l.selection.scoring import Objective, objective, scores
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.shares import held_out_shares, with_shares
from lit_d2l.storage.journal import Journal

# Folds disagree sharply when the worst error is twice the best, or bounded scores are this far apart.
_SHARP_RATIO, _SHARP_GAP = 2.0, 0.2


def fit_once(recipe: Recipe, journal: Journal) -> Result:
    split = holdout(recipe)
    outcome = train(recipe, [split], journal)
    result = Result("fit", outcome, outcome, scores(outcome))
    if len(split.scored) and is_watched(recipe):
        result.notes.append(
            "The validation score is optimistic: its rows also steered training, as in choosing the epoch. "
            "A test on other rows gives an honest one."
        )
    return result


def cross_validation(recipe: Recipe, cv: CrossValidation, journal: Journal) -> Result:
    return conclude("cv", train(recipe, fold_splits(recipe, cv), journal), cv, journal)


def conclude(command: str, outcome: Outcome, cv: CrossValidation, journal: Journal) -> Result:
    """Score a trial's folds, and make the model to deliver."""
    events, journal.events = journal.events, None  # the curves are those of the scored folds
    delivered, recipe = outcome, outcome.recipe
    if refits(recipe, cv, command):
        delivered = train(*refit_plan(outcome, cv), journal)
    elif blends(recipe):
        delivered = with_shares(outcome, held_out_shares(outcome))
    result = Result(command, outcome, delivered, scores(outcome))
    result.notes += result.scores.notes or _disagreement(result.scores.objective)
    result.notes += obstacle_notes(journal)
    _add_time_ordered_score(result, cv, journal)
    journal.events = events
    return result


def obstacle_notes(journal: Journal) -> list[str]:
    return [f"Trained one member at a time, since {cause}." for cause in journal.obstacles]


def _disagreement(score: Objective) -> list[str]:
    low, high = float(np.min(score.by_fold)), float(np.max(score.by_fold))
    if score.maximise is None or not (
        high - low > _SHARP_GAP if score.maximise else high > _SHARP_RATIO * low > 0
    ):
        return []
    return [
        f"The folds disagree sharply: {score.name} runs from {low:.4g} to {high:.4g}. "
        "Look in oof.csv for a few extreme rows, or steady the mean with --cv.repeats."
    ]


def _add_time_ordered_score(result: Result, cv: CrossValidation, journal: Journal) -> None:
    """Shuffled folds let a model see each row's neighbours in time, which future rows will not offer."""
    recipe = result.outcome.recipe
    data = recipe.data
    if cv.splitter != "auto" or not isinstance(data, RowsDataModule):
        return
    if data.rows.times is None or data.structure.times is not None:
        return
    try:
        splits = fold_splits(recipe, dataclasses.replace(cv, splitter="time", repeats=1))
    except UsageError:
        return  # too few distinct dates to tell the past from the future
    future, shuffled = objective(train(recipe, splits, journal)), result.scores.objective
    result.extras[future.name.replace("val", "time_ordered", 1)] = future.value
    result.notes.append(
        f"The rows are ordered by {getattr(data, 'time_column', 'time')!r}. For future rows expect "
        f"{future.name} {future.value:.4g}, from time-ordered folds; "
        f"the shuffled folds' {shuffled.value:.4g} applies only to rows from the period trained on."
    )
