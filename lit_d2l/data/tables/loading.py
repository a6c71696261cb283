"""Holding a whole table in memory, column by column, in as little of it as possible."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from lit_d2l.data.tables.cells import as_text
from lit_d2l.data.tables.limits import check_cells
from lit_d2l.data.tables.names import listed
from lit_d2l.data.tables.numbers import plain_numbers
from lit_d2l.data.tables.reader import Reader
from lit_d2l.errors import require


def load_columns(
    reader: Reader, skipped: Collection[str], verbatim: Collection[str | None]
) -> dict[str, list[pa.Array]]:
    """Each column's chunks. Plain numbers are converted on arrival, since their text is larger."""
    label, names = reader.header.label, reader.header.names
    check_cells(label, reader.expected_rows * len(names))
    repeated = [name for name, count in Counter(names).items() if count > 1 and name not in skipped]
    require(
        not repeated, f"{label} has several columns named {listed(repeated)}: rename them, or use --data.drop"
    )
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names if name not in skipped}
    plain = {name for name in chunks if name not in verbatim and reader.decimal == "."}
    cells = 0
    for batch in _read_ahead(reader.batches):
        cells += sum(map(len, batch))
        check_cells(label, cells)
        for name, array in zip(names, batch, strict=True):
            if name in plain and pa.types.is_string(array.type):
                if (numbers := plain_numbers(array)) is None:
                    plain.remove(name)
                else:
                    array = numbers
            if name in chunks:
                chunks[name].append(array)
    return chunks


def joined(chunks: list[pa.Array]) -> pa.Array:
    """One array, which is text unless every chunk has the same type."""
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = list(map(as_text, chunks))
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def _read_ahead(batches: Iterator[Sequence[pa.Array]]) -> Iterator[Sequence[pa.Array]]:
    """Split the next batch while this one is converted. Arrow releases the GIL for both."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, ())
        while batch := coming.result():
            coming = thread.submit(next, batches, ())
            yield batch
