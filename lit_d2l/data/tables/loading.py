"""Holding a whole table in memory, column by column, in as little of it as possible."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from lit_d2l.data.tables.cells import as_text
from lit_d2l.data.tables.codes import may_be_codes
from lit_d2l.data.tables.limits import check_cells
from lit_d2l.data.tables.names import listed
from lit_d2l.data.tables.numbers import plain_numbers
from lit_d2l.data.tables.reader import Reader
from lit_d2l.errors import require


class _GrowingColumn:
    """Gathers a column's chunks. For as long as they are plain numbers, their larger text is not kept."""

    def __init__(self, expected_rows: int, convert: bool) -> None:
        self.numbers = np.empty(expected_rows + expected_rows // 8 if convert else 0)  # untouched, it is free
        self.count = 0
        self.convert = convert
        self.rest: list[pa.Array] = []

    def append(self, chunk: pa.Array) -> None:
        convertible = self.convert and not self.rest and pa.types.is_string(chunk.type)
        plain = plain_numbers(chunk) if convertible else None
        if plain is None or may_be_codes(chunk, numbers := plain.to_numpy(zero_copy_only=False)):
            self.rest.append(chunk)
            return
        start, self.count = self.count, self.count + len(numbers)
        if self.count > len(self.numbers):
            self.numbers = np.concatenate([self.numbers[:start], np.empty(self.count)])
        self.numbers[start : self.count] = numbers

    def joined(self) -> pa.Array:
        """One array, which is text unless every chunk has the same type."""
        chunks = self.rest
        if self.count or not chunks:
            chunks = [pa.array(self.numbers[: self.count]), *chunks]
        if len({chunk.type for chunk in chunks}) > 1:
            chunks = list(map(as_text, chunks))
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def load_columns(
    reader: Reader, skipped: Collection[str], verbatim: Collection[str | None]
) -> dict[str, pa.Array]:
    """Every column but the skipped ones. Those that are wanted verbatim keep their text."""
    label, names = reader.header.label, reader.header.names
    check_cells(label, reader.expected_rows * len(names))
    repeated = [name for name, count in Counter(names).items() if count > 1 and name not in skipped]
    fix = "rename them, or use --data.drop"
    require(not repeated, f"{label} has several columns named {listed(repeated)}: {fix}")
    columns = {
        name: _GrowingColumn(reader.expected_rows, convert=reader.decimal == "." and name not in verbatim)
        for name in names
        if name not in skipped
    }
    cells = 0
    for batch in _read_ahead(reader.batches):
        cells += sum(map(len, batch))
        check_cells(label, cells)
        for name, chunk in zip(names, batch, strict=True):
            if name in columns:
                columns[name].append(chunk)
    return {name: columns.pop(name).joined() for name in list(columns)}


def _read_ahead(batches: Iterator[Sequence[pa.Array]]) -> Iterator[Sequence[pa.Array]]:
    """Split the next batch while this one is converted. Arrow releases the GIL for both."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, ())
        while batch := coming.result():
            coming = thread.submit(next, batches, ())
            yield batch
