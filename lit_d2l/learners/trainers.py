"""Trainers, made the same way for a stack and for a single member."""

import contextlib
import dataclasses
import gc
import hashlib
import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from lightning import Trainer
from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from lit_d2l.data.splitting import Split
from lit_d2l.errors import UsageError, require
from lit_d2l.plain_values import describe
from lit_d2l.recipe import Recipe

_NOISE = (
    ".*LeafSpec.*",
    ".*You passed in a `val_dataloader`.*",
    ".*Total length of .* across ranks is zero.*",
    ".*`self.log.*but have no logger.*",
    ".*Detected call of `lr_scheduler.step.*",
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


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Making hundreds of modules sets off full collections, which walk all that torch has imported."""
    thresholds = gc.get_threshold()
    gc.set_threshold(20_000, thresholds[1], 1000)
    try:
        yield
    finally:
        # The pair clears the counts, or a collection would come at once. Counting what is frozen is slow.
        if gc.get_count()[2] > thresholds[2] and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*thresholds)


def as_list(value: Any) -> list[Any]:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def make_trainer(recipe: Recipe, **overrides: Any) -> Trainer:
    flags = {
        "accelerator": recipe.accelerator,
        "devices": 1,
        "logger": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        **recipe.flags,
        "enable_progress_bar": False,
        **overrides,
    }
    plugins = as_list(flags.get("plugins"))
    if not recipe.is_distributed and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        flags["plugins"] = [*plugins, LightningEnvironment()]  # or SLURM's tasks would be taken for its ranks
    try:
        trainer = Trainer(**flags)
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise UsageError(f"trainer: {' '.join(str(error).split())}") from error
    require(
        getattr(trainer.strategy, "_start_method", "popen") == "popen",
        "forked or spawned processes, a notebook's default for several devices, cannot hand back their "
        "curves and best weights; use one device, or run a script with trainer.strategy ddp",
    )
    return trainer


def without_flags(recipe: Recipe, *kept: str) -> Recipe:
    flags = {name: value for name, value in recipe.flags.items() if name in kept}
    return dataclasses.replace(recipe, trainer=dataclasses.replace(recipe.trainer, settings=flags))


def stack_name(splits: Sequence[Split], trials: Any) -> str:
    """Names a stack in the journal by what it trains."""
    digest = hashlib.sha256(repr(describe(trials)).encode())
    for split in splits:
        digest.update(
            np.array([split.number, len(split.train), len(split.watch), split.train.sum()]).tobytes()
        )
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def interruptions() -> Iterator[None]:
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
