"""Counting the cells that `--data.junk missing` takes as missing."""

from collections import Counter

from lit_d2l.data.tables.names import counted, shown


class Junk:
    def __init__(self) -> None:
        self._cells: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, column: str, cells: int, example: str) -> None:
        self._cells[column] += cells
        self._examples.setdefault(column, example)

    def notes(self) -> list[str]:
        return [
            f"took {counted(cells, 'cell')} of {shown(column)} as missing (--data.junk),"
            f" such as {shown(self._examples[column])}"
            for column, cells in self._cells.items()
        ]
