"""What is asked of any kind of source, and what it gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from lit_d2l.data.tables.names import Header


@dataclass(frozen=True)
class Request:
    names: Sequence[str]  # columns known to be there, which give away the separator, the sheet and the header
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    training: bool = True  # if not, the four above are only what the training file had

    @property
    def decimal_in_text_cells(self) -> str:
        """The mark for sources whose numbers are normally not text. A training CSV says nothing of it."""
        return self.decimal if self.decimal and (self.training or self.separator is None) else "."


@dataclass
class Reader:
    header: Header
    batches: Iterator[Sequence[pa.Array]]  # an array of text or of numbers for each column
    expected_rows: int  # an estimate, for refusing a huge table before reading it
    decimal: str | None  # None where the first rows leave it open
    separator: str | None = None
    categorical: Sequence[int] = ()  # the columns that the source itself calls categories
    notes: list[str] = field(default_factory=list)
