"""What resuming needs: the latest Lightning checkpoint of each stack, saved by the clock."""

import copy
import shutil
import time
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_d2l.callbacks.events import EventLog
from lit_d2l.selection.checkpoints import HEADER, read_checkpoint, write_checkpoint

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
    """

    def __init__(
        self, folder: Path | None = None, writable: bool = True, started: float | None = None
    ) -> None:
        self.folder, self.writable = folder, writable and folder is not None
        self.header: dict[str, Any] = {}
        self.state: dict[str, Any] = {}
        self.events: EventLog | None = None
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

    def get(self, stack: str) -> dict[str, Any] | None:
        if stack in self._unsaved:
            return self._unsaved[stack]
        if self.folder is not None and (path := self.folder / STACKS / f"{stack}.ckpt").exists():
            return read_checkpoint(path)
        return None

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
        write_checkpoint(self.folder / LAST, {} if stack is None else self._unsaved[stack], header)
        now, (soonest, latest) = time.perf_counter(), _SECONDS_BETWEEN_SAVES
        self._next_save = now + min(max((now - began) / _SHARE_OF_TIME_FOR_SAVING, soonest), latest)

    def forget_stacks(self) -> None:
        """Save `state`, and then drop all stacks."""
        self._unsaved.clear()
        self.save()
        if self.folder is not None and self.writable:
            shutil.rmtree(self.folder / STACKS, ignore_errors=True)


class JournalIO(TorchCheckpointIO):
    """Sends one Trainer's checkpoints at `PATH` to the journal, and a user's callback's to their file."""

    PATH = "journal"

    def __init__(self, journal: Journal, stack: str, extra: dict[str, Any]) -> None:
        self._journal, self._stack, self._extra = journal, stack, extra

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if str(path) != self.PATH:
            write_checkpoint(Path(path), checkpoint, self._journal.header)
            return
        # The header has the settings; a user's may hold objects that only unpickling could load.
        kept = {key: value for key, value in checkpoint.items() if not key.endswith("hyper_parameters")}
        self._journal.put(self._stack, copy.deepcopy({**kept, **self._extra}))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if str(path) != self.PATH:
            return read_checkpoint(path)
        return copy.deepcopy(self._journal.get(self._stack) or {})
