"""The splits that each command trains on."""

import dataclasses

import numpy as np

from lit_d2l.data.custom import CustomData
from lit_d2l.data.splitting import Split, Structure, make_folds, resolve_splitter, with_inner_watch
from lit_d2l.models.base import MemberModule
from lit_d2l.selection.custom import may_watch
from lit_d2l.selection.job import Job
from lit_d2l.selection.outcome import Outcome
from lit_d2l.selection.settings import CrossValidation


def blends(job: Job) -> bool:
    return isinstance(job.prototype, MemberModule) and job.prototype.fits_blend


def is_watched(job: Job) -> bool:
    """Whether anything in the job acts on validation scores."""
    return bool(job.patience or job.flags.get("callbacks") or may_watch(job.prototype) or blends(job))


def structure_for(job: Job, cv: CrossValidation) -> Structure:
    """What the folds, and the watch rows inside them, must respect."""
    data, structure = job.data, job.data.structure
    is_custom = isinstance(data, CustomData)
    if cv.splitter == "time" or type(cv.splitter).__name__ == "TimeSeriesSplit":
        times = None if is_custom or cv.splitter != "time" else data.rows.times
        return dataclasses.replace(structure, times=np.arange(structure.count) if times is None else times)
    if is_custom and structure.labels is None and "stratified" in f"{cv.splitter!r:.40}".lower():
        return dataclasses.replace(structure, labels=data.read_labels())
    return structure


def fold_splits(job: Job, cv: CrossValidation) -> list[Split]:
    """The folds. If anything watches a score, it gets rows from inside each fold's training rows."""
    structure = structure_for(job, cv)
    folds = make_folds(cv.splitter, cv.folds, cv.repeats, structure, job.data.seed)
    bags = (cv.bags or job.prototype.bags) if job.is_stacked else 1
    if not is_watched(job) and bags == 1:
        return folds
    return [
        bag for fold in folds for bag in with_inner_watch(fold, cv.watch_fraction, bags, structure, job.seed)
    ]


def refits(job: Job, cv: CrossValidation) -> bool:
    """Time-ordered folds never train on the latest rows, and leave-one-out's are all nearly the same."""
    if cv.final != "auto":
        return cv.final == "refit"
    splitter = resolve_splitter(cv.splitter, job.data.structure)
    name = splitter if isinstance(splitter, str) else type(splitter).__name__
    return name in ("time", "leave_one_out", "TimeSeriesSplit", "LeaveOneOut")


def refit_plan(outcome: Outcome, cv: CrossValidation) -> tuple[Job, list[Split]]:
    """A job that trains on all rows, for as long as the folds found best."""
    job = outcome.job
    if job.patience and not blends(job):
        epochs = round(float(np.median([fit.best_epochs for fit in outcome.fits])))
        job = dataclasses.replace(job.varied({"trainer.max_epochs": epochs}), early_stopping=None)
    structure = structure_for(job, cv)
    rows, after_last = np.arange(structure.count), outcome.fits[-1].split.fold + 1
    everything = Split(rows, rows[:0], rows[:0], after_last, after_last)
    if not is_watched(job):
        return job, [everything]
    bags = (cv.bags or job.prototype.bags) if job.is_stacked else 1
    return job, with_inner_watch(everything, cv.watch_fraction, bags, structure, job.seed)
