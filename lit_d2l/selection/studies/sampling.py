"""The rows that a study's variants train on and are scored on."""

import dataclasses

import numpy as np

from lit_d2l.data.splitting import Split
from lit_d2l.data.synthetic import SyntheticDataModule
from lit_d2l.errors import require
from lit_d2l.learners.learning import Trial
from lit_d2l.recipe import Recipe
from lit_d2l.selection.plans import fold_splits, guarded, is_watched, structure_for
from lit_d2l.selection.settings import CrossValidation

#: With this many validation rows one split ranks variants well, at a fifth of the cost of folds.
_ENOUGH_ROWS = 1000


def can_draw(recipe: Recipe) -> bool:
    """Whether the data set is generated, and split by its own counts of rows."""
    if not isinstance(recipe.data, SyntheticDataModule):
        return False
    settings = recipe.data.hparams
    return settings["val_fraction"] is None and settings["folds"] is None and not settings["test_fraction"]


def honest(recipe: Recipe, split: Split, cv: CrossValidation) -> Split:
    """The split, with watch rows from among its training rows if anything acts on them."""
    if not is_watched(recipe):
        return split
    return guarded(recipe, split, cv, 1, structure_for(recipe, cv))[0]


class Sampling:
    """Fresh draws of generated data, the hold-out split if that is large, and otherwise the folds of `cv`.

    Folds of generated data would pool its rows, and so train on more of them than the recipe is about.
    """

    def __init__(self, recipe: Recipe, cv: CrossValidation, holdout: bool | None) -> None:
        self._recipe, self._cv = recipe, dataclasses.replace(cv, bags=1)
        may_draw = (
            can_draw(recipe) and recipe.data.hparams["val_rows"] and cv.splitter == "auto" and not holdout
        )
        self.draws = cv.folds * cv.repeats if may_draw and cv.folds >= 2 else 0
        if holdout is None:
            may_hold_out = recipe.data.task is not None and cv == CrossValidation(
                monitor=cv.monitor, mode=cv.mode, stack=cv.stack
            )
            holdout = may_hold_out and len(recipe.data.holdout().scored) >= _ENOUGH_ROWS
        self._holds_out = holdout

    def enlarged(self, trial: Trial) -> Trial:
        """The trial, with enough generated rows for every draw."""
        names = ("train_rows", "val_rows") if self.draws else ()
        data = self._recipe.varied(trial).data if names else None
        return {**trial, **{f"data.{name}": data.hparams[name] * self.draws for name in names if data}}

    def splits(self, recipe: Recipe) -> list[Split]:
        """For a recipe made from an `enlarged` trial."""
        if not (self.draws or self._holds_out):
            return fold_splits(recipe, self._cv)
        whole = recipe.data.holdout()
        require(len(whole.scored), "the data has no validation rows of its own; drop --study.holdout")
        if not self.draws:
            return [honest(recipe, whole, self._cv)]
        parts = zip(np.split(whole.train, self.draws), np.split(whole.scored, self.draws), strict=True)
        return [
            honest(recipe, Split(t, scored, scored, n, n), self._cv) for n, (t, scored) in enumerate(parts)
        ]

    def note(self, splits: int) -> str:
        if self.draws:
            return f"Scores are means over {splits} independent draws of the data."
        if self._holds_out:
            return "Scores are from the data's own validation rows."
        return f"Scores are means over {splits} folds."
