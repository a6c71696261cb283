"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from lit_d2l.data.tables.headers import read_header
from lit_d2l.data.tables.layout import HEAD_RECORDS, NO_TABLE, data_rows, filled, find_header
from lit_d2l.data.tables.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, check_cells
from lit_d2l.data.tables.names import Header, fold, listed, shown
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.errors import UsageError, require, require_extra, suggest

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


_FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Za-z]{1,7})(\d{1,12})["'][^<>]*(?<!/)>""")
_Range = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: list[list[Any]]
    merged: list[tuple[range, range]]  # the rows and the columns of each merged cell
    head: list[list[str]]
    header: int
    fit: tuple[int, bool, bool]  # larger for the likelier sheet


def open_workbook(path: Path, request: Request) -> Reader:
    require_extra("python_calamine", "excel", f"reading {path.name}")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            hidden = _hidden_sheets(workbook, request)
            names = _candidates(workbook.sheet_names, hidden, request)
            sheets = (_study(*_loaded(workbook, name), request) for name in names)
            sheet = max(filter(None, sheets), key=lambda sheet: sheet.fit, default=None)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(f"{path} is not a readable workbook ({shown(str(error))}): save it again") from error
    advice = f"; hidden sheets ({listed(hidden)}) are read only if --data.sheet names one" if hidden else ""
    if sheet is None:
        raise UsageError(f"{path} {NO_TABLE}{advice}")

    notes = (
        [f"read the sheet {sheet.name!r}; --data.sheet chooses another"] if len(names + hidden) > 1 else []
    )
    header, first = read_header(str(path), sheet.head, sheet.header, request, notes)
    header.advice += advice
    if request.full_layout:
        _number_merged_names(sheet, header)
        if _fill_down(sheet, first):
            notes.append("gave each row of a merged cell its value")
    body = sheet.rows[first:]
    decimal = request.decimal_in_text_cells
    columns = [
        pa.array([_text(cell, decimal, request.full_layout) or None for cell in column], pa.string())
        for column in zip(*body, strict=True)
    ]
    batches = data_rows([pa.record_batch(columns, names=header.names)] if body else [], notes)
    return Reader(header, (batch.columns for batch in batches), len(body), decimal, notes=notes)


def _study(sheet: "CalamineSheet", merged: list[_Range], request: Request) -> _Sheet | None:
    rows = sheet.to_python()
    top = next((index for index, row in enumerate(rows) if filled(list(map(_text, row)))), None)
    if top is None:
        return None
    rows = rows[top:]
    head = [list(map(_text, row)) for row in rows[:HEAD_RECORDS]]
    header, found = find_header(head, request.names)
    is_table = filled(head[header]) > 1 and len(rows) > header + 1
    above, left = sheet.start or (0, 0)
    above, width = above + top, len(rows[0])
    spans = [
        (range(start - above, stop - above + 1), range(first - left, min(last - left + 1, width)))
        for (start, first), (stop, last) in merged
        if start >= above and 0 <= first - left < width
    ]
    return _Sheet(
        sheet.name,
        rows,
        spans,
        head,
        header,
        (found, is_table, sheet.name == request.sheet),
    )


def _hidden_sheets(workbook: "CalamineWorkbook", request: Request) -> list[str]:
    from python_calamine import SheetVisibleEnum

    hidden = (sheet.name for sheet in workbook.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible)
    return [name for name in hidden if request.full_layout and fold(name) != fold(str(request.sheet or ""))]


def _loaded(workbook: "CalamineWorkbook", name: str) -> tuple["CalamineSheet", list[_Range]]:
    """A sheet and its merged cells, which the library does not give for OpenDocument."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []


def _number_merged_names(sheet: _Sheet, header: Header) -> None:
    """A name that is merged across columns, with no names below it, gives "size", "size 2" and so on."""
    for rows, columns in sheet.merged:
        for count, column in enumerate(columns[1:], 2):
            if sheet.header in rows and header.names[column] == f"Unnamed: {column}":
                header.rename(column, f"{header.names[columns[0]]} {count}")


def _fill_down(sheet: _Sheet, first: int) -> bool:
    """Repeat a merged cell's value in each of its rows of data. Across, it might copy the target."""
    filled_any = False
    for rows, columns in sheet.merged:
        for row in sheet.rows[rows.start + 1 : rows.stop]:
            if rows.start >= first and row.count("") < len(row):  # in an empty row, it only adds height
                row[columns.start], filled_any = sheet.rows[rows.start][columns.start], True
    return filled_any


def _candidates(sheets: list[str], hidden: list[str], request: Request) -> list[str]:
    if request.sheet is None or not request.training:
        return [sheet for sheet in sheets if sheet not in hidden]
    wanted = str(request.sheet)
    named = [sheet for sheet in sheets if fold(sheet) == fold(wanted)]
    require(named, f"--data.sheet: there is no sheet {wanted!r}; {suggest(wanted, sheets)}")
    return named


def _text(cell: object, decimal: str = ".", has_durations: bool = True) -> str:
    """A cell as a CSV file would hold it, since any column may mix numbers with text."""
    if isinstance(cell, timedelta) and not has_durations:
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
