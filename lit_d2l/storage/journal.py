"""What resuming needs: the latest checkpoint of each stack or lone member, saved by the clock."""

import shutil
import time
from pathlib import Path
from typing import Any

import lightning

from lit_d2l.storage.checkpoints import HEADER, read_checkpoint, write_checkpoint
from lit_d2l.storage.events import EventLog
from lit_d2l.storage.format_1 import upgrade_progress

LAST = "last.ckpt"
STACKS = "stacks"
# Save often while that is cheap, and always soon enough to lose under 30 seconds.
_SECONDS_BETWEEN_SAVES = (1.0, 15.0)
_SHARE_OF_TIME_FOR_SAVING = 0.02


class Journal:
    """Keeps the stack in training in `last.ckpt`, and earlier ones under `stacks/`.

    Without a folder it remembers only the latest stack, and writes nothing.

    Attributes:
        header: Goes into every checkpoint.
        state: Plain values that are saved with `last.ckpt`, and are here again on resuming.
        events: Where curves go while they grow.
        stacked, obstacles: Whether any members were stacked in this sitting, and what kept others from it.
        has_folds: Whether the run has more than the one member of a `fit`.
    """

    def __init__(
        self, folder: Path | None = None, writable: bool = True, started: float | None = None
    ) -> None:
        self.folder, self.writable = folder, writable and folder is not None
        self.header: dict[str, Any] = {}
        self.state: dict[str, Any] = {}
        self.events: EventLog | None = None
        self.has_folds, self.stacked = True, False
        self.obstacles: dict[str, None] = {}
        self.saved_header: dict[str, Any] | None = None
        self._unsaved: dict[str, dict[str, Any]] = {}
        self._started = started or time.perf_counter()
        self._next_save = time.perf_counter() + _SECONDS_BETWEEN_SAVES[0]
        if folder is not None and (folder / LAST).exists():
            checkpoint = read_checkpoint(folder / LAST)
            self.saved_header = saved = checkpoint.pop(HEADER)
            self.state = saved["state"]
            self._started -= saved["seconds"]
            if saved["stack"] is not None:
                self._unsaved[saved["stack"]] = checkpoint

    @property
    def seconds(self) -> float:
        """The time spent on the run, over all its sittings."""
        return time.perf_counter() - self._started

    def get(self, stack: str, is_alone: bool = False) -> dict[str, Any] | None:
        """`is_alone` says which kind of entry to make of one in format 1."""
        found = self._unsaved.get(stack)
        if (
            found is None
            and self.folder is not None
            and (path := self.folder / STACKS / f"{stack}.ckpt").exists()
        ):
            found = read_checkpoint(path)
        if found is None or {"_Tracker", "MemberTracker"}.isdisjoint(found.get("callbacks", ())):
            return found
        return upgrade_progress(found, self.header["config"]["model"]["init_args"].get("optimizer"), is_alone)

    def write_aside(self, path: Path, checkpoint: dict[str, Any]) -> None:
        """For a user's `ModelCheckpoint`."""
        write_checkpoint(path, checkpoint, self.header)

    def put(self, stack: str, checkpoint: dict[str, Any]) -> None:
        if self.folder is None:
            self._unsaved.clear()
        self._unsaved.pop(stack, None)
        self._unsaved[stack] = checkpoint

    def is_due(self) -> bool:
        return self.writable and time.perf_counter() >= self._next_save

    def save(self) -> None:
        if self.folder is None or not self.writable:
            return
        began = time.perf_counter()
        for earlier in list(self._unsaved)[:-1]:
            write_checkpoint(self.folder / STACKS / f"{earlier}.ckpt", self._unsaved.pop(earlier), {})
        stack = next(iter(self._unsaved), None)
        header = {**self.header, "stack": stack, "state": self.state, "seconds": self.seconds}
        entry = {} if stack is None else self._unsaved[stack]
        if "state_dict" in entry and not self.has_folds:  # for `load_from_checkpoint`
            settings = self.header["config"]["model"]["init_args"]
            entry = {
                "pytorch-lightning_version": lightning.__version__,
                "hyper_parameters": settings,
                **entry,
            }
        write_checkpoint(self.folder / LAST, entry, header)
        now, (soonest, latest) = time.perf_counter(), _SECONDS_BETWEEN_SAVES
        self._next_save = now + min(max((now - began) / _SHARE_OF_TIME_FOR_SAVING, soonest), latest)

    def forget_stacks(self) -> None:
        """Save `state`, and then drop all stacks."""
        self._unsaved.clear()
        self.save()
        if self.folder is not None and self.writable:
            shutil.rmtree(self.folder / STACKS, ignore_errors=True)
