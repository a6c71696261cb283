"""Keeps rows that a model has trained on out of its test score."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from lit_d2l.data.hashing import hash_columns
from lit_d2l.data.rows import Rows

#: Where more of the training rows than this repeat, equal rows are a fact of the data and no leak.
_MOSTLY_DISTINCT = 0.25


def row_hashes(rows: Rows) -> np.ndarray:
    """A 64-bit hash of each row's features and target."""
    return hash_columns(rows.x.flatten(1).numpy(), rows.targets.reshape(len(rows), -1).numpy())


def trained_hashes(rows: Rows) -> np.ndarray:
    """Copies count once, or `leaked` would take them for a sign that equal rows come by chance."""
    hashes = row_hashes(rows)
    if rows.copies is None:
        return hashes
    return hashes[~pd.DataFrame({"hash": hashes, "original": rows.copies}).duplicated().to_numpy()]


def batch_hashes(batch: Any) -> np.ndarray:
    """The same for the tensors of any batch; none if they do not have one row each."""
    tensors = [leaf for leaf in pytree.tree_leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim]
    if len(set(map(len, tensors))) != 1:
        return np.empty(0, dtype=np.int64)
    cells = torch.cat([tensor.reshape(len(tensor), -1).cpu().double() for tensor in tensors], dim=1).numpy()
    return hash_columns(cells)


def leaked(hashes: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Which test rows are training rows. A few may equal one by chance, as often as training rows do."""
    matches = np.isin(hashes, trained)
    _, counts = np.unique(trained, return_counts=True)
    repeated = counts[counts > 1].sum() / len(trained)
    if repeated > _MOSTLY_DISTINCT:
        return matches & np.array_equal(np.sort(hashes), np.sort(trained))
    expected = repeated * len(hashes)
    return matches & (matches.sum() > 2 * expected + 3 * np.sqrt(expected) or matches.all())
