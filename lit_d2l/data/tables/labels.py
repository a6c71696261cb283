"""The classes as Python values, so that a prediction equals the target that it came from."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from lit_d2l.data.tables.contents import Table
from lit_d2l.data.tables.schema import Source

_TRUTH = {"true": True, "false": False}


def typed_labels(table: Table, source: Source) -> list[Any] | None:
    """None for text. A file that has no types gets those that pandas would give it."""
    assert table.target is not None
    name, classes = table.schema.target, table.schema.classes
    if isinstance(source, pd.DataFrame):
        typed = source.reset_index() if name in source.index.names and name not in source else source
    elif str(source).lower().endswith(".parquet"):
        typed = pd.read_parquet(source, columns=[name]).reset_index()
    else:
        return _parsed(classes)
    column = typed.iloc[:, [str(each).strip() for each in typed.columns].index(name)]
    labels = np.array(column.iloc[table.rows[np.unique(table.target, return_index=True)[1]]].tolist())
    return labels.tolist() if labels.dtype.kind in "biuf" else None


def _parsed(classes: list[str]) -> list[Any] | None:
    if all(label.lower() in _TRUTH for label in classes):
        return [_TRUTH[label.lower()] for label in classes]
    for kind in (int, float):
        with suppress(ValueError):
            labels = list(map(kind, classes))
            if list(map(str, labels)) == classes:  # 007 and 1.10 stay text
                return labels
    return None
