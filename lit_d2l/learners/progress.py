"""What is shown and saved while members train: a bar on a terminal or a line now and then, and the curves."""

import sys
import time
from collections.abc import Sequence
from typing import ClassVar

from lightning import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tqdm import tqdm

from lit_d2l.data.splitting import Split
from lit_d2l.learners.tracker import Tracker
from lit_d2l.recipe import Recipe
from lit_d2l.storage.journal import Journal

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_REDRAWS = 0.2


class Progress:
    """Shows the epoch and the mean losses of the members that are still training."""

    _next_line: ClassVar[float] = 0.0  # shared, so that a thousand short stacks do not print a line each

    def __init__(self, recipe: Recipe, splits: Sequence[Split], tracker: Tracker, journal: Journal) -> None:
        self._recipe, self._splits, self._tracker, self._journal = recipe, splits, tracker, journal
        first, last, members = min(s.fold for s in splits), max(s.fold for s in splits), len(tracker.live)
        folds = f"fold {first}" if first == last else f"folds {first}-{last}"
        counted = f"{members} member{'s' * (members > 1)}"
        self._label = "training" if members == 1 and not first else f"{folds}, {counted}"
        self._bar: tqdm | None = None
        self._next_redraw, self._is_urgent = 0.0, False

    def after_epoch(self, trainer: Trainer) -> bool:
        """Whether a checkpoint is due."""
        if self._recipe.flags.get("enable_progress_bar", True) and trainer.is_global_zero:
            self._show()
        self._is_urgent = self._journal.writable and trainer.received_sigterm
        return self._journal.is_due() or self._is_urgent

    def saved(self) -> None:
        """After a checkpoint has gone to the journal."""
        journal, splits = self._journal, self._splits
        if not (journal.is_due() or self._is_urgent):
            return
        journal.save()
        # A fold's bags are averaged once all are trained.
        if journal.events is not None and all(split.number == split.fold for split in splits):
            for split, (curves, *_) in zip(splits, self._tracker.records(), strict=True):
                journal.events.write_fold(split.fold, curves)

    def stop_if_told(self, trainer: Trainer) -> None:
        if trainer.received_sigterm:
            raise SIGTERMException

    def _show(self) -> None:
        now, epoch, epochs = time.monotonic(), len(self._tracker.history), self._recipe.max_epochs
        if self._bar is None and sys.stderr.isatty():
            self._bar = tqdm(
                desc=self._label, total=max(epochs, 0) or None, initial=epoch - 1, unit="epoch", leave=False
            )
        if self._bar is not None and now >= self._next_redraw:
            self._next_redraw = now + _SECONDS_BETWEEN_REDRAWS
            self._bar.n = epoch
            self._bar.set_postfix_str(self._losses())
        elif self._bar is None and now >= Progress._next_line:
            Progress._next_line = now + _SECONDS_BETWEEN_LINES
            print(f"{self._label}: epoch {epoch}/{epochs}  {self._losses()}", file=sys.stderr, flush=True)

    def _losses(self) -> str:
        live = self._tracker.live if self._tracker.live.any() else slice(None)
        shown = [
            (name, values) for name, values in self._tracker.history[-1].items() if name != "weight_norm"
        ]
        return "  ".join(f"{name} {values[live].mean():.4g}" for name, values in shown[:4])

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
