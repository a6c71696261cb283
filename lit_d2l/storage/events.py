"""TensorBoard event files, written a batch of epochs at a time."""

import contextlib
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from lit_d2l.files import writing

_SUFFIX = ".lit-d2l"
_FILES = f"events.out.tfevents.*{_SUFFIX}"
_LONGEST_NAME = 60
#: TensorBoard is no use with more sub-runs than this, and leave-one-out would make thousands.
MAX_SUB_RUNS = 50


class EventLog:
    """Appends curves to a run's folder and its sub-runs. The step is the epoch, from 0.

    The first write to a folder starts it afresh from the full curves, so that a resumed run shows
    every epoch exactly once.
    """

    def __init__(self, folder: Path, has_sub_runs: bool) -> None:
        self._folder, self._has_sub_runs = folder, has_sub_runs
        self._files: dict[Path, Path] = {}
        self._epochs_written: dict[Path, int] = {}

    def write_fold(self, fold: int, curves: Mapping[str, np.ndarray]) -> None:
        if not self._has_sub_runs:
            self.write_run(curves)
        elif fold < MAX_SUB_RUNS:
            self._write_curves(self._folder / f"fold_{fold}", curves)

    def write_run(self, curves: Mapping[str, np.ndarray]) -> None:
        self._write_curves(self._folder, curves)

    def write_result(self, settings: Mapping[str, Any], scores: Mapping[str, float]) -> None:
        """Fill the hyper-parameter tab, and have the training and validation loss drawn on one chart."""
        shown = {
            name: v if isinstance(v, bool | int | float | str) else str(v) for name, v in settings.items()
        }
        finals = {f"final/{name}": value for name, value in scores.items()}
        chart = {"Training and validation": {"loss by epoch": ["Multiline", ["^(train|val)[/_]loss$"]]}}
        summaries = [*summary.hparams(shown, finals), summary.custom_scalars(chart), _scalars(finals)]
        self._append(self._folder, (Event(wall_time=time.time(), summary=entry) for entry in summaries))

    def _write_curves(self, folder: Path, curves: Mapping[str, np.ndarray]) -> None:
        start, now = self._epochs_written.get(folder, 0), time.time()
        rows = list(zip(*(curve[start:].tolist() for curve in curves.values()), strict=True))
        self._epochs_written[folder] = start + len(rows)
        scalars = (_scalars(dict(zip(curves, row, strict=True))) for row in rows)
        self._append(folder, (Event(wall_time=now, step=start + n, summary=s) for n, s in enumerate(scalars)))

    def _append(self, folder: Path, events: Iterable[Event]) -> None:
        with writing(folder):
            if folder not in self._files:
                folder.mkdir(exist_ok=True)
                for stale in folder.glob(_FILES):
                    stale.unlink()
                self._files[folder] = folder / f"events.out.tfevents.{int(time.time())}{_SUFFIX}"
                events = [Event(wall_time=time.time(), file_version="brain.Event:2"), *events]
            with self._files[folder].open("ab") as file:
                records = RecordWriter(file)
                for event in events:
                    records.write(event.SerializeToString())


class SubRun(NamedTuple):
    """One variant of a study."""

    name: str
    settings: Mapping[str, Any]
    curves: Mapping[str, np.ndarray]
    scores: Mapping[str, float]


def write_variants(folder: Path, variants: Sequence[SubRun]) -> None:
    """A sub-run for each. Those of an earlier sitting go, since a longer study may try other values."""
    with writing(folder):
        for stale in list(folder.glob(f"variant_*/{_FILES}")):
            stale.unlink()
            with contextlib.suppress(OSError):  # the user keeps something in it
                stale.parent.rmdir()
    for place, variant in enumerate(variants[:MAX_SUB_RUNS]):
        name = re.sub(r"[^\w.=-]+", "_", variant.name)[:_LONGEST_NAME].strip("._")
        log = EventLog(folder / f"variant_{place}_{name}", has_sub_runs=False)
        log.write_run(variant.curves)
        log.write_result(variant.settings, variant.scores)


def _scalars(values: Mapping[str, float]) -> Summary:
    return Summary(
        value=[Summary.Value(tag=t, simple_value=v) for t, v in values.items() if not math.isnan(v)]
    )
