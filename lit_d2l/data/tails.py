"""Which values lie further out than their column's own tail can explain."""

import numpy as np

_TAIL_ROWS, _FEWEST_TAIL_ROWS = 30, 10
#: The largest value of an honest tail passes its reach about once in e to this power, or 1,100, columns.
_RARITY = 7.0
#: However light the tail, a target must be this many times as far out as the next to be taken for a mistake.
_LEAST_STEP = 4.0
#: Mistakes are few. More such values, or more rows, are a kind of their own.
_MOST_WILD_VALUES, _MOST_WILD_SHARE = 5, 0.02


def reach(distances: np.ndarray, least_step: float) -> float:
    """How far from the median one more value might lie. `distances` are those so far, the largest first.

    In a power-law tail, the logarithm of the step to the next record is exponential, with the mean that
    Hill's estimator gives.
    """
    tail = distances[:_TAIL_ROWS]
    tail = tail[tail > 0]
    if len(tail) < _FEWEST_TAIL_ROWS:
        return np.inf
    heaviness = np.log(tail[:-1] / tail[-1]).mean()
    return float(tail[0] * max(least_step, np.exp(min(_RARITY * heaviness, 700))))


def wild_targets(y: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    """Marks the few of the `(rows,)` targets that a wide gap parts from all others, if there are any."""
    distances = np.abs(y - np.median(y))
    ordered = -np.sort(-distances)
    steps = np.flatnonzero(np.diff(ordered[: max(int(_MOST_WILD_SHARE * len(y)), 1) + 1])) + 1
    for count in steps[:_MOST_WILD_VALUES][::-1]:
        if ordered[count - 1] > reach(ordered[count:], _LEAST_STEP):
            wild = distances > ordered[count]
            return None if _stand_apart(x, wild) else wild
    return None


def _stand_apart(x: np.ndarray, marked: np.ndarray) -> bool:
    """Whether several rows are alike in some column, and unlike nearly all others. Then it explains them."""
    own = x[marked]
    among = ((x >= own.min(0)) & (x <= own.max(0))).sum(0)
    return len(own) > 2 and bool(((among >= len(own)) & (among <= 3 * len(own))).any())
