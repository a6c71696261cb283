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
from lit_d2l.selection.shares import held_out_shares

_WATCH_FRACTION = 0.15
#: A blend's few shares need fewer rows than the choice of an epoch.
_BLEND_FRACTION, _BLEND_ROWS = 0.1, 500


def blends(job: Job) -> bool:
    return isinstance(job.prototype, MemberModule) and job.prototype.fits_blend


def _is_steered(job: Job) -> bool:
    return bool(job.patience or job.flags.get("callbacks") or may_watch(job.prototype))


def is_watched(job: Job) -> bool:
    """Whether anything in the job acts on validation scores."""
    return _is_steered(job) or blends(job)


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
    bags = cv.bags if job.is_stacked else 1
    if not (is_watched(job) or cv.watch_fraction):
        return [bag for fold in folds for bag in _copies(fold, bags)]
    return [bag for fold in folds for bag in guarded(job, fold, cv, bags, structure)]


def _copies(split: Split, count: int) -> list[Split]:
    """The same rows under several numbers, which give other initial weights and batches."""
    return [dataclasses.replace(split, number=split.number * count + n) for n in range(count)]


def guarded(job: Job, split: Split, cv: CrossValidation, bags: int, structure: Structure) -> list[Split]:
    """The split, with its watch rows taken from among its training rows."""
    fraction = cv.watch_fraction or _WATCH_FRACTION
    if cv.watch_fraction is None and not _is_steered(job):
        fraction = min(_BLEND_FRACTION, _BLEND_ROWS / len(split.train))
    return with_inner_watch(split, fraction, bags, structure, job.seed)


def alike_for_all_trials(job: Job, cv: CrossValidation) -> CrossValidation:
    """A blend needs watch rows. Its rivals then set the same rows aside, so that the scores compare."""
    if cv.watch_fraction or _is_steered(job) or not blends(job):
        return cv
    return dataclasses.replace(cv, watch_fraction=_BLEND_FRACTION)


def refits(job: Job, cv: CrossValidation, command: str) -> bool:
    """Time-ordered folds never train on the latest rows, and leave-one-out's are all nearly the same.

    An average of several refits is a little better than that of the folds, and costs little beside a search.
    """
    if cv.final != "auto":
        return cv.final == "refit"
    if command == "tune" and job.is_stacked and job.prototype.refit_copies > 1:
        return True
    splitter = resolve_splitter(cv.splitter, job.data.structure)
    name = splitter if isinstance(splitter, str) else type(splitter).__name__
    return name in ("time", "leave_one_out", "TimeSeriesSplit", "LeaveOneOut")


def refit_plan(outcome: Outcome, cv: CrossValidation) -> tuple[Job, list[Split]]:
    """A job that trains on all rows, for as long and with such shares as the folds found best."""
    job = outcome.job
    if job.is_stacked and blends(job):
        job = job.varied(job.prototype.with_shares(held_out_shares(outcome).tolist()))
    if job.patience:
        epochs = round(float(np.median([fit.best_epochs for fit in outcome.fits])))
        job = dataclasses.replace(job.varied({"trainer.max_epochs": epochs}), early_stopping=None)
    structure = structure_for(job, cv)
    rows, after_last = np.arange(structure.count), outcome.fits[-1].split.fold + 1
    everything = Split(rows, rows[:0], rows[:0], after_last, after_last)
    copies = job.prototype.refit_copies * cv.bags if job.is_stacked else 1
    if is_watched(job):
        return job, guarded(job, everything, cv, copies, structure)
    return job, _copies(everything, copies)
