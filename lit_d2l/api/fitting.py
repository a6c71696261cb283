"""`fit` and `cross_validate`."""

import dataclasses
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from lit_d2l.errors import require, suggest
from lit_d2l.metrics import is_higher_better
from lit_d2l.recipe import OWN_PATIENCE, EarlyStopping, Recipe
from lit_d2l.runs.run import OnStart, open_run
from lit_d2l.score_names import Mode
from lit_d2l.selection.cross_validation import cross_validation, fit_once
from lit_d2l.selection.result import Result
from lit_d2l.selection.settings import CrossValidation


def fit(
    model: Any,
    data: Any = None,
    *,
    stack: bool = True,
    batch_size: int | None = None,
    trainer: Mapping[str, Any] | None = None,
    early_stopping: EarlyStopping | int | None = OWN_PATIENCE,
    seed: int | None = None,
    out: str | Path | None = None,
) -> Result:
    """Train one model, and score it on the data's validation rows. The arguments are `cross_validate`'s."""
    recipe = Recipe.of(model, data, trainer, early_stopping, seed, batch_size)
    return run_fit(monitoring(recipe, CrossValidation(stack=stack)), out)


def run_fit(recipe: Recipe, out: str | Path | None, on_start: OnStart = None) -> Result:
    with open_run(out, "fit", recipe, on_start) as run:
        return run.deliver(fit_once(run.recipe, run.journal))


def cross_validate(
    model: Any,
    data: Any = None,
    folds: Any = 5,
    *,
    splitter: Any = "auto",
    repeats: int = 1,
    final: Literal["auto", "average", "refit"] = "auto",
    watch_fraction: float | None = None,
    bags: int = 1,
    monitor: str | None = None,
    mode: Mode | None = None,
    stack: bool = True,
    groups: Any = None,
    batch_size: int | None = None,
    trainer: Mapping[str, Any] | None = None,
    early_stopping: EarlyStopping | int | None = OWN_PATIENCE,
    seed: int | None = None,
    out: str | Path | None = None,
) -> Result:
    """Score a model by K-fold, with fresh weights in each fold.

    Args:
        model: A LightningModule, its class, or a function that makes one; or a scikit-learn estimator.
        data: A LightningDataModule, its class, or a map-style Dataset.
        folds: The number of folds, or a splitter.
        splitter: A name, a scikit-learn splitter, or a list of `(train, scored)` row numbers.
        repeats: How many times the rows are dealt into folds.
        final: Whether `result.model` averages the folds, or is refitted on all rows.
        watch_fraction: The share of a fold's training rows set aside for whatever watches a score.
        bags: Models in each fold, each with other initial weights and watch rows.
        monitor: The score that counts; by default the module's own metric, or else its logged loss.
        mode: Whether that score is to be low or high, where neither its metric nor its name says.
        stack: Train members side by side where that is safe. False trains one at a time.
        groups: For data of your own, each row's group. A group is never split.
        batch_size: Overrides the data's own. A bare Dataset gets 32.
        trainer: Flags for each fold's Trainer.
        early_stopping: Its settings, or only the patience. None trains every epoch.
        seed: By default the last given to `seed_everything`, or 0.
        out: A run folder to write, or to go on in. Without one, nothing is written.
    """
    cv = cv_settings(
        folds,
        splitter,
        repeats=repeats,
        final=final,
        watch_fraction=watch_fraction,
        bags=bags,
        monitor=monitor,
        mode=mode,
        stack=stack,
    )
    return run_cv(Recipe.of(model, data, trainer, early_stopping, seed, batch_size, groups), cv, out)


def cv_settings(folds: Any = CrossValidation.folds, splitter: Any = "auto", **others: Any) -> CrossValidation:
    """`folds` may be a splitter, as scikit-learn's `cv` may."""
    for name in others:
        known = CrossValidation.__annotations__
        require(name in known, f"there is no argument {name!r}; {suggest(name, known)}")
    if not isinstance(folds, Integral):
        folds, splitter = CrossValidation.folds, folds
    return CrossValidation(int(folds), splitter, **others)


def monitoring(recipe: Recipe, cv: CrossValidation) -> Recipe:
    """The recipe, scored as `cv` says."""
    recipe = dataclasses.replace(recipe, monitor=cv.monitor, mode=cv.mode, stack=cv.stack)
    if cv.mode and recipe.task and recipe.metric:
        own = recipe.task.own_metric
        is_guessed = own and own.name == recipe.metric and own.declares_higher is None
        require(
            is_guessed or is_higher_better(recipe.task) in (None, cv.mode == "max"),
            f"cv.mode {cv.mode} would pick the worst {recipe.metric}; leave it out",
        )
    return recipe


def run_cv(recipe: Recipe, cv: CrossValidation, out: str | Path | None, on_start: OnStart = None) -> Result:
    recipe = monitoring(recipe, cv)
    with open_run(out, "cv", recipe, on_start, cv=cv) as run:
        return run.deliver(cross_validation(run.recipe, cv, run.journal))
