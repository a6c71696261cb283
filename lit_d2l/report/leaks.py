"""The columns that give the target away. A strong cause, such as area for price, is none of them."""

import numpy as np
from scipy.stats import rankdata

from lit_d2l.data.table import TableDataModule
from lit_d2l.seeding import Purpose, numpy_generator

_FEWEST_ROWS, _MOST_ROWS = 50, 2000
# Shares of the variance that a leak may leave unexplained. Even a strong cause has noise of 5% of the
# target's spread, which leaves 0.0025. A column that also has the target's own values may have 10%.
_OF_A_FUNCTION, _OF_A_COPY = 0.001, 0.012
#: Three bands of the target leave a ninth of its ranks unexplained.
_OF_BANDS = 0.2
#: This allows for about one row in a hundred on the wrong side.
_OF_CLASSES = 0.04
#: A class of a few rows may be set apart by luck.
_FEWEST_CHANGES = 10


def likely_leaks(data: TableDataModule) -> list[str]:
    """It needs no model."""
    if len(data.rows) < _FEWEST_ROWS or len(set(data.schema.sources)) < 2:
        return []
    # Drawn in no order, so that rows which tie in a column are not neighbours in the file too.
    rows = numpy_generator(data.seed, Purpose.REPORT).permutation(len(data.rows))[:_MOST_ROWS].tolist()
    columns, labels = data.rows.x[rows].numpy().T.copy(), data.rows.labels
    if labels is None:
        leaks = _restate(columns, data.rows.targets[rows, 0].numpy())
    else:
        leaks = _separate(columns, labels[rows])
    # A smooth series is nearly a function of its date.
    dates = {column.name for column in data.schema.columns if column.kind == "date"} | {data.time_column}
    names = dict.fromkeys(data.schema.sources[n] for n in np.flatnonzero(leaks))
    return [name for name in names if name not in dates]


def _separate(columns: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which of the `(columns, rows)` sort the classes apart."""
    shares = np.bincount(labels) / len(labels)
    by_chance = len(labels) * (1 - np.square(shares).sum())
    orders = np.argsort(columns, kind="stable")
    changes = np.count_nonzero(np.diff(labels[orders]), axis=1)
    needless = changes - (np.count_nonzero(shares) - 1)
    return (needless < _OF_CLASSES * by_chance) & (by_chance > _FEWEST_CHANGES)


def _restate(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Which of them determine the target, repeat its values, or cut it into bands."""
    left = _unexplained(rankdata(target)[np.argsort(columns, kind="stable")])
    with np.errstate(over="ignore"):
        is_copy = np.square(columns - target).mean(1) < _OF_A_COPY * target.var()
    leaks = (left < _OF_A_FUNCTION) | is_copy
    for n in np.flatnonzero(~leaks & (left < _OF_BANDS)):
        leaks[n] = _is_bands(columns[n], target)
    return leaks


def _is_bands(column: np.ndarray, target: np.ndarray) -> bool:
    order = np.argsort(target, kind="stable")
    changes, gaps = np.diff(column[order]) != 0, np.diff(target[order])
    is_function = 0 < changes.sum() < len(np.unique(column)) < len(column) / 2
    # The levels of a cause may set the target apart too, but they leave gaps in it.
    return bool(is_function and np.median(gaps[changes]) < 5 * gaps.mean())


def _unexplained(ordered: np.ndarray) -> np.ndarray:
    """For each order of the target, the share of its variance that remains between neighbours."""
    return np.square(np.diff(ordered)).mean(1) / (2 * ordered[0].var() or np.nan)
