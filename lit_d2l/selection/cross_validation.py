"""K-fold, and the single hold-out fit: train, score, and say what the scores mean."""

from collections import Counter

import numpy as np

from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables.names import listed
from lit_d2l.errors import require
from lit_d2l.learners.learning import train
from lit_d2l.learners.outcome import Outcome
from lit_d2l.learners.trees import why_no_boosting
from lit_d2l.metrics import Scored
from lit_d2l.recipe import Recipe
from lit_d2l.selection.blending import Blended, blended, delivered_blend
from lit_d2l.selection.cutoffs import about_cutoff, best_cutoff, with_cutoff
from lit_d2l.selection.leaderboard import leaderboard
from lit_d2l.selection.other_rows import add_scores_on_other_rows
from lit_d2l.selection.plans import (
    blends,
    fold_splits,
    has_repeated_id,
    holdout,
    is_watched,
    refit_plan,
    refits,
)
from lit_d2l.selection.result import Result
from lit_d2l.selection.scoring import Objective, scored_folds, scores
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.shares import held_out_shares, with_shares
from lit_d2l.storage.journal import Journal

# Folds disagree sharply when the worst error is twice the best, or bounded scores are this far apart.
_SHARP_RATIO, _SHARP_GAP = 2.0, 0.2
_NEGLIGIBLE = 0.02  # of a constant prediction's error


def fit_once(recipe: Recipe, journal: Journal) -> Result:
    split = holdout(recipe)
    nets, seconds = train(recipe, [split], journal), journal.seconds
    scored = blended(nets)
    blend = scored.outcome.members[0].model.blend
    result = Result("fit", scored.outcome, nets, scores(scored.outcome), blend=blend)
    shares = dict(zip(["nets", *scored.held_out], blend.shares, strict=True)) if blend else {}
    _add_leaderboard(result, nets, seconds, scored, shares)
    if len(split.scored) and is_watched(recipe):
        result.notes.append(
            "The validation score is optimistic: its rows also steered training, as in choosing the epoch. "
            "A test on other rows gives an honest one."
        )
    result.notes += [*_cautions(recipe, CrossValidation()), *_about_codes(nets)]
    _decide(result)
    # Apart from the journal, whose last.ckpt must stay this model's.
    add_scores_on_other_rows(result, CrossValidation(), Journal())
    return result


def _add_leaderboard(
    result: Result, nets: Outcome, seconds: float, scored: Blended, shares: dict[str, float]
) -> None:
    if rows := leaderboard(nets, seconds, scored, shares, result.scores):
        result.extras["leaderboard"] = rows
    if scored.held_out:
        result.nets = nets
        result.notes += [
            f"The blend has no boosted trees: {cause}." for cause in filter(None, [why_no_boosting()])
        ]


def _decide(result: Result) -> None:
    """Give the delivered model its cut-off. It is scored on no row, so all held-out rows may choose that."""
    outcome, task = result.outcome, result.outcome.task
    if task is None or not task.classify or outcome.recipe.task is None:
        return
    cutoff, is_chosen = task.cutoff, outcome.recipe.chooses_cutoff and len(outcome.members[0].split.scored)
    require(
        is_chosen or task.costs or not outcome.recipe.chooses_cutoff,
        f"choosing a cut-off for {task.metric} needs validation rows",
    )
    if is_chosen:
        cutoff = best_cutoff(Scored.pooled(scored_folds(outcome)), task)
        result.delivered = with_cutoff(result.delivered, cutoff)
    if task.outputs == 2:
        result.extras["cutoff"] = cutoff
    if task.outputs == 2 and (is_chosen or task.costs):
        result.notes.append(about_cutoff(outcome.classes, cutoff))
    elif is_chosen:
        result.notes.append(
            f"Each class has its own cut-off for {task.metric}, so the likeliest may not win."
        )


def _cautions(recipe: Recipe, cv: CrossValidation) -> list[str]:
    notes, structure = list(recipe.data.cautions if recipe.task else ()), recipe.data.structure
    if structure.groups is not None and (structure.times is not None or cv.splitter == "time"):
        notes.append("The scores are for later rows of new groups: no group is both trained on and scored.")
    return notes


def _about_codes(outcome: Outcome) -> list[str]:
    data = outcome.recipe.data
    if not isinstance(data, TableDataModule):
        return []
    found = Counter(name for member in outcome.members for name in data.codes(member.model.statistics or {}))
    names = [name for name, count in found.items() if 2 * count > len(outcome.members)]
    note = (
        f"Read as codes, since neighbouring values have unrelated effects: {listed(names)} (--data.numbers)."
    )
    return [note] if names else []


def cross_validation(recipe: Recipe, cv: CrossValidation, journal: Journal) -> Result:
    return conclude("cv", train(recipe, fold_splits(recipe, cv), journal), cv, journal)


def conclude(command: str, outcome: Outcome, cv: CrossValidation, journal: Journal) -> Result:
    """Score a trial's folds, and make the model to deliver."""
    events, journal.events = journal.events, None  # the curves are those of the scored folds
    recipe, seconds = outcome.recipe, journal.seconds
    # Shares that all rows of known ids had decided would serve a new id worse than `new_groups` says.
    is_refitted = blends(recipe) and not has_repeated_id(recipe)
    folds = with_shares(outcome, held_out_shares(outcome)) if is_refitted else outcome
    delivered = train(*refit_plan(outcome, cv), journal) if refits(recipe, cv, command) else folds
    scored = blended(outcome)
    blend, shares = delivered_blend(scored, folds)
    result = Result(command, scored.outcome, delivered, scores(scored.outcome), blend=blend)
    _add_leaderboard(result, outcome, seconds, scored, shares)
    result.notes += result.scores.notes or _disagreement(result.scores.objective, result.mean)
    result.notes += [*obstacle_notes(journal), *_cautions(recipe, cv), *_about_codes(outcome)]
    _decide(result)
    add_scores_on_other_rows(result, cv, journal)
    journal.events = events
    return result


def obstacle_notes(journal: Journal) -> list[str]:
    return [f"Trained one member at a time, since {cause}." for cause in journal.obstacles]


def _disagreement(score: Objective, mean: dict[str, float]) -> list[str]:
    low, high = float(np.min(score.by_fold)), float(np.max(score.by_fold))
    if not score.maximise and high < _NEGLIGIBLE * mean.get(score.name.replace("val/", "baseline/"), 0):
        return []
    if score.maximise is None or not (
        high - low > _SHARP_GAP if score.maximise else high > _SHARP_RATIO * low > 0
    ):
        return []
    return [
        f"The folds disagree sharply: {score.name} runs from {low:.4g} to {high:.4g}. "
        "Look in oof.csv for a few extreme rows, or steady the mean with --cv.repeats."
    ]
