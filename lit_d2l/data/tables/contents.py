"""A table once it is read: arrays, with what is known about each row."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from lit_d2l.data.tables.repeats import RepeatedId
from lit_d2l.data.tables.schema import Schema


@dataclass(frozen=True)
class LeftOut:
    """A column that varies, and that inference dropped: a sample of its rows, with their texts."""

    name: str
    why: str
    texts: np.ndarray
    target: np.ndarray


@dataclass
class Table:
    """Rows as arrays.

    `features` is float64 `(rows, numbers + categories + words)`. A missing number is NaN. A category is the
    index of its level, `len(levels)` when missing, and -1 when training never saw it. A word is its hash.
    """

    schema: Schema
    features: np.ndarray
    target: np.ndarray | None  # float64, or int64 indices into schema.classes
    rows: np.ndarray  # each row's 0-based data row in the source
    ids: np.ndarray | None = None  # text, exactly as in the file
    groups: np.ndarray | None = None
    times: np.ndarray | None = None  # a key that sorts the rows from the earliest to the latest
    time_column: str | None = None
    notes: list[str] = field(default_factory=list)
    repeated_id: RepeatedId | None = None
    left_out: list[LeftOut] = field(default_factory=list)
    weights: np.ndarray | None = None


def stack_features(features: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Put `(rows,)` arrays side by side, in blocks small enough for the strided writes to stay cached."""
    stacked, block = np.empty((rows, len(features))), 4096

    def fill(start: int) -> None:
        stacked[start : start + block] = np.array([values[start : start + block] for values in features]).T

    if rows <= block:
        fill(0)
        return stacked
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(fill, range(0, rows, block)))
    return stacked
