"""Row weights for any module: it meets each row as often as the row's weight says."""

import numpy as np


def drawn(rows: np.ndarray, weights: np.ndarray | None, offset: float = 0.5) -> np.ndarray:
    """As many rows again, in their order. Each comes within one of its due count, and over `offset`s exactly.

    Args:
        rows: Places in `weights`.
        weights: None leaves the rows as they are.
        offset: From 0 to 1.
    """
    if weights is None or not len(rows):
        return rows
    ends = weights[rows].cumsum()
    return rows[np.searchsorted(ends[:-1], (np.arange(len(rows)) + offset) * (ends[-1] / len(rows)), "right")]
