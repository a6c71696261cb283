"""What a search remembers of each trial."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from lit_d2l.selection.scoring import Objective
from lit_d2l.storage.journal import Journal


@dataclass
class Record:
    """One trial, in plain values.

    Attributes:
        trial: Its number, from 0.
        settings: Its values for dotted settings.
        point: The same as the sampler knows them, with a choice as its place in the list.
            None for a closing trial, which no sampler chose.
        score: The score that counts, if the trial is complete.
        loss: That score, turned so that lower is better.
        note: Why it has no score.
    """

    trial: int
    settings: dict[str, Any]
    point: dict[str, Any] | None
    state: Literal["running", "complete", "pruned", "diverged", "invalid"] = "running"
    score: float | None = None
    loss: float | None = None
    std: float | None = None
    note: str = ""

    def take(self, score: Objective) -> None:
        defined = [value for value in score.by_fold if math.isfinite(value)]
        self.score, self.loss = score.value, score.loss
        self.std = float(np.std(defined, ddof=1)) if len(defined) > 1 else None


def ranked(records: Sequence[Record]) -> list[Record]:
    """The complete trials, best first. The latest blend leads, since a single trial beats it only by luck."""

    def rank(record: Record) -> tuple[Any, ...]:
        is_blend = record.point is None and "model.trees" in record.settings
        return -record.trial if is_blend else 1, record.loss, record.trial

    return sorted((record for record in records if record.loss is not None), key=rank)


class Ledger:
    """The trials of a search that has one worker. They are saved with the run's `last.ckpt`."""

    is_shared = False

    def __init__(self, journal: Journal) -> None:
        self._saved: list[dict[str, Any]] = journal.state.setdefault("trials", [])

    def records(self) -> list[Record]:
        """Every trial that is finished or in someone's hands, in order."""
        return [Record(**saved) for saved in self._saved]

    def unfinished(self) -> list[Record]:
        """The trials that were cut short, and wait to be claimed."""
        return [record for record in self.records() if record.state == "running"]

    def claim(self, records: Sequence[Record]) -> list[Record]:
        """Take trials on, and return those that this worker got."""
        self._saved += [asdict(record) for record in records if record.trial >= len(self._saved)]
        return list(records)

    def finish(self, records: Sequence[Record]) -> None:
        for record in records:
            self._saved[record.trial] = asdict(record)

    def close(self) -> None:
        """Let go of whatever this worker still holds."""
