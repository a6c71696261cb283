"""Reading a later table, of any length, with the types that training learned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from lit_d2l.data.tables.by_place import check_target_is_absent, named_as_in_training
from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.contents import Table, stack_features
from lit_d2l.data.tables.dates import date_part, read_dates
from lit_d2l.data.tables.levels import read_levels
from lit_d2l.data.tables.names import Header, counted, listed, loose_key, shown
from lit_d2l.data.tables.numbers import parse_either, read_numbers
from lit_d2l.data.tables.reader import Request
from lit_d2l.data.tables.schema import Column, Schema, Source
from lit_d2l.data.tables.sources import BATCH_CELLS, opened
from lit_d2l.data.tables.targets import read_target
from lit_d2l.data.tables.weights import read_weights
from lit_d2l.data.tables.words import read_words
from lit_d2l.errors import UsageError, require


def read_table_like(source: Source, schema: Schema, labelled: bool = False) -> Iterator[Table]:
    """The table in chunks, none of them empty. With `labelled`, rows without a target are left out."""
    needed = [column.name for column in schema.columns] + [schema.target] * labelled
    codes = frozenset(map(loose_key, schema.missing))
    with opened(source, Request.like(schema, needed)) as reader:
        header = named_as_in_training(reader.header, schema)
        positions = _locate(header, needed, schema, labelled)
        junk = reader.junk if schema.junk else None
        start, held = 0, None  # a chunk is held back, so that the last can count the junk of them all
        for batch in _cut(reader.batches, sum(column.words for column in schema.columns)):
            rows = np.arange(start, start + len(batch[0]))
            start += len(rows)
            cells = {
                name: Cells(name, batch[position], rows, codes, reader.decimal, training=False, junk=junk)
                for name, position in positions.items()
            }
            if len(rows) and held is None:
                check_target_is_absent(header, cells, schema)
            if len(rows) and (table := _encode(cells, rows, schema, labelled)):
                if held:
                    yield held
                held = replace(table, notes=reader.notes.copy())
                reader.notes.clear()
        if held is None:
            lacking = f"rows with a value of {shown(schema.target)}" if start else "rows"
            raise UsageError(f"{reader.header.label} has no {lacking}: add some below the column names")
        yield replace(held, notes=held.notes + reader.junk.notes())


def _cut(batches: Iterator[Sequence[pa.Array]], words: int) -> Iterator[Sequence[pa.Array]]:
    """Each row becomes as wide as `words`, however short its text."""
    step = max(BATCH_CELLS // max(words, 1), 1)
    for batch in batches:
        for start in range(0, len(batch[0]), step):
            yield [array[start : start + step] for array in batch]


def _locate(header: Header, needed: list[str], schema: Schema, labelled: bool) -> dict[str, int]:
    """Where the needed columns are, and the id and the weight if the table has them."""
    wanted = needed + [name for name in (schema.id, schema.weight if labelled else None) if name is not None]
    known = {*wanted, schema.target}
    positions = {name: position for name in wanted if (position := header.find(name, known)) is not None}
    absent = [name for name in needed if name not in positions]
    fix = f"add each under the name that it had in the training table{header.advice}"
    if schema.numbered and not header.is_numbered:
        fix = (
            "the training table had no header row, so remove this one or name the columns as they were there"
        )
    require(not absent, f"{header.label} lacks {counted(len(absent), 'column')}, {listed(absent)}: {fix}")
    return positions


def _encode(cells: dict[str, Cells], rows: np.ndarray, schema: Schema, labelled: bool) -> Table | None:
    target = None
    if labelled:
        if schema.junk and schema.classes and all(map(parse_either, schema.classes)):
            read_numbers(cells[schema.target], "")  # to discard the junk
        target, present = read_target(cells[schema.target], schema)
        if not present.any():
            return None
        cells, rows = {name: column.keep(present) for name, column in cells.items()}, rows[present]
    features = [values for column in schema.columns for values in features_of(cells[column.name], column)]
    ids = cells[schema.id].texts() if schema.id in cells else None
    weights = read_weights(cells[schema.weight]) if schema.weight in cells else None
    return Table(schema, stack_features(features, len(rows)), target, rows, ids, weights=weights)


def features_of(cells: Cells, column: Column) -> list[np.ndarray]:
    if column.kind == "number":
        return [read_numbers(cells, column.unit)]
    if column.kind == "category":
        return [read_levels(cells, column.levels, column.pooled)]
    if column.kind == "text":
        return list(read_words(cells, column.words))
    dates, _ = read_dates(cells, column.day_first)
    return [date_part(dates, part) for part in column.parts]
