"""A few rows given as dicts, read without the DataFrame that would cost far more than their prediction."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lit_d2l.data.tables.cells import Cells, from_series
from lit_d2l.data.tables.contents import Table
from lit_d2l.data.tables.dates import date_part
from lit_d2l.data.tables.durations import COUNTED_IN
from lit_d2l.data.tables.junk import Junk
from lit_d2l.data.tables.levels import level_coder
from lit_d2l.data.tables.names import loose_key, name_key
from lit_d2l.data.tables.numbers import without_codes
from lit_d2l.data.tables.reader import Request
from lit_d2l.data.tables.schema import Schema
from lit_d2l.data.tables.streaming import features_of

_MOST_ROWS = 256
_WHOLE, _ABSENT = {int, np.int64}, {type(None)}
_NUMBERS = _WHOLE | _ABSENT | {float, np.float64, np.float32}
#: A bare number in such a column may be a mistake.
_CHECKED_UNITS = {"%", *COUNTED_IN}


def read_dicts(rows: Any, schema: Schema) -> Table | None:
    """What `read_table_like` makes of their DataFrame. None where it must find the columns or cut chunks."""
    if not (isinstance(rows, list) and 0 < len(rows) <= _MOST_ROWS and all(type(r) is dict for r in rows)):
        return None
    names = set().union(*rows)
    if not _are_spelt_as_in_training(names, schema):
        return None
    codes, places, junk = frozenset(map(loose_key, schema.missing)), np.arange(len(rows)), Junk()

    def cells_of(name: str, values: list[Any]) -> Cells:
        decimal, array = Request.like(schema, ()).decimal_in_text_cells, _array(values)
        return Cells(name, array, places, codes, decimal, training=False, junk=junk if schema.junk else None)

    features: list[Any] = []
    plain_numbers = []
    for column in schema.columns:
        values = [row.get(column.name, np.nan) for row in rows]
        if column.kind == "number" and column.unit not in _CHECKED_UNITS and _are_numbers(values):
            plain_numbers.append(len(features))
            features.append(values)
        elif column.kind == "category" and (texts := _texts(values)) is not None:
            features.append(list(map(level_coder(column.levels, column.pooled, codes), texts)))
        elif column.kind == "date" and not codes and all(map(_is_moment, values)):
            dates = np.array(values, "datetime64[us]")
            features += [date_part(dates, part) for part in column.parts]
        else:
            features += features_of(cells_of(column.name, values), column)
    x, ids = np.array(features, np.float64), None
    x[plain_numbers] = without_codes(x[plain_numbers], codes)
    if schema.id is not None and schema.id in names:
        values = [row.get(schema.id, np.nan) for row in rows]
        ids = np.array(_texts(values) or cells_of(schema.id, values).texts(), object)
    return Table(schema, np.ascontiguousarray(x.T), None, places, ids, notes=junk.notes())


def _are_spelt_as_in_training(names: set[Any], schema: Schema) -> bool:
    """Whether all needed columns are there, and no other name could be taken for one."""
    needed = {column.name for column in schema.columns}
    return needed <= names and all(
        isinstance(name, str)
        and name == name.strip() != ""
        and (schema.id is None or name_key(name) != name_key(schema.id))
        for name in names - needed - {schema.id}
    )


def _array(values: list[Any]) -> pa.Array:
    if all(type(value) is str for value in values):
        return pa.array(values, pa.string())
    return from_series(pd.Series(values))


def _is_moment(value: Any) -> bool:
    return type(value) in (date, datetime, pd.Timestamp) and getattr(value, "tzinfo", None) is None


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in _NUMBERS and (type(value) is not int or abs(value) < 2**63) for value in values)


def _texts(values: Sequence[Any]) -> list[str] | None:
    """None where pandas would change a cell, as it makes 1 into 1.0 beside a gap."""
    kinds = set(map(type, values))
    if kinds == {str} or kinds == {bool} or kinds <= _WHOLE:
        return list(map(str, values))
    if all(type(v) is str or v is None or (type(v) is float and v != v) for v in values):
        return [value if type(value) is str else "" for value in values]
    return None
