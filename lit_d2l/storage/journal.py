"""What resuming needs: the latest checkpoint of each stack or lone member, saved by the clock."""

import contextlib
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import lightning

from lit_d2l.storage.checkpoints import HEADER, read_checkpoint, write_checkpoint
from lit_d2l.storage.events import EventLog
from lit_d2l.storage.format_1 import upgrade_progress

LAST = "last.ckpt"
STACKS = "stacks"
_STACK_FILES = f"{STACKS}/{'[0-9a-f]' * 16}.ckpt"
_IF_DAMAGED = "restore a copy; or, if the run is unfinished, delete it and that part is trained again"
# Save often while that is cheap, and always soon enough to lose under 30 seconds.
_SECONDS_BETWEEN_SAVES = (1.0, 15.0)
_SHARE_OF_TIME_FOR_SAVING = 0.02


class Journal:
    """Keeps the stack in training in `last.ckpt`, and earlier ones under `stacks/`.

    `last.ckpt` is written last and lists the files under `stacks/` that belong with its `state`, so a
    save takes effect as a whole or not at all. Without a folder it remembers only the latest stack.

    Attributes:
        header: Goes into every checkpoint.
        state: Plain values that are saved with `last.ckpt`, and are here again on resuming.
        events: Where curves go while they grow.
        stacked, obstacles: Whether any members were stacked, and what kept others from it.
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
        self.saved_header: dict[str, Any] | None = None
        self._unsaved: dict[str, dict[str, Any]] = {}
        self._in_files: set[str] = set()
        self._started = started or time.perf_counter()
        self._next_save = time.perf_counter() + _SECONDS_BETWEEN_SAVES[0]
        if folder is not None:
            self._read(folder)
        self.obstacles: dict[str, None] = self.state.setdefault("obstacles", {})

    def _read(self, folder: Path) -> None:
        files = sorted(folder.glob(_STACK_FILES))
        if (folder / LAST).exists():
            checkpoint = read_checkpoint(folder / LAST, _IF_DAMAGED)
            self.saved_header = saved = checkpoint.pop(HEADER)
            self.state = saved["state"]
            self._started -= saved["seconds"]
            if saved["stack"] is not None:
                self._unsaved[saved["stack"]] = checkpoint
            self._in_files = set(saved.get("files", (file.stem for file in files)))
        elif files:
            saved = read_checkpoint(files[0], _IF_DAMAGED)[HEADER]
            if saved.get("command") not in (None, "tune"):  # a search's stacks mean nothing without its state
                self.saved_header, self._in_files = saved, {file.stem for file in files}

    @property
    def seconds(self) -> float:
        """The time spent on the run, over all its sittings."""
        return time.perf_counter() - self._started

    def get(self, stack: str, is_alone: bool = False) -> dict[str, Any] | None:
        """`is_alone` says which kind of entry to make of one in format 1."""
        found = self._entry(stack)
        if found is None or {"_Tracker", "MemberTracker"}.isdisjoint(found.get("callbacks", ())):
            return found
        return upgrade_progress(found, self.header["config"]["model"]["init_args"].get("optimizer"), is_alone)

    def _entry(self, stack: str) -> dict[str, Any] | None:
        found = self._unsaved.get(stack) or self.state.get(STACKS, {}).get(stack)
        if found is None and stack in self._in_files and self._file(stack).exists():
            return read_checkpoint(self._file(stack), _IF_DAMAGED)
        return found

    def _file(self, stack: str) -> Path:
        return Path(self.folder or "", STACKS, f"{stack}.ckpt")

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
        began, header = time.perf_counter(), {**self.header, "seconds": self.seconds}
        for earlier in list(self._unsaved)[:-1]:
            write_checkpoint(self._file(earlier), self._unsaved.pop(earlier), header)
            self._in_files.add(earlier)
        self._in_files -= self._unsaved.keys()
        stack = next(iter(self._unsaved), None)
        progress = {"stack": stack, "files": sorted(self._in_files), "state": self.state}
        entry = {} if stack is None else self._unsaved[stack]
        if "state_dict" in entry and not self.has_folds:  # for `load_from_checkpoint`
            settings = self.header["config"]["model"]["init_args"]
            entry = {
                "pytorch-lightning_version": lightning.__version__,
                "hyper_parameters": settings,
                **entry,
            }
        write_checkpoint(self.folder / LAST, entry, header | progress)
        remove_stacks(self.folder, self._in_files)
        now, (soonest, latest) = time.perf_counter(), _SECONDS_BETWEEN_SAVES
        self._next_save = now + min(max((now - began) / _SHARE_OF_TIME_FOR_SAVING, soonest), latest)

    def forget_stacks(self) -> None:
        """From the next save on."""
        self._unsaved.clear()
        self._in_files.clear()
        self.state.pop(STACKS, None)

    def gather_stacks(self) -> None:
        """Move all stacks into `last.ckpt`, from the next save on."""
        names = [*self.state.get(STACKS, ()), *self._in_files, *self._unsaved]
        gathered = {name: self._entry(name) for name in names}
        self.forget_stacks()
        self.state[STACKS] = gathered


def remove_stacks(folder: Path, kept: Collection[str] = ()) -> None:
    """Whatever else the user keeps in a folder of that name stays."""
    with contextlib.suppress(OSError):  # the next save tries again
        for file in list(folder.glob(_STACK_FILES)):
            if file.stem not in kept:
                file.unlink()
        (folder / STACKS).rmdir()
