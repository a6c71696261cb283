"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from lit_d2l.data.tables.layout import (
    HEAD_RECORDS,
    NO_TABLE,
    data_rows,
    filled,
    find_header,
    first_data_record,
)
from lit_d2l.data.tables.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, check_cells, check_columns
from lit_d2l.data.tables.names import Header, fold, shown
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.errors import UsageError, require, require_extra, suggest

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


_FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Za-z]{1,7})(\d{1,12})["'][^<>]*(?<!/)>""")


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: Sequence[Sequence[object]]
    head: list[list[str]]
    header: int
    fit: tuple[int, bool, bool]  # larger for the likelier sheet


def open_workbook(path: Path, request: Request) -> Reader:
    require_extra("python_calamine", "excel", f"reading {path.name}")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = _candidates(workbook.sheet_names, request)
            sheets = (
                _study(workbook.get_sheet_by_name(name, load_merged_cells=False), request) for name in names
            )
            sheet = max(filter(None, sheets), key=lambda sheet: sheet.fit, default=None)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(f"{path} is not a readable workbook ({shown(str(error))}): save it again") from error
    if sheet is None:
        raise UsageError(f"{path} {NO_TABLE}")

    notes = [f"read the sheet {sheet.name!r}; --data.sheet chooses another"] if len(names) > 1 else []
    header = Header(str(path), sheet.head[sheet.header])
    check_columns(header.label, len(header.names))
    body = sheet.rows[first_data_record(sheet.head, sheet.header, notes) :]
    decimal = request.decimal_in_text_cells
    columns = [
        pa.array([_text(cell, decimal) or None for cell in column], pa.string())
        for column in zip(*body, strict=True)
    ]
    batches = data_rows([pa.record_batch(columns, names=header.names)] if body else [], notes)
    return Reader(header, (batch.columns for batch in batches), len(body), decimal, notes=notes)


def _study(sheet: "CalamineSheet", request: Request) -> _Sheet | None:
    rows = sheet.to_python()
    top = next((index for index, row in enumerate(rows) if filled(list(map(_text, row)))), None)
    if top is None:
        return None
    rows = rows[top:]
    head = [list(map(_text, row)) for row in rows[:HEAD_RECORDS]]
    header, found = find_header(head, request.names)
    is_table = filled(head[header]) > 1 and len(rows) > header + 1
    return _Sheet(sheet.name, rows, head, header, (found, is_table, sheet.name == request.sheet))


def _candidates(sheets: list[str], request: Request) -> list[str]:
    if request.sheet is None or not request.training:
        return sheets
    wanted = str(request.sheet)
    named = [sheet for sheet in sheets if fold(sheet) == fold(wanted)]
    require(named, f"--data.sheet: there is no sheet {wanted!r}; {suggest(wanted, sheets)}")
    return named


def _text(cell: object, decimal: str = ".") -> str:
    """A cell as a CSV file would hold it, since any column may mix numbers with text."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else str(cell).replace(".", decimal)
    return str(cell)


def _check_size(path: Path) -> None:
    """Refuse before reading, since one far-off cell makes a small file a huge grid."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        require(
            sum(member.file_size for member in archive.infolist()) <= MAX_WORKBOOK_BYTES,
            f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes: save the sheet as CSV",
        )
        for name in archive.namelist():
            if name.lower().endswith(".xml"):
                with archive.open(name) as part:
                    _check_grid(part, f"a sheet of {path}")


def _check_grid(part: IO[bytes], label: str) -> None:
    """Go by the cells that hold something, since a sheet's stated range may be wrong either way."""
    columns, rows, tail = 0, 0, b""
    while block := part.read(1 << 22):
        if places := _FILLED_CELL.findall(tail + block):
            letters = max({column.upper() for column, _ in places}, key=lambda name: (len(name), name))
            columns = max(columns, sum((letter - 64) * 26**n for n, letter in enumerate(letters[::-1])))
            rows = max(rows, *(int(row) for _, row in places))
            check_cells(label, columns * rows, MAX_SHEET_CELLS)
        tail = block[-256:]
