"""Finding the table in a grid of text: below any title, above any total, without its empty rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import MISSING_VALUES
from lit_d2l.data.tables.names import fold, name_key
from lit_d2l.data.tables.numbers import parse_either

Record = Sequence[str]
HEAD_RECORDS = 60  # the header is looked for among these
NO_TABLE = "holds no table: it needs rows of data"
_EMPTY_ROWS = "skipped rows whose every cell is empty"
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "合计", "合計"}


def filled(record: Record) -> int:
    return len(record) - list(map(str.strip, record)).count("")


def find_header(head: Sequence[Record], wanted: Collection[str]) -> tuple[int, int]:
    """The header's index, and how many of the wanted names it holds."""
    sizes = [filled(record) for record in head]
    usual = int(np.quantile([size for size in sizes if size], 0.75, method="higher"))
    keys = set(map(name_key, wanted))
    best = (-1, False, 0)
    table_began = False
    for index, (record, size) in enumerate(zip(head, sizes, strict=True)):
        # A row of data may hold a wanted name too, as when the user gave a class for the target.
        if size and not (table_began and _looks_like_data(record, head)):
            best = max(best, (len(keys.intersection(map(name_key, record))), 2 * size > usual, -index))
        table_began |= size >= max(usual - 1, 2)
    return -best[2], best[0]


def is_units(below_header: Sequence[Record]) -> bool:
    """Whether the first record has words only above numbers, and no number itself."""
    body = below_header[:6]
    if len(body) < 2 or len(body[0]) < 2 or any(map(_is_number, body[0])):
        return False
    below = [record for record in body[1:] if len(record) == len(body[0])]
    units = {column: fold(cell) for column, cell in enumerate(body[0]) if cell.strip()}
    words = [column for column, unit in units.items() if unit.strip("-")]
    if not units or not MISSING_VALUES.isdisjoint(units[column] for column in words):
        return False
    return all(any(_is_number(record[column]) for record in below) for column in words)


def data_rows(batches: Iterable[pa.RecordBatch], notes: list[str]) -> Iterator[pa.RecordBatch]:
    for whole in batches:
        batch = _without_empty_rows(whole)
        if batch.num_rows < whole.num_rows and _EMPTY_ROWS not in notes:
            notes.append(_EMPTY_ROWS)
        if _ends_in_total(batch):
            notes.append("skipped a row of totals")
            batch = batch.slice(0, batch.num_rows - 1)
        yield batch


def is_blank(text: pa.Array) -> np.ndarray:
    return pc.utf8_is_space(text).fill_null(True).to_numpy(zero_copy_only=False)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if batch.num_columns == 1:  # there, an empty cell is a missing value
        return batch
    empty = np.ones(batch.num_rows, bool)
    for index in range(batch.num_columns):
        empty &= is_blank(batch.column(index))
        if not empty.any():
            return batch
    return batch.filter(~empty)


def _ends_in_total(batch: pa.RecordBatch) -> bool:
    """Whether the last row says so, and has a number as large as the sum of those above it."""
    if batch.num_rows < 3:
        return False
    last = [column[-1].as_py() or "" for column in batch.columns]
    if _TOTALS.isdisjoint(cell.strip(" :").lower() for cell in last):
        return False
    for column, cell in zip(batch.columns, last, strict=True):
        if _is_number(cell):
            parsed = map(parse_either, column.fill_null("").to_pylist())
            *above, total = (number[0] if number else 0 for number in parsed)
            if total >= 0.99 * sum(above) > max(above):
                return True
    return False


def _looks_like_data(record: Record, head: Sequence[Record]) -> bool:
    """Whether the record has a number, or a cell that recurs in its column."""
    pairs = (pair for other in head if other is not record for pair in zip(record, other, strict=False))
    return any(map(_is_number, record)) or any(cell.strip() and cell == other for cell, other in pairs)


def _is_number(text: str) -> bool:
    return parse_either(text) is not None
