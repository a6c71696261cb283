"""The splits that each command trains on."""

import dataclasses

import numpy as np

from lit_d2l.data.splitting import Split, Structure, make_folds, resolve_splitter, with_inner_watch
from lit_d2l.learners.building import may_watch
from lit_d2l.learners.outcome import Outcome
from lit_d2l.recipe import Recipe
from lit_d2l.selection.labels import labels_of
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.shares import held_out_shares

_WATCH_FRACTION = 0.15
#: A blend's few shares need fewer rows than the choice of an epoch.
_BLEND_FRACTION, _BLEND_ROWS = 0.1, 500


def blends(recipe: Recipe) -> bool:
    return recipe.preferences.fits_blend


def has_repeated_id(recipe: Recipe) -> bool:
    return recipe.task is not None and recipe.data.rows.repeated_ids is not None


def _is_steered(recipe: Recipe) -> bool:
    return bool(recipe.patience or recipe.flags.get("callbacks") or may_watch(recipe))


def is_watched(recipe: Recipe) -> bool:
    """Whether anything in the recipe acts on validation scores."""
    return _is_steered(recipe) or blends(recipe) or recipe.chooses_cutoff


def structure_for(recipe: Recipe, cv: CrossValidation) -> Structure:
    """What the folds, and the watch rows inside them, must respect."""
    data, structure = recipe.data, recipe.data.structure
    if data.task is None:
        structure = dataclasses.replace(
            structure, labels=labels_of(recipe, "stratified" in f"{cv.splitter!r:.40}".lower())
        )
    if cv.splitter == "time" or type(cv.splitter).__name__ == "TimeSeriesSplit":
        times = data.times if data.task and cv.splitter == "time" else None
        return dataclasses.replace(structure, times=np.arange(structure.count) if times is None else times)
    return structure


def holdout(recipe: Recipe) -> Split:
    """The one split of `fit`."""
    data = recipe.data
    return data.holdout() if data.task else data.holdout(structure_for(recipe, CrossValidation()))


def fold_splits(recipe: Recipe, cv: CrossValidation) -> list[Split]:
    structure = structure_for(recipe, cv)
    folds = make_folds(cv.splitter, cv.folds, cv.repeats, structure, recipe.data.seed)
    return members_of(recipe, folds, cv, structure)


def members_of(recipe: Recipe, folds: list[Split], cv: CrossValidation, structure: Structure) -> list[Split]:
    """Each fold's bags. If anything watches a score, it gets rows from inside the fold's training rows."""
    if not (is_watched(recipe) or cv.watch_fraction):
        return [bag for fold in folds for bag in _copies(fold, cv.bags)]
    return [bag for fold in folds for bag in guarded(recipe, fold, cv, cv.bags, structure)]


def _copies(split: Split, count: int) -> list[Split]:
    """The same rows under several numbers, which give other initial weights and batches."""
    return [dataclasses.replace(split, number=split.number * count + n) for n in range(count)]


def guarded(
    recipe: Recipe, split: Split, cv: CrossValidation, bags: int, structure: Structure
) -> list[Split]:
    """The split, with its watch rows taken from among its training rows."""
    fraction = cv.watch_fraction or _WATCH_FRACTION
    if cv.watch_fraction is None and not _is_steered(recipe):
        fraction = min(_BLEND_FRACTION, _BLEND_ROWS / len(split.train))
    return with_inner_watch(split, fraction, bags, structure, recipe.seed)


def alike_for_all_trials(recipe: Recipe, cv: CrossValidation) -> CrossValidation:
    """A blend needs watch rows. Its rivals then set the same rows aside, so that the scores compare."""
    if cv.watch_fraction or _is_steered(recipe) or not blends(recipe):
        return cv
    return dataclasses.replace(cv, watch_fraction=_BLEND_FRACTION)


def refits(recipe: Recipe, cv: CrossValidation, command: str) -> bool:
    """Time-ordered folds never train on the latest rows, and leave-one-out's are all nearly the same.

    An average of several refits is a little better than that of the folds, and costs little beside a search.
    """
    if cv.final != "auto":
        return cv.final == "refit"
    if command == "tune" and recipe.preferences.refit_copies > 1:
        return True
    splitter = resolve_splitter(cv.splitter, recipe.data.structure)
    name = splitter if isinstance(splitter, str) else type(splitter).__name__
    return name in ("time", "leave_one_out", "TimeSeriesSplit", "LeaveOneOut")


def refit_plan(outcome: Outcome, cv: CrossValidation) -> tuple[Recipe, list[Split]]:
    """A recipe that trains on all rows, for as long and with such shares as the folds found best."""
    recipe = outcome.recipe
    if blends(recipe):
        recipe = recipe.varied(recipe.prototype.with_shares(held_out_shares(outcome).tolist()))
    if recipe.patience:
        epochs = round(float(np.median([member.best_epoch for member in outcome.members])))
        recipe = dataclasses.replace(recipe.varied({"trainer.max_epochs": epochs}), early_stopping=None)
    structure = structure_for(recipe, cv)
    rows, after_last = structure.usable(np.arange(structure.count)), outcome.members[-1].split.fold + 1
    everything = Split(rows, rows[:0], rows[:0], after_last, after_last)
    copies = recipe.preferences.refit_copies * cv.bags
    if _is_steered(recipe) or blends(recipe):
        return recipe, guarded(recipe, everything, cv, copies, structure)
    return recipe, _copies(everything, copies)
