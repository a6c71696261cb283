"""Sizes past which a table is refused before it can exhaust the memory."""

from lit_d2l.errors import require

MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000  # 4 GB of features
MAX_SHEET_CELLS = 50_000_000  # a sheet is held whole, as Python objects
MAX_WORKBOOK_BYTES = 2_000_000_000  # unpacked
MAX_CLASSES = 1_000
MAX_LEVELS = 100_000  # that a category remembers
MAX_WORDS = 1_024  # that are read of a cell of free text


def check_columns(label: str, columns: int) -> None:
    require(
        columns <= MAX_COLUMNS,
        f"{label} has {columns:,} columns, over the limit of {MAX_COLUMNS:,}: remove some from it",
    )


def check_cells(label: str, cells: int, limit: int = MAX_CELLS) -> None:
    require(cells <= limit, f"{label} has more than the limit of {limit:,} cells: remove rows or columns")
