"""One `Trainer.fit`, set up the same way for a stack and for a user's module."""

import contextlib
import copy
import hashlib
import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from lit_d2l.callbacks.progress import Progress
from lit_d2l.callbacks.tracker import Tracker
from lit_d2l.data.splitting import Split
from lit_d2l.errors import UsageError
from lit_d2l.plain import describe
from lit_d2l.selection.job import Job
from lit_d2l.selection.journal import Journal, JournalIO
from lit_d2l.selection.outcome import mean_curves

_NOISE = (
    ".*LeafSpec.*",
    ".*You passed in a `val_dataloader`.*",
    ".*Total length of .* across ranks is zero.*",
    ".*`self.log.*but have no logger.*",
    ".*Trying to infer the `batch_size`.*",
)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence Lightning's banners, tips and hints about loaders, which would repeat for every fold.

    What it refuses to do is a user's mistake, and is raised as one.
    """
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        except MisconfigurationException as error:
            raise UsageError(" ".join(str(error).split())) from error
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def as_list(value: Any) -> list[Any]:
    return (
        []
        if value is None
        else list(value)
        if isinstance(value, Sequence) and not isinstance(value, str)
        else [value]
    )


def make_trainer(job: Job, **overrides: Any) -> Trainer:
    flags = {
        "accelerator": job.accelerator,
        "devices": 1,
        "logger": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        **job.flags,
        "enable_progress_bar": False,
        **overrides,
    }
    try:
        return Trainer(**flags)
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise UsageError(f"trainer: {' '.join(str(error).split())}") from error


def stack_name(splits: Sequence[Split], trials: Any) -> str:
    """Names a stack in the journal by what it trains."""
    digest = hashlib.sha256(repr(describe(trials)).encode())
    for split in splits:
        digest.update(
            np.array([split.number, len(split.train), len(split.watch), split.train.sum()]).tobytes()
        )
    return digest.hexdigest()[:16]


def fit_tracked(
    job: Job,
    module: Any,
    data: Any,
    splits: Sequence[Split],
    tracker: Tracker,
    journal: Journal,
    stack: str,
    *,
    callbacks: Sequence[Callback] = (),
    after_epoch: Callable[[Trainer], None] = lambda trainer: None,
    extra: dict[str, Any] | None = None,
    **overrides: Any,
) -> Trainer:
    """Train, going on from the journal's checkpoint of `stack` if there is one, and leave a new one there."""

    def record(trainer: Trainer) -> None:
        trainer.save_checkpoint(JournalIO.PATH, weights_only=False)
        if journal.is_due():
            journal.save()

    def end_epoch(trainer: Trainer) -> None:
        after_epoch(trainer)
        if job.flags.get("enable_progress_bar", True):
            progress.show(trainer)
        if trainer.strategy.broadcast(journal.is_due() or (journal.writable and trainer.received_sigterm)):
            record(trainer)
            _write_curves(journal, splits, tracker)

    own = copy.deepcopy({name: job.flags[name] for name in ("callbacks", "plugins") if name in job.flags})
    tracker.after_epoch, progress = end_epoch, Progress(_label(splits, len(tracker.live)), tracker)
    if journal.folder is not None and not job.flags.get("default_root_dir"):
        folder = (
            journal.folder / f"fold_{splits[0].fold}"
            if journal.header["command"] != "fit"
            else journal.folder
        )
        overrides["default_root_dir"] = folder
        if own.get("callbacks") and "logger" not in job.flags:  # many callbacks need somewhere to log
            overrides["logger"] = TensorBoardLogger(
                folder, name="", version="callbacks", default_hp_metric=False
            )
    if own.get("callbacks") and "logger" not in {**job.flags, **overrides}:
        overrides["logger"] = DummyLogger()
    if not len(splits[0].watch):
        overrides["limit_val_batches"] = 0
    resumed = JournalIO.PATH if journal.get(stack) else None
    with quiet(), _interruptions(), contextlib.closing(progress):
        trainer = make_trainer(
            job,
            max_epochs=job.max_epochs,
            callbacks=[*as_list(own.get("callbacks")), *callbacks, tracker],
            plugins=[*as_list(own.get("plugins")), JournalIO(journal, stack, extra or {})],
            enable_checkpointing=True,
            **overrides,
        )
        trainer.fit(module, datamodule=data, ckpt_path=resumed)
        if trainer.received_sigterm:
            raise SIGTERMException
        if journal.folder is not None or trainer.should_stop:
            record(trainer)
    return trainer


@contextlib.contextmanager
def _interruptions() -> Iterator[None]:
    """Lightning ends with status 0 on SIGTERM, and on Ctrl-C goes deaf to the next; undo both."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None


def _write_curves(journal: Journal, splits: Sequence[Split], tracker: Tracker) -> None:
    if journal.events is None or any(split.number != split.fold for split in splits):
        return  # a fold's bags are averaged once all are trained
    curves = {
        name: curve.reshape(len(splits), -1, curve.shape[1]) for name, curve in tracker.curves().items()
    }
    for place, split in enumerate(splits):
        journal.events.write_fold(split.fold, mean_curves([{name: c[place] for name, c in curves.items()}]))


def _label(splits: Sequence[Split], members: int) -> str:
    first, last = splits[0].fold, splits[-1].fold
    folds = f"fold {first}" if first == last else f"folds {first}-{last}"
    return "training" if members == 1 and not first else f"{folds}, {members} member{'s' * (members > 1)}"
