"""CSV, TSV and columns aligned with spaces. Python's csv module studies the first lines."""

import csv
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from lit_d2l.data.tables.headers import read_header
from lit_d2l.data.tables.layout import HEAD_RECORDS, NO_TABLE, data_rows, filled, find_header
from lit_d2l.data.tables.limits import check_columns
from lit_d2l.data.tables.numbers import decimal_mark, parse_either
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.data.tables.records import Dialect, is_aside, read_batches
from lit_d2l.data.tables.text_files import TextFile
from lit_d2l.errors import require

SEPARATORS = (",", ";", "\t", "|")


@dataclass(frozen=True)
class _Head:
    """The first records of a file, as one dialect splits them."""

    dialect: Dialect
    records: list[list[str]]
    ends: list[int]  # the line on which each record ends
    header: int
    found: int  # how many of the wanted names the header holds
    evenness: float  # the share of the records that are as wide as the header

    @property
    def fit(self) -> tuple[int, float, float, int]:
        """Larger for the likelier dialect. Without a name to go by, a good one leaves numbers whole."""
        cells = [cell for record in self.records[-3:] for cell in record[:50] if cell.strip()]
        numbers = 0 if self.found else sum(parse_either(cell) is not None for cell in cells)
        return self.found, self.evenness, numbers / max(len(cells), 1), len(self.records[self.header])


def open_delimited(file: TextFile, request: Request) -> Reader:
    label = str(file.path)
    lines = list(islice(file.first_lines(), 10 * HEAD_RECORDS))
    require(any(map(str.strip, lines)), f"{label} {NO_TABLE}")
    head = _likeliest(lines, request)
    require(any(map(filled, head.records)), f"{label} {NO_TABLE}")
    notes = file.notes()
    header, first = read_header(label, head.records, head.header, request, notes)
    body = [record for record in head.records[first:] if not is_aside(record)]
    # A separator may end the header alone, or each of the other rows.
    named = max(index + 1 for index, name in enumerate(head.records[head.header]) if name.strip())
    width = max(named, Counter(map(len, body)).most_common(1)[0][0] if body else 0)
    check_columns(label, width)
    header.truncate(width)
    skipped = head.ends[first - 1] if first else 0
    batches = read_batches(file, head.dialect, skipped, width, len(header.names))
    has_rows = any(line.strip() for line in lines[skipped:])
    return Reader(
        header,
        (batch.columns for batch in data_rows(batches if has_rows else (), notes)),
        expected_rows=file.expected_rows,
        separator=head.dialect.separator,
        decimal=_decimal(body, head.dialect.separator, request),
        notes=notes,
    )


def _likeliest(lines: list[str], request: Request) -> _Head:
    given = [request.separator] if request.separator else []
    is_fixed = bool(given) and request.training
    text = "".join(lines[:HEAD_RECORDS])
    present = [separator for separator in SEPARATORS if separator == "," or separator in text]
    separators = given if is_fixed else dict.fromkeys(given + present)
    dialects = [Dialect.of(separator, lines) for separator in separators]
    if request.separator == " " and not request.full_layout:  # where it meant one space
        dialects[0] = Dialect(" ", is_padded=False)
    best = max((_split(lines, dialect, request) for dialect in dialects), key=lambda head: head.fit)
    # Spaces are in most files, so they separate only where nothing else will do.
    if is_fixed or (best.found and best.evenness and best.dialect.separator != "\t"):
        return best
    aligned = _split(lines, Dialect(" ", is_padded=True), request)
    if aligned.fit[:2] != best.fit[:2]:
        return max(best, aligned, key=lambda head: head.fit)
    is_all_numbers = aligned.fit[2] == 1 > best.fit[2]
    return aligned if is_all_numbers or _holds_several_numbers(best.records[best.header :][:2]) else best


def _holds_several_numbers(records: Iterable[list[str]]) -> bool:
    """Whether a cell holds numbers apart from each other, and not one such as 1 234."""
    cells = (cell for cell in chain.from_iterable(records) if not parse_either(cell))
    return any(sum(parse_either(word) is not None for word in cell.split()) > 2 for cell in cells)


def _is_title(record: list[str], usual: int, is_aligned: bool) -> bool:
    """Whether a line is text above the table, though it splits into many cells."""
    if is_aligned:
        return len(record) != usual or is_aside(record)
    return not filled(record) or (len(record) != usual and is_aside(record))


def _split(lines: list[str], dialect: Dialect, request: Request) -> _Head:
    records, ends = [], []
    reader = dialect.reader(lines)
    with suppress(csv.Error):  # a huge field ends the head early
        for record in islice(reader, HEAD_RECORDS):
            records.append(record)
            ends.append(reader.line_num)
    if not any(map(filled, records)):
        return _Head(dialect, [[]], ends, 0, -1, 0)
    header, found = find_header(records, request.names)
    usual = Counter(map(len, filter(filled, reversed(records)))).most_common(1)[0][0]
    is_aligned = dialect.separator == " "
    if found and is_aligned and records[header][0] == "#" and len(records[header]) == usual + 1:
        del records[header][0]  # as NumPy writes a header
    if not found:
        rows = (n for n in range(header, len(records)) if not _is_title(records[n], usual, is_aligned))
        header = next(rows, header)
    width = len(records[header])
    widths = [len(record) for record in records[header:] if record]
    return _Head(dialect, records, ends, header, found, (width > 1) * widths.count(width) / len(widths))


def _decimal(body: list[list[str]], separator: str, request: Request) -> str | None:
    if request.decimal and request.training:
        return request.decimal
    cells = set(islice(chain.from_iterable(body), 5000))
    if separator in ", " and not request.decimal and not any("," in cell for cell in cells):
        return "."
    shown_by_cells = decimal_mark(cells)
    as_in_training = request.decimal if separator == request.separator else None
    return shown_by_cells or as_in_training or ("." if separator == "," else None)
