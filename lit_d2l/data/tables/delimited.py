"""CSV and TSV files. Python's csv module studies the first lines, and Arrow reads the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as arrow_csv
from charset_normalizer import from_bytes

from lit_d2l.data.tables.layout import (
    HEAD_RECORDS,
    NO_TABLE,
    data_rows,
    filled,
    find_header,
    first_data_record,
    is_blank,
)
from lit_d2l.data.tables.limits import check_columns
from lit_d2l.data.tables.names import Header, counted, shown
from lit_d2l.data.tables.numbers import decimal_mark
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.errors import UsageError, require

SEPARATORS = (",", ";", "\t", "|")
HEAD_BYTES = 4 << 20
BLOCK_BYTES = 2 << 20


@dataclass(frozen=True)
class _Head:
    """The first records of a file, as one separator splits them."""

    separator: str
    records: list[list[str]]
    ends: list[int]  # the line on which each record ends
    header: int
    fit: tuple[int, float, int]  # larger for the likelier separator


def open_delimited(path: Path, request: Request) -> Reader:
    with pa.input_stream(path) as stream:
        start = stream.read(HEAD_BYTES)
    if len(start) == HEAD_BYTES:  # cut between characters, in UTF-16 too
        start = start[: (max(start.rfind(b"\n"), start.rfind(b"\r")) + 1) & ~1] or start
    encoding = _encoding(path, start, request)
    with io.TextIOWrapper(io.BytesIO(start), encoding, newline="") as decoded:
        lines = list(islice(decoded, 10 * HEAD_RECORDS))
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]

    given = [request.separator] if request.separator else []
    text = "".join(lines[:HEAD_RECORDS])
    present = [separator for separator in SEPARATORS if separator == "," or separator in text]
    separators = given if given and request.training else dict.fromkeys(given + present)
    heads = [head for separator in separators if (head := _split(lines, separator, request))]
    require(heads, f"{path} {NO_TABLE}")
    head = max(heads, key=lambda head: head.fit)
    names = head.records[head.header]
    check_columns(str(path), len(names))

    notes = (
        [f"read as {encoding}; if letters look wrong, set --data.encoding"] if encoding == "cp1252" else []
    )
    first = first_data_record(head.records, head.header, notes)
    body = [record for record in head.records[first:] if not _is_aside(record)]
    # A separator may end the header alone, or each of the other rows.
    named = max(index + 1 for index, name in enumerate(names) if name.strip())
    width = max(named, Counter(map(len, body)).most_common(1)[0][0] if body else 0)
    check_columns(str(path), width)
    batches = _batches(path, encoding, head.separator, head.ends[first - 1], width, min(width, len(names)))
    has_rows = any(line.strip() for line in lines[head.ends[first - 1] :])
    return Reader(
        Header(str(path), names[:width]),
        (batch.columns for batch in data_rows(batches if has_rows else (), notes)),
        expected_rows=path.stat().st_size * (start.count(b"\n") or start.count(b"\r")) // len(start),
        separator=head.separator,
        decimal=_decimal(body, head.separator, request),
        notes=notes,
    )


def _encoding(path: Path, start: bytes, request: Request) -> str:
    if request.encoding and request.training:
        return request.encoding
    candidates = ["utf_8", "utf_16", "utf_32", request.encoding or "cp1252"]
    # Only decoding counts here: the library's own ranking takes "−5" in UTF-8 for Windows text.
    matches = from_bytes(start, steps=1, threshold=10, cp_isolation=candidates, preemptive_behaviour=False)
    if not matches:
        raise UnicodeError
    return min(matches, key=lambda match: match.encoding != "utf_8").encoding


def _decimal(body: list[list[str]], separator: str, request: Request) -> str | None:
    if request.decimal and request.training:
        return request.decimal
    cells = set(islice(chain.from_iterable(body), 5000))
    if separator == "," and not request.decimal and not any("," in cell for cell in cells):
        return "."
    shown_by_cells = decimal_mark(cells)
    as_in_training = request.decimal if separator == request.separator else None
    return shown_by_cells or as_in_training or ("." if separator == "," else None)


def _split(lines: list[str], separator: str, request: Request) -> _Head | None:
    records, ends = [], []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # a huge field ends the head early
        for record in islice(reader, HEAD_RECORDS):
            records.append(record)
            ends.append(reader.line_num)
    if not any(map(filled, records)):
        return None
    header, found = find_header(records, request.names)
    width = len(records[header])
    widths = [len(record) for record in records[header:] if record]
    return _Head(
        separator, records, ends, header, (found, (width > 1) * widths.count(width) / len(widths), width)
    )


def _is_aside(record: list[str]) -> bool:
    """Whether a line that does not fit the table is an empty one, a comment or the end of a code fence."""
    return not filled(record) or record[0].startswith(("#", "```", "\x1a"))


def _batches(
    path: Path, encoding: str, separator: str, skipped_lines: int, width: int, named: int
) -> Iterator[pa.RecordBatch]:
    """The named columns. Arrow accepts two mistakes that would shift or lose data, so look for them."""
    for batch in filter(len, _parse(path, encoding, separator, skipped_lines, width)):
        require(
            all(is_blank(column).all() for column in batch.columns[named:]),
            f"{path} has {width} cells a row under {counted(named, 'name')}:"
            f" name every column, and quote cells that hold {separator!r}",
        )
        swallowed = re.split(r"[\r\n]+", batch.column(width - 1)[-1].as_py() or "")
        require(
            len(swallowed) == 1 or swallowed[1].count(separator) < max(width - 1, 1),
            f"{path} has a quote that never closes, at {shown(swallowed[0])}: close or remove it",
        )
        yield batch.select(range(named))


def _parse(
    path: Path, encoding: str, separator: str, skipped_lines: int, width: int
) -> Iterator[pa.RecordBatch]:
    misfits: list[arrow_csv.InvalidRow] = []

    def on_misfit(row: arrow_csv.InvalidRow) -> str:
        # A first cell such as #123 is no comment, so a comment may not have most of a row's cells.
        cells = row.text.split(separator)
        if _is_aside(cells) and (not filled(cells) or 2 * len(cells) <= width):
            return "skip"
        misfits.append(row)
        return "error"

    keys = list(map(str, range(width)))
    # Each block costs a little for each column, and Arrow reads dozens of blocks ahead.
    block_size = min(max(width << 14, BLOCK_BYTES), 8 * BLOCK_BYTES)
    reading = arrow_csv.ReadOptions(
        column_names=keys,
        skip_rows=skipped_lines,
        encoding=encoding,
        block_size=block_size,
        use_threads=False,
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=on_misfit
    )
    as_text = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
    )
    try:
        with arrow_csv.open_csv(path, reading, parsing, as_text) as batches:
            yield from batches
    except pa.ArrowInvalid as error:
        if misfits:
            row = misfits[0]
            raise UsageError(
                f"{path}, row {row.number:,}: {shown(row.text)} has {counted(row.actual_columns, 'cell')}"
                f" where {width} belong; add or remove cells, or quote any with {separator!r} in it"
            ) from None
        if "UTF8" in str(error):
            raise UnicodeError from error
        if "straddl" in str(error):
            raise UsageError(
                f"{path} has a row of over {block_size >> 20} MB: look for an open quote"
            ) from None
        raise
