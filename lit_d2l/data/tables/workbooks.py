"""Excel and OpenDocument workbooks."""

import re
import zipfile
from datetime import timedelta
from pathlib import Path

import pyarrow as pa

from lit_d2l.data.tables.layout import HEAD_RECORDS, data_rows, filled, find_header, first_data_record
from lit_d2l.data.tables.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, check_cells, check_columns
from lit_d2l.data.tables.names import Header, fold, shown
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.errors import UsageError, require, require_extra, suggest


def open_workbook(path: Path, request: Request) -> Reader:
    require_extra("python_calamine", "excel", f"reading {path.name}")
    from python_calamine import CalamineError, CalamineWorkbook

    best = None
    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for name in _candidates(workbook.sheet_names, request):
                rows = workbook.get_sheet_by_name(name).to_python()
                head = [list(map(_text, row)) for row in rows[:HEAD_RECORDS]]
                if any(map(filled, head)):
                    header, found = find_header(head, request.names)
                    fit = (found, name == request.sheet, filled(head[header]) > 1 and len(rows) > header + 1)
                    if best is None or fit > best[0]:
                        best = fit, name, rows, head, header
            several = len(workbook.sheet_names) > 1
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not a readable workbook ({shown(str(error))}): save it again") from error
    if best is None:
        raise UsageError(f"{path} holds no table: it needs a row of column names, then rows of data")

    _, name, rows, head, header = best
    check_columns(str(path), len(head[header]))
    notes = (
        [f"read the sheet {name!r}; --data.sheet chooses another"] if several and not request.sheet else []
    )
    body = rows[first_data_record(head, header, notes) :]
    columns = [
        pa.array([_text(cell) or None for cell in column], pa.string()) for column in zip(*body, strict=True)
    ]
    batches = data_rows([pa.record_batch(columns, names=head[header])] if body else [], notes)
    return Reader(
        Header(str(path), head[header]), (batch.columns for batch in batches), len(body), notes=notes
    )


def _candidates(sheets: list[str], request: Request) -> list[str]:
    if request.sheet is None or not request.training:
        return sheets
    wanted = str(request.sheet)
    named = [sheet for sheet in sheets if fold(sheet) == fold(wanted)]
    require(named, f"--data.sheet: there is no sheet {wanted!r}; {suggest(wanted, sheets)}")
    return named


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18:
        cell = int(cell)
    return str(cell)


def _check_size(path: Path) -> None:
    """Refuse from the archive's index, since one far-off cell makes a small file a huge grid."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        require(
            sum(member.file_size for member in archive.infolist()) <= MAX_WORKBOOK_BYTES,
            f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes: save the sheet as CSV",
        )
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d{1,9})"', sheet.read(4096))
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                check_cells(f"a sheet of {path}", columns * int(corner[2]), MAX_SHEET_CELLS)
