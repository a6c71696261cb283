"""Keeps rows that a model has trained on out of its test score."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from lit_d2l.data.rows import Rows

_BLOCK = 16_384
#: Where more of the training rows than this repeat, equal rows are a fact of the data and no leak.
_MOSTLY_DISTINCT = 0.25


def row_hashes(rows: Rows) -> np.ndarray:
    """A 64-bit hash of each row's features and target."""
    return _hashes(rows.x.flatten(1).numpy(), rows.targets.reshape(len(rows), -1).numpy())


def batch_hashes(batch: Any) -> np.ndarray:
    """The same for the tensors of any batch; none if they do not have one row each."""
    tensors = [leaf for leaf in pytree.tree_leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim]
    if len(set(map(len, tensors))) != 1:
        return np.empty(0, dtype=np.int64)
    cells = torch.cat([tensor.reshape(len(tensor), -1).cpu().double() for tensor in tensors], dim=1).numpy()
    return _hashes(cells, cells[:, :0])


def _hashes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    odd = np.random.Generator(np.random.SFC64(0)).bit_generator.random_raw(
        x.shape[1] + y.shape[1]
    ) | np.uint64(1)
    hashes = []
    for start in range(0, len(x), _BLOCK):
        cells = np.hstack([x[start : start + _BLOCK], y[start : start + _BLOCK]], dtype=np.float64)
        bits = np.where(np.isnan(cells), np.inf, cells + 0.0).view(np.uint64)  # one NaN, one zero
        hashes.append((bits ^ (bits >> np.uint64(32))) @ odd)
    return np.concatenate(hashes).view(np.int64)


def leaked(hashes: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Which test rows are training rows. A few may equal one by chance, as often as training rows do."""
    matches = np.isin(hashes, trained)
    _, counts = np.unique(trained, return_counts=True)
    repeated = counts[counts > 1].sum() / len(trained)
    if repeated > _MOSTLY_DISTINCT:
        return matches & np.array_equal(np.sort(hashes), np.sort(trained))
    expected = repeated * len(hashes)
    return matches & (matches.sum() > 2 * expected + 3 * np.sqrt(expected) or matches.all())
