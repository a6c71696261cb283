"""The settings of cross-validation, as the command line and the functions share them."""

from dataclasses import dataclass
from typing import Literal

from lit_d2l.data.splitting import SplitterName
from lit_d2l.errors import require
from lit_d2l.score_names import Mode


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
        monitor: The score that counts; by default the module's own metric, or else its logged loss.
        mode: Whether lower or higher is better; needed where neither the metric nor its name says.
        stack: Train members side by side where that is safe. False trains one at a time.
    """

    folds: int = 5
    splitter: SplitterName = "auto"
    repeats: int = 1
    final: Literal["auto", "average", "refit"] = "auto"
    watch_fraction: float | None = None
    bags: int = 1
    monitor: str | None = None
    mode: Mode | None = None
    stack: bool = True

    def __post_init__(self) -> None:
        require(self.repeats >= 1, f"cv.repeats must be at least 1, not {self.repeats}")
        require(self.bags >= 1, f"cv.bags must be at least 1, not {self.bags}")
        require(
            self.watch_fraction is None or 0 < self.watch_fraction < 1,
            "cv.watch_fraction must be between 0 and 1",
        )
        require(self.final in ("auto", "average", "refit"), "cv.final must be auto, average or refit")
        require(self.mode in (None, "min", "max"), "cv.mode must be min or max")
