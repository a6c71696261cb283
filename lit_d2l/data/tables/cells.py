"""One column's cells before they are understood. Every source is reduced to text, numbers or durations."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.junk import Junk
from lit_d2l.data.tables.names import counted, loose_key, shown
from lit_d2l.errors import UsageError

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING_LEVELS = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS})
# "None" and "-" can be levels, as in "no garage", but they cannot be numbers or dates.
MISSING_VALUES = MISSING_LEVELS | {"none", "nat", "n.a", "missing", "unknown", "-", "--", "–", "—", "."}
SAMPLE_ROWS = 1000
_STRAY_FLAGS = "set --data.junk missing, or list the column in --data.categories or --data.drop"


@dataclass(frozen=True)
class Cells:
    name: str
    array: pa.Array
    rows: np.ndarray  # the data row of each cell, for messages
    codes: frozenset[str] = frozenset()  # the keys of the user's own codes for a missing value
    decimal: str | None = None  # the mark that the file as a whole suggests
    training: bool = True  # whether flags can still change how the column is read
    junk: Junk | None = None  # where cells of the wrong kind are counted, if they are no error
    discarded: set[str] = field(default_factory=set)  # the texts of those cells

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.array.type)

    @cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The distinct texts, and each cell's index among them. Slow work is done once for each."""
        text = as_text(self.array)
        encoded = (text.fill_null("") if text.null_count else text).dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    @cached_property
    def sample(self) -> list[str]:
        """Distinct texts that are not missing, from all over the column."""
        return list(self._sampled)

    @cached_property
    def _sampled(self) -> Counter[str]:
        filled = self.array.drop_null()
        if len(filled) > SAMPLE_ROWS:
            filled = filled.take(np.linspace(0, len(filled) - 1, SAMPLE_ROWS, dtype=np.int64))
        counts = Counter(as_text(filled).drop_null().to_pylist())
        present = Counter({text: count for text, count in counts.items() if not self.is_missing(text)})
        if present or len(self.array) <= SAMPLE_ROWS:
            return present
        return Counter([text for text in self.distinct[0] if not self.is_missing(text)][:SAMPLE_ROWS])

    def share(self, texts: Iterable[str]) -> float:
        """How much of the sample these texts are. Where junk is expected, it may be varied if it is rare."""
        counts = [self._sampled[text] for text in texts]
        of_cells = sum(counts) / max(self._sampled.total(), 1) if self.junk and len(counts) > 1 else 0
        return max(len(counts) / max(len(self.sample), 1), of_cells)

    def is_missing(self, text: str) -> bool:
        key = loose_key(text)
        return key in MISSING_VALUES or key in self.codes or text.strip() in self.discarded

    def discard(self, wrong: np.ndarray, problem: str, edit: str = "correct the cell") -> None:
        """Take the distinct texts under a mask as missing, if junk is allowed."""
        texts, index = self.distinct
        if not wrong.any():
            return
        if self.junk is None:
            edit += "" if self.training else ", or train with --data.junk missing"
            raise self.error(wrong[index], problem, _STRAY_FLAGS, edit)
        self.junk.add(self.name, int(wrong[index].sum()), texts[wrong.argmax()])
        self.discarded.update(texts[position].strip() for position in np.flatnonzero(wrong))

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
    array = in_seconds(array)
    kind = array.type
    if pa.types.is_string(kind):
        return array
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


def in_seconds(array: pa.Array) -> pa.Array:
    """Durations as numbers. Any other array stays as it is."""
    return pa.array(array.to_pandas().dt.total_seconds()) if pa.types.is_duration(array.type) else array


def simplified(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The array as it is if it holds numbers or durations, and as text otherwise."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kept = (pa.types.is_integer, pa.types.is_floating, pa.types.is_duration)
    return array if any(is_kind(array.type) for is_kind in kept) else as_text(array)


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
