"""Finding the table in a grid of text: below any title, above any total, without its empty rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import MISSING_VALUES, as_text
from lit_d2l.data.tables.names import fold, name_key, shown
from lit_d2l.data.tables.numbers import parse_number

Record = Sequence[str]
HEAD_RECORDS = 60  # the header is looked for among these
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "合计", "合計"}


def filled(record: Record) -> int:
    return len(record) - list(map(str.strip, record)).count("")


def find_header(head: Sequence[Record], wanted: Collection[str]) -> tuple[int, int]:
    """The header's index, and how many of the wanted names it holds."""
    sizes = [filled(record) for record in head]
    usual = sorted(size for size in sizes if size)[-max(1, np.count_nonzero(sizes) // 4)]
    keys = set(map(name_key, wanted))
    candidates = []
    for index, record in enumerate(head):
        if 2 * sizes[index] >= min(usual, 2 * len(keys)) and (keys or sizes[index]):
            found = len(keys.intersection(map(name_key, record)))
            candidates.append((found, 2 * sizes[index] > usual, -index))
        if sizes[index] >= usual and sum(map(_is_number, record)) > 0:
            break  # the data has begun
    found, _, index = max(candidates or [(0, False, -sizes.index(max(sizes)))])
    return -index, found


def first_data_record(head: Sequence[Record], header: int, notes: list[str]) -> int:
    """The index of the record after the header, or after the row of units below it."""
    if any(map(filled, head[:header])):
        notes.append(f"skipped the text above the header, which is row {header + 1}")
    body = head[header + 1 : header + 7]
    if len(body) < 2 or any(map(_is_number, body[0])):
        return header + 1
    below = [record for record in body[1:] if len(record) == len(body[0])]
    words = [column for column, cell in enumerate(body[0]) if fold(cell) not in MISSING_VALUES]
    if not words or not all(any(_is_number(record[column]) for record in below) for column in words):
        return header + 1
    notes.append(f"skipped a row of units below the header, with {shown(body[0][words[0]])} in it")
    return header + 2


def data_rows(batches: Iterable[pa.RecordBatch], notes: list[str]) -> Iterator[pa.RecordBatch]:
    for batch in map(_without_empty_rows, batches):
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
    if not any(fold(cell).rstrip(":") in _TOTALS for cell in last):
        return False
    for column, cell in zip(batch.columns, last, strict=True):
        if _is_number(cell):
            *above, total = (_value(text) or 0 for text in as_text(column).fill_null("").to_pylist())
            if total >= 0.99 * sum(above) > max(above):
                return True
    return False


def _value(text: str) -> float | None:
    number = parse_number(text, ".") or parse_number(text, ",")
    return number[0] if number else None


def _is_number(text: str) -> bool:
    return _value(text) is not None
