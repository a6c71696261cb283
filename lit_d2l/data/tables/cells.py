"""One column's cells before they are understood. Every source is reduced to text or to numbers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.names import counted, level_key, shown
from lit_d2l.errors import UsageError

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING_LEVELS = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS})
# "None" and "-" can be levels, as in "no garage", but they cannot be numbers or dates.
MISSING_VALUES = MISSING_LEVELS | {"none", "nat", "n.a", "missing", "unknown", "-", "--", "–", "—", "."}
SAMPLE_ROWS = 1000
STRAY_FLAGS = "list it in --data.missing, or list the column in --data.categories or --data.drop"


@dataclass(frozen=True)
class Cells:
    name: str
    array: pa.Array
    rows: np.ndarray  # the data row of each cell, for messages
    codes: frozenset[str] = frozenset()  # the keys of the user's own codes for a missing value
    decimal: str | None = None  # the mark that the file as a whole suggests
    training: bool = True  # whether flags can still change how the column is read

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.array.type)

    @cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The distinct texts, and each cell's index among them. Slow work is done once for each."""
        encoded = as_text(self.array).fill_null("").dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    @cached_property
    def sample(self) -> list[str]:
        """Distinct texts that are not missing, from all over the column."""
        filled = self.array.drop_null()
        if len(filled) > SAMPLE_ROWS:
            filled = filled.take(np.linspace(0, len(filled) - 1, SAMPLE_ROWS, dtype=np.int64))
        texts = [
            text for text in as_text(filled.unique()).drop_null().to_pylist() if not self.is_missing(text)
        ]
        if texts or len(self.array) <= SAMPLE_ROWS:
            return texts
        return [text for text in self.distinct[0] if not self.is_missing(text)][:SAMPLE_ROWS]

    def is_missing(self, text: str) -> bool:
        key = level_key(text)
        return key in MISSING_VALUES or key in self.codes

    def keep(self, mask: np.ndarray) -> "Cells":
        return self if mask.all() else replace(self, array=self.array.filter(mask), rows=self.rows[mask])

    def texts(self) -> np.ndarray:
        return as_text(self.array).fill_null("").to_numpy(zero_copy_only=False)

    def error(
        self, wrong: np.ndarray, problem: str, flags: str, edit: str = "correct the cell"
    ) -> UsageError:
        """An error about the cells under a mask. `flags` is a fix that only training can take."""
        first, more = int(wrong.argmax()), int(wrong.sum()) - 1
        value = as_text(self.array[first : first + 1])[0].as_py() or ""
        where = f"data row {self.rows[first] + 1:,}" + (f" (and {counted(more, 'other')})" if more else "")
        fix = f"{edit}, or {flags}" if self.training and flags else edit
        return UsageError(f"column {shown(self.name)}, {where}: {shown(value)} {problem}; {fix}")


def as_text(array: pa.Array) -> pa.Array:
    """Text for an array of any type, as a CSV file would hold it."""
    kind = array.type
    if pa.types.is_floating(kind):
        array = array if kind != pa.float16() else array.cast(pa.float32())
        values = array.to_numpy(zero_copy_only=False)
        whole = (np.abs(values) < 1e18) & (values == np.floor(values))  # ids that gaps turned into floats
        digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, digits, pa.array(values, from_pandas=True).cast(pa.string()))
    if pa.types.is_boolean(kind):
        return pc.if_else(array, "True", "False")
    if pa.types.is_timestamp(kind):
        in_utc = array.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return pc.replace_substring_regex(in_utc, r"( 00:00:00)?\.0+$| 00:00:00$", "")
    if pa.types.is_nested(kind):
        return pa.array([None if cell is None else str(cell) for cell in array.to_pylist()], pa.string())
    return array.cast(pa.string())


def simplified(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The array as numbers if it holds numbers, and as text otherwise."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_duration(array.type):
        return pa.array(array.to_pandas().dt.total_seconds())
    return array if pa.types.is_integer(array.type) or pa.types.is_floating(array.type) else as_text(array)


def from_series(series: pd.Series) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):
            return simplified(array)
    except (pa.ArrowException, OverflowError, TypeError):
        pass  # mixed objects, periods and the like are read as they print
    return simplified(
        pa.array(series.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    )
