"""The flags of one member's Trainer. Its callbacks and loggers are copies that write to its own places."""

import copy
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger, Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_d2l.data.splitting import Split
from lit_d2l.learners.trainers import as_list
from lit_d2l.recipe import Recipe
from lit_d2l.storage.journal import Journal

IN_JOURNAL = "journal"


def member_flags(recipe: Recipe, split: Split, journal: Journal, tag: str | None) -> dict[str, Any]:
    """`tag` tells a fold's members apart, where it has several."""
    given = recipe.flags
    own = copy.deepcopy({name: as_list(given.get(name)) for name in ("callbacks", "plugins")})
    place = Path(f"fold_{split.fold}" if journal.has_folds else "", tag or "")
    root = Path(given.get("default_root_dir") or journal.folder or ".", place)
    for callback in own["callbacks"]:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath:
            callback.dirpath = str(Path(callback.dirpath, place))
    logger = given.get("logger", False)
    if not isinstance(logger, bool) and place.parts:
        logger = [_logging_to(place, each) for each in as_list(logger)]
    elif "logger" not in given and own["callbacks"]:  # many callbacks need somewhere to log
        logger = TensorBoardLogger(root, "", "callbacks", default_hp_metric=False)
        logger = logger if journal.folder else DummyLogger()
    own |= {"max_epochs": recipe.max_epochs, "default_root_dir": root, "logger": logger}  # type: ignore[dict-item]
    return {**own, "enable_checkpointing": True, **({} if len(split.watch) else {"limit_val_batches": 0})}


def _logging_to(place: Path, logger: Logger) -> Logger:
    """A logger that writes files gets a folder inside its own, and any other a prefix to its names."""
    if hasattr(logger, "_root_dir") and hasattr(logger, "_version"):  # TensorBoard's and the CSV logger
        version = Path(str(logger.log_dir)).name
        own: Any = copy.copy(logger)
        own._version, own._experiment = str(version / place), None
        return own
    _ = getattr(logger, "experiment", None)  # so that the copies share one
    own = copy.copy(logger)
    own.log_metrics = lambda metrics, step=None: logger.log_metrics(
        {f"{place.as_posix()}/{name}": value for name, value in metrics.items()}, step
    )
    return own


class JournalIO(TorchCheckpointIO):
    """Sends a Trainer's own checkpoints to the journal, and those of a user's callback to their file."""

    def __init__(self, journal: Journal, name: str, saved: Any) -> None:
        self._journal, self._name, self._saved = journal, name, saved

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if str(path) != IN_JOURNAL:
            self._journal.write_aside(Path(path), checkpoint)
            return
        # The header has the settings; a user's may hold objects that only unpickling could load.
        kept = {key: value for key, value in checkpoint.items() if not key.endswith("hyper_parameters")}
        self._journal.put(self._name, copy.deepcopy(kept))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if str(path) == IN_JOURNAL:
            return copy.deepcopy(self._saved)
        return super().load_checkpoint(path, *args, **kwargs)
