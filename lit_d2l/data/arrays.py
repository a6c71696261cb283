"""New rows that are no table: tensors, Datasets and loaders, and files of arrays."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lit_d2l.errors import UsageError, require

BATCH_SIZE = 256


def read_arrays(source: Any) -> Any:
    """A file's tensor, or a Dataset of its several tensors. Anything else is left as it is."""
    if not isinstance(source, str | Path):
        return source
    path = Path(source).expanduser()
    require(path.is_file(), f"there is no file {str(path)!r}")
    try:
        if path.suffix.lower() in (".pt", ".pth"):
            held = torch.load(path, map_location="cpu", weights_only=True)
        elif path.suffix.lower() in (".npy", ".npz"):
            held = np.load(path)
        else:
            frame = pd.read_csv(path)
            require(
                pd.to_numeric(frame.columns, errors="coerce").isna().all(),
                "its first row must name the columns",
            )
            held = frame.to_numpy(np.float64, copy=True)
        if isinstance(held, Tensor | np.ndarray):
            return torch.as_tensor(held)
        return TensorDataset(*map(torch.as_tensor, held.values() if hasattr(held, "values") else held))
    except Exception as error:  # three readers raise a dozen kinds
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(
            f"cannot read {path} ({cause}); give a .pt, .npy or .npz file, or a CSV of numbers"
        ) from error


def batches_of(source: Any) -> Iterable[Any]:
    if isinstance(source, DataLoader):
        return source
    require(
        hasattr(source, "__getitem__") and not isinstance(source, str | Path | dict | pd.DataFrame),
        f"this model takes a tensor, a Dataset or a DataLoader, not a {type(source).__name__}",
    )
    return DataLoader(source, BATCH_SIZE, generator=torch.Generator())  # which leaves the global one alone


def conformed(rows: Any, dtype: torch.dtype | None, shape: Sequence[int] | None) -> Tensor:
    """Rows in the type and shape that a model was trained on, where that takes no guess at their scale."""
    x = torch.as_tensor(np.array(rows) if isinstance(rows, np.ndarray) else rows)
    if shape is not None and x.shape[1:] != tuple(shape):
        is_flat = x.ndim < 3 and x.shape[1:].numel() == math.prod(shape)
        if x.ndim and (is_flat or [n for n in x.shape[1:] if n > 1] == [n for n in shape if n > 1]):
            x = x.reshape(len(x), *shape)
        # The first axis of a sequence or an image may vary, but not the features of a plain row.
        is_free = x.ndim == len(shape) + 1 and (len(shape) > 1 or not (dtype and dtype.is_floating_point))
        require(
            is_free or x.shape[1:] == tuple(shape),
            f"the model takes (rows, {', '.join(map(str, shape))}), not {tuple(x.shape)}",
        )
    if dtype is None or x.dtype == dtype:
        return x
    if dtype.is_floating_point:
        require(
            x.dtype != torch.uint8, "the model was trained on floats, not bytes; scale them as in training"
        )
        return x.to(dtype)
    is_whole = torch.equal(x.to(dtype).to(x.dtype), x)
    is_whole &= dtype != torch.uint8 or not x.numel() or x.max().item() > 1  # or they may run from 0 to 1
    wanted = "bytes from 0 to 255" if dtype == torch.uint8 else "whole numbers"
    require(is_whole, f"the model takes {wanted}, as it was trained on, and these {x.dtype} are not")
    return x.to(dtype)
