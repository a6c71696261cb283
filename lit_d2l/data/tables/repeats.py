"""Finding a column that names something, such as a customer, of which there are several rows."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.inference import name_words
from lit_d2l.data.tables.names import level_key, name_key

_BEARER = re.compile(
    r"(customer|cust|client|user|patient|subject|participant|respondent|person|account|member|employee|student"
    r"|household|player|speaker|author|driver|device|machine|session|order)(id|no\.?|nr|number|code|key|name|#)?"
)
#: With fewer values, new ones are no part of ordinary use, and folds of them would say little.
_FEWEST_VALUES = 10
#: Under another name it takes many values with few rows each, which explain this share of the target.
_MANY_VALUES, _FEW_ROWS, _TELLING = 50, 30, 0.1
_LEAST_REPEATED = 0.05


@dataclass(frozen=True)
class RepeatedId:
    """`is_named` says that its name makes it an id, and `explained` how much of the target it tells."""

    name: str
    codes: np.ndarray
    is_named: bool
    explained: float


def names_a_bearer(name: str) -> bool:
    words = name_words(name)
    return bool({"id", "uuid", "guid"} & {*words[:1], *words[-1:]} or _BEARER.fullmatch(name_key(name)))


def group_codes(cells: Cells) -> np.ndarray:
    texts, index = cells.distinct
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(level_key(text), len(codes)) for text in texts], np.int64)[index]


def repeated_id(cells: Cells, target: np.ndarray, is_named: bool) -> RepeatedId | None:
    rows, count = len(target), pc.count_distinct(cells.array).as_py()
    fewest = _FEWEST_VALUES if is_named else max(_MANY_VALUES, rows / _FEW_ROWS)
    if not fewest <= count <= (1 - _LEAST_REPEATED) * rows:
        return None
    texts, index = cells.distinct
    is_blank = np.array(list(map(cells.is_missing, texts)))[index]
    codes = pd.factorize(np.where(is_blank, -1 - np.arange(rows), group_codes(cells)))[0]
    if codes.max() + 1 > (1 - _LEAST_REPEATED) * rows:
        return None
    told = _explained(codes, target)
    return RepeatedId(cells.name, codes, is_named, told) if is_named or told > _TELLING else None


def _explained(codes: np.ndarray, target: np.ndarray) -> float:
    """The adjusted R² of each code's mean, for the target's ranks or its commonest class."""
    values = pd.Series(target).rank() if target.dtype.kind == "f" else target == np.bincount(target).argmax()
    values, sizes = np.asarray(values, np.float64), np.bincount(codes)
    within = np.square(values - (np.bincount(codes, values) / sizes)[codes]).sum() / (len(codes) - len(sizes))
    return max(1 - within / values.var(), 0.0) if values.var() else 0.0
