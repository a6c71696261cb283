"""Writing CSV files that are safe to open in a spreadsheet."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import as_text, from_series
from lit_d2l.files import replacing

_FORMULA = r"^[\s\p{Z}]*[=+\-@＝＋－＠]|^[\t\r]"
_HARMLESS = r"^ *([+-]?[$€£]?[\d.,]+([eE][+-]?\d+)?%?|[+-]+|-inf) *$"  # numbers, and labels such as + and -
_NEEDS_QUOTES = '[",;\t\r\n]'  # ; and tab too, since a spreadsheet may split there
_BLOCK_ROWS = 65_536


def write_csv(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write the frames one below the other, under the first one's column names."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        for index, frame in enumerate(frames):
            if index == 0:
                file.write(_lines([pa.array([str(name)]) for name in frame.columns]))
            for start in range(0, len(frame), _BLOCK_ROWS):
                block = frame.iloc[start : start + _BLOCK_ROWS]
                file.write(_lines([from_series(series) for _, series in block.items()]))


def _lines(columns: Sequence[pa.Array]) -> pa.Buffer:
    # Arrow's own writer would quote every text, and pandas' is several times slower.
    lines = pc.binary_join_element_wise(*map(_escaped, columns), ",", null_handling="replace")
    lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # readers skip an empty line
    ended = pc.binary_join_element_wise(lines, "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(ended)], ended), "")[0].as_buffer()


def _escaped(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return as_text(column)
    formula = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _HARMLESS)
    )
    column = pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, _NEEDS_QUOTES), quoted, column)
