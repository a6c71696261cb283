"""`fit` and `cross_validate`."""

import dataclasses
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from lit_d2l.commands.run import OnStart, open_run
from lit_d2l.errors import require, suggest
from lit_d2l.selection.cross_validation import cross_validation, fit_once
from lit_d2l.selection.job import OWN_PATIENCE, Job
from lit_d2l.selection.result import Result
from lit_d2l.selection.settings import CrossValidation, EarlyStopping, Mode, is_maximised


def fit(
    model: Any,
    data: Any = None,
    *,
    batch_size: int | None = None,
    trainer: Mapping[str, Any] | None = None,
    early_stopping: EarlyStopping | int | None = OWN_PATIENCE,
    seed: int | None = None,
    out: str | Path | None = None,
) -> Result:
    """Train one model, and score it on the data's validation rows. The arguments are `cross_validate`'s."""
    return run_fit(Job.of(model, data, trainer, early_stopping, seed, batch_size), out)


def run_fit(job: Job, out: str | Path | None, on_start: OnStart = None) -> Result:
    with open_run(out, "fit", job, on_start) as run:
        return run.deliver(fit_once(job, run.journal))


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
    groups: Any = None,
    batch_size: int | None = None,
    trainer: Mapping[str, Any] | None = None,
    early_stopping: EarlyStopping | int | None = OWN_PATIENCE,
    seed: int | None = None,
    out: str | Path | None = None,
) -> Result:
    """Score a model by K-fold, with fresh weights in each fold.

    Args:
        model: A LightningModule, its class, or a function that makes one.
        data: A LightningDataModule, its class, or a map-style Dataset.
        folds: The number of folds, or a splitter.
        splitter: A name, a scikit-learn splitter, or a list of `(train, scored)` row numbers.
        repeats: How many times the rows are dealt into folds.
        final: Whether `result.model` averages the folds, or is refitted on all rows.
        watch_fraction: The share of a fold's training rows set aside for whatever watches a score.
        bags: Models in each fold, each with other initial weights and watch rows.
        monitor: For a module of your own, the logged score that counts.
        mode: Whether that score is to be low or high.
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
    )
    return run_cv(Job.of(model, data, trainer, early_stopping, seed, batch_size, groups), cv, out)


def cv_settings(folds: Any = CrossValidation.folds, splitter: Any = "auto", **others: Any) -> CrossValidation:
    """`folds` may be a splitter, as scikit-learn's `cv` may."""
    for name in others:
        known = CrossValidation.__annotations__
        require(name in known, f"there is no argument {name!r}; {suggest(name, known)}")
    if not isinstance(folds, Integral):
        folds, splitter = CrossValidation.folds, folds
    return CrossValidation(int(folds), splitter, **others)


def monitoring(job: Job, cv: CrossValidation) -> Job:
    """The job, scored as `cv` says."""
    if job.is_stacked and (cv.monitor or cv.mode):
        name = f"val/{job.task.metric}"
        require(
            cv.monitor in (None, name) and is_maximised(name, cv.mode) == is_maximised(name, None),
            f"cv.monitor and cv.mode are for a module of your own, and this one is scored by {name}; "
            "a table takes another score from --data.metric",
        )
    return dataclasses.replace(job, monitor=cv.monitor, mode=cv.mode)


def run_cv(job: Job, cv: CrossValidation, out: str | Path | None, on_start: OnStart = None) -> Result:
    job = monitoring(job, cv)
    with open_run(out, "cv", job, on_start, cv=cv) as run:
        return run.deliver(cross_validation(job, cv, run.journal))
