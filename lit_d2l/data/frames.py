"""A DataFrame of predictions. For one row, pandas' constructor would take a fifth of the whole prediction."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


def frame_of(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """As `pd.DataFrame(columns)`, for arrays of floats of one type and arrays of Python's strings."""
    arrays = list(columns.values())
    numbers = [n for n, array in enumerate(arrays) if array.dtype.kind == "f"]
    blocks = [(_texts(array), np.array([n])) for n, array in enumerate(arrays) if array.dtype.kind != "f"]
    blocks.append((np.array([arrays[n] for n in numbers]), np.array(numbers)))
    names = pd.Index(_texts(list(columns)), copy=False)
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(arrays[0])), names)


def _texts(texts: Any) -> Any:
    return pd.arrays.ArrowStringArray(pa.array(texts, pa.large_string(), from_pandas=True), dtype=_TEXT)
