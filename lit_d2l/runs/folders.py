"""What a run folder holds, and who may write in it."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from lit_d2l.errors import UsageError, require
from lit_d2l.files import PARTIAL_SUFFIX, writing
from lit_d2l.storage.journal import LAST, STACKS

CONFIG, METRICS, MODEL, REPORT = "config.yaml", "metrics.json", "model.ckpt", "report.html"
OOF, TRIALS, BEST, STUDY_TABLE, STUDY_PLOT = "oof.csv", "trials.csv", "best.yaml", "study.csv", "study.png"
SCORED = "scored.npz"
RUN_FILES = (CONFIG, METRICS, MODEL, LAST, OOF, SCORED, TRIALS, BEST, STUDY_TABLE, STUDY_PLOT, REPORT)
MARK = "# Written by lit-d2l. Give it to --config to run the same again.\n"
_LOCK = ".lock"


def new_run_folder(command: str) -> Path:
    return Path("runs") / f"{time.strftime('%Y-%m-%d_%H%M%S')}_{command}_{secrets.token_hex(2)}"


def _has_our_config(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / CONFIG).read_bytes().startswith(MARK.encode())


def holds_run(folder: Path) -> bool:
    return (folder / LAST).exists() or (folder / MODEL).exists() or _has_our_config(folder)


def check_unused(folder: Path) -> None:
    """For a folder with no `last.ckpt`. A run that ended before it had results has none to lose."""
    names = (*RUN_FILES, f"fold_*/{MODEL}")
    present = [path.relative_to(folder).as_posix() for name in names for path in folder.glob(name)]
    require(
        not present or (_has_our_config(folder) and METRICS not in present and MODEL not in present),
        f"{folder} already holds {', '.join(present)}, and no {LAST} to go on from; choose another --out",
    )


def remove_partial_files(folder: Path) -> None:
    """Those that a kill left behind. A folder deeper down may be another run's, which is writing."""
    with writing(folder):
        for place in (folder, folder / STACKS, *folder.glob("fold_*")):
            for leftover in list(place.glob(f".{'[0-9a-f]' * 12}{PARTIAL_SUFFIX}")):
                leftover.unlink()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and keep other commands out of it. A new one that gets no results is removed."""
    lock = filelock.FileLock(folder / _LOCK)
    with writing(folder):
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(f"another run is using {folder}; wait for it, or choose another --out") from None
    try:
        yield
    finally:
        lock.release()  # first, since Windows cannot delete an open file
        with contextlib.suppress(OSError):
            if is_new and {path.name for path in folder.iterdir()} <= {_LOCK}:
                (folder / _LOCK).unlink(missing_ok=True)  # on Windows, filelock has done so
                folder.rmdir()
