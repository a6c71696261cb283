"""For editors and mypy: the settings that each data module hands on to its base, which describes them.

A setting that a data module names itself may not be in its `**settings` too, hence the small steps.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

import pandas as pd

from lit_d2l.data.base import BatchSize


class SplitSettings(TypedDict, total=False):
    test_fraction: float
    folds: int | None
    fold: int
    seed: int | None


class SyntheticSettings(SplitSettings, total=False):
    batch_size: BatchSize


class _Validated(SplitSettings, total=False):
    val_fraction: float | None


class XORSettings(_Validated, total=False):
    test_rows: int


class LinearSettings(XORSettings, total=False):
    val_rows: int


class PolynomialSettings(LinearSettings, total=False):
    noise: float
    train_rows: int


class TableSettings(_Validated, SyntheticSettings): ...


class HouseSettings(_Validated, total=False):
    path: str | pd.DataFrame | None
    test_path: str | pd.DataFrame | None
    task: Literal["auto", "regression", "binary", "multiclass"]
    positive: str | None
    cutoff: float | None
    costs: dict[str, float] | None
    weight: str | None
    drop: Sequence[str]
    numbers: Sequence[str]
    categories: Sequence[str]
    dates: Sequence[str]
    texts: Sequence[str] | None
    id: str | None
    group: str | None
    time: str | None
    missing: Sequence[float | str] | None
    separator: str | None
    decimal: str | None
    day_first: bool | None
    encoding: str | None
    sheet: str | None
    header: bool | None
    junk: Literal["missing"] | None
    outliers: Literal["keep"] | None
    max_levels: int
    ramps: int
