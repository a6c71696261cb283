"""Splitting a whole delimited file: with Arrow, or with Python's csv module where spaces pad the cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.csv as arrow_csv

from lit_d2l.data.tables.layout import Record, filled, is_blank
from lit_d2l.data.tables.names import counted, shown
from lit_d2l.data.tables.text_files import TextFile, in_batches
from lit_d2l.errors import UsageError, require

if TYPE_CHECKING:
    from _csv import Reader

BLOCK_BYTES = 2 << 20


@dataclass(frozen=True)
class Dialect:
    separator: str
    is_padded: bool  # by spaces that Arrow cannot skip: before a quote, or in runs that are one separator

    @classmethod
    def of(cls, separator: str, lines: Sequence[str]) -> "Dialect":
        if separator != " " and f"{separator} " not in "".join(lines):
            return cls(separator, False)
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(filter(None, csv.reader(lines, delimiter=separator)))
        if separator != " ":
            return cls(separator, any(re.match(' +"', cell) for row in rows for cell in row))
        # Two spaces hold an empty cell only if that makes all rows as wide as a full first one.
        is_even = len(set(map(len, rows))) == 1
        is_indexed = is_even and all(row[0] for row in rows[1:])  # pandas leaves the index without a name
        has_gaps = is_even and all(rows[0][is_indexed:]) and not all(map(all, rows))
        return cls(separator, not has_gaps)

    def reader(self, lines: Iterable[str]) -> "Reader":
        if self.separator == " " and self.is_padded:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        skips = self.is_padded or self.separator != " "
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=skips)


def is_aside(record: Record) -> bool:
    """Whether a line that does not fit the table is an empty one, a comment or the end of a code fence."""
    return not filled(record) or record[0].startswith(("#", "```", "\x1a"))


def read_batches(
    file: TextFile, dialect: Dialect, skipped_lines: int, width: int, named: int
) -> Iterator[pa.RecordBatch]:
    """The named columns. Both parsers accept two mistakes that would shift or lose data, so look for them."""
    separator = dialect.separator
    if dialect.is_padded:
        batches = in_batches(_padded_rows(file, dialect, skipped_lines, width), width)
    else:
        batches = _arrow_batches(file, dialect, skipped_lines, width)
    for batch in filter(len, batches):
        require(
            all(is_blank(column).all() for column in batch.columns[named:]),
            f"{file.path} has {width} cells a row under {counted(named, 'name')}:"
            f" name every column, and quote cells that hold {separator!r}",
        )
        swallowed = re.split(r"[\r\n]+", batch.column(width - 1)[-1].as_py() or "")
        require(
            len(swallowed) == 1 or swallowed[1].count(separator) < max(width - 1, 1),
            f"{file.path} has a quote that never closes, at {shown(swallowed[0])}: close or remove it",
        )
        yield batch.select(range(named))


def _may_be_skipped(cells: Record, width: int) -> bool:
    # A first cell such as #123 is no comment, so a comment may not have most of a row's cells.
    return is_aside(cells) and (not filled(cells) or 2 * len(cells) <= width or cells[0] == "#")


def _misfit(file: TextFile, number: int, text: str, cells: int, width: int, separator: str) -> UsageError:
    return UsageError(
        f"{file.path}, row {number:,}: {shown(text)} has {counted(cells, 'cell')}"
        f" where {width} belong; add or remove cells, or quote any with {separator!r} in it"
    )


def _padded_rows(file: TextFile, dialect: Dialect, skipped_lines: int, width: int) -> Iterator[list[str]]:
    with closing(file.lines()) as lines:
        rows = dialect.reader(islice(lines, skipped_lines, None))
        try:
            for row in rows:
                if len(row) == width:
                    yield row
                elif not _may_be_skipped(row, width):
                    text, number = dialect.separator.join(row), skipped_lines + rows.line_num
                    raise _misfit(file, number, text, len(row), width, dialect.separator)
        except csv.Error:
            raise UsageError(f"{file.path} has a cell of over 128 kB: look for an open quote") from None


def _arrow_batches(
    file: TextFile, dialect: Dialect, skipped_lines: int, width: int
) -> Iterator[pa.RecordBatch]:
    separator = dialect.separator
    misfits: list[arrow_csv.InvalidRow] = []

    def on_misfit(row: arrow_csv.InvalidRow) -> str:
        if _may_be_skipped(row.text.split(separator), width):
            return "skip"
        misfits.append(row)
        return "error"

    keys = list(map(str, range(width)))
    # Each block costs a little for each column, and Arrow reads dozens of blocks ahead.
    block_size = min(max(width << 14, BLOCK_BYTES), 8 * BLOCK_BYTES)
    reading = arrow_csv.ReadOptions(
        column_names=keys,
        skip_rows=skipped_lines,
        encoding=file.encoding,
        block_size=block_size,
        use_threads=False,
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=on_misfit
    )
    as_text = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
    )
    done = 0
    try:
        with arrow_csv.open_csv(file.path, reading, parsing, as_text) as batches:
            for batch in batches:
                yield batch
                done += len(batch)
    except pa.ArrowInvalid as error:
        # The first space before a quote may come late in the file.
        if misfits and separator != " " and Dialect.of(separator, [misfits[0].text]).is_padded:
            rows = _padded_rows(file, replace(dialect, is_padded=True), skipped_lines, width)
            yield from in_batches(islice(rows, done, None), width)
        elif misfits:
            row = misfits[0]
            raise _misfit(file, row.number, row.text, row.actual_columns, width, separator) from None
        elif "UTF8" in str(error):
            raise UnicodeError from error
        elif "straddl" in str(error):
            problem = f"has a row of over {block_size >> 20} MB: look for an open quote"
            raise UsageError(f"{file.path} {problem}") from None
        else:
            raise
