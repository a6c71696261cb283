"""A DataFrame of predictions. For one row, pandas' constructor would take a fifth of the whole prediction."""

from functools import lru_cache

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

_TEXT = pd.StringDtype(na_value=np.nan)


def frame_of(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """As `pd.DataFrame(columns)`, for arrays of floats of one type and arrays of Python's strings."""
    arrays = list(columns.values())
    numbers = [n for n, array in enumerate(arrays) if array.dtype.kind == "f"]
    blocks = [
        (pd.array(each, _TEXT), np.array([n])) for n, each in enumerate(arrays) if each.dtype.kind != "f"
    ]
    blocks.append((np.array([arrays[n] for n in numbers]), np.array(numbers)))
    return create_dataframe_from_blocks(
        blocks, pd.RangeIndex(len(arrays[0])), _names(*columns).copy(deep=True)
    )


@lru_cache(16)
def _names(*names: str) -> pd.Index:
    return pd.Index(names)
