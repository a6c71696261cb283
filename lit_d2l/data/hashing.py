"""A 64-bit hash of each row of numbers."""

from collections.abc import Sequence

import numpy as np

_BLOCK = 16_384


def hash_columns(
    x: np.ndarray, y: np.ndarray | None = None, columns: Sequence[int] | None = None, salt: int = 0
) -> np.ndarray:
    """Of some `columns` of `x`, beside all of `y`. Checkpoints hold these hashes, so they must not change."""
    y, chosen = x[:, :0] if y is None else y, slice(None) if columns is None else list(columns)
    width = x[:0, chosen].shape[1] + y.shape[1]
    odd = np.random.SFC64(salt).random_raw(width) | np.uint64(1)
    hashes = []
    for start in range(0, len(x), _BLOCK):
        cells = np.hstack([x[start : start + _BLOCK, chosen], y[start : start + _BLOCK]], dtype=np.float64)
        bits = np.where(np.isnan(cells), np.inf, cells + 0.0).view(np.uint64)  # one NaN, one zero
        hashes.append((bits ^ (bits >> np.uint64(32))) @ odd)
    return np.concatenate(hashes).view(np.int64)
