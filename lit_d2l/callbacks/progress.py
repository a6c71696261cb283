"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from typing import ClassVar

from lightning import Trainer
from tqdm import tqdm

from lit_d2l.callbacks.tracker import Tracker

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_REDRAWS = 0.2


class Progress:
    """Shows the epoch and the mean losses of the members that are still training."""

    _next_line: ClassVar[float] = 0.0  # shared, so that a thousand short stacks do not print a line each

    def __init__(self, label: str, tracker: Tracker) -> None:
        self._label, self._tracker = label, tracker
        self._bar: tqdm | None = None
        self._next_redraw = 0.0

    def show(self, trainer: Trainer) -> None:
        if self._bar is None and trainer.is_global_zero and sys.stderr.isatty():
            total = max(trainer.max_epochs or 0, 0) or None
            self._bar = tqdm(
                desc=self._label, total=total, initial=trainer.current_epoch, unit="epoch", leave=False
            )
        now, epoch = time.monotonic(), trainer.current_epoch + 1
        if self._bar is not None and now >= self._next_redraw:
            self._next_redraw = now + _SECONDS_BETWEEN_REDRAWS
            self._bar.n = epoch
            self._bar.set_postfix_str(self._losses())
        elif self._bar is None and trainer.is_global_zero and now >= Progress._next_line:
            Progress._next_line = now + _SECONDS_BETWEEN_LINES
            print(
                f"{self._label}: epoch {epoch}/{trainer.max_epochs}  {self._losses()}",
                file=sys.stderr,
                flush=True,
            )

    def _losses(self) -> str:
        live = self._tracker.live if self._tracker.live.any() else slice(None)
        shown = [(name, values) for name, values in self._tracker.latest.items() if name != "weight_norm"]
        return "  ".join(f"{name} {values[live].mean():.4g}" for name, values in shown[:4])

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
