"""The settings of early stopping and cross-validation, as the command line and the functions share them."""

from dataclasses import dataclass
from typing import Literal

from lit_d2l.data.splitting import SplitterName
from lit_d2l.errors import require

Mode = Literal["min", "max"]


@dataclass(frozen=True)
class EarlyStopping:
    """Stop each member when its score stalls, and deliver its best weights. `null` turns this off.

    Args:
        patience: Validations without a better score before stopping. By default a built-in module's own;
            any other module stops early only if this is set.
        monitor: The logged score to watch; by default the one that counts, or the loss for classes.
        mode: Whether lower or higher is better; by default, judged from the name.
        min_delta: The least change that counts as better.
    """

    patience: int | None = None
    monitor: str | None = None
    mode: Mode | None = None
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        require(self.patience is None or self.patience >= 1, "early_stopping.patience must be at least 1")
        require(self.min_delta >= 0, "early_stopping.min_delta must be 0 or more")


@dataclass(frozen=True)
class CrossValidation:
    """How rows are divided into folds, and what is delivered.

    Args:
        folds: The number of folds.
        splitter: "auto" goes by data.time, then data.group, then stratifies classes, else shuffles.
        repeats: How many times the rows are dealt into folds.
        final: Deliver the average of the folds' models, or refit one on all rows. "auto" averages,
            but refits for time-ordered and leave-one-out folds, and after a search of TableModel.
        watch_fraction: The share of a fold's training rows set aside for whatever watches a score;
            by default 0.15, less if only a blend watches, and none if nothing does.
        bags: Models in each fold, each with other initial weights and watch rows.
        monitor: For a module of your own, the logged score that counts; by default its validation loss.
        mode: Whether lower or higher is better; by default, judged from the name.
    """

    folds: int = 5
    splitter: SplitterName = "auto"
    repeats: int = 1
    final: Literal["auto", "average", "refit"] = "auto"
    watch_fraction: float | None = None
    bags: int = 1
    monitor: str | None = None
    mode: Mode | None = None

    def __post_init__(self) -> None:
        require(self.repeats >= 1, f"cv.repeats must be at least 1, not {self.repeats}")
        require(self.bags >= 1, f"cv.bags must be at least 1, not {self.bags}")
        require(
            self.watch_fraction is None or 0 < self.watch_fraction < 1,
            "cv.watch_fraction must be between 0 and 1",
        )
        require(self.final in ("auto", "average", "refit"), "cv.final must be auto, average or refit")
        require(self.mode in (None, "min", "max"), "cv.mode must be min or max")


def is_maximised(name: str, mode: Mode | None) -> bool:
    if mode is not None:
        return mode == "max"
    words = name.lower().replace("/", "_").replace("-", "_").split("_")
    rising = {"acc", "accuracy", "auc", "auroc", "r2", "f1", "precision", "recall", "iou", "dice"}
    return bool(rising.intersection(words)) and "loss" not in words
