"""What is asked of any kind of source, and what it gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from lit_d2l.data.tables.junk import Junk
from lit_d2l.data.tables.names import Header
from lit_d2l.data.tables.schema import Schema, TableOptions

_HINTS = ("separator", "encoding", "sheet", "decimal", "header")


@dataclass(frozen=True)
class Request:
    names: Sequence[str]  # columns known to be there, which give away the separator, the sheet and the header
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    header: bool | None = None
    training: bool = True  # if not, the five above are only what the training file had
    full_layout: bool = True  # this and the next are as in Schema
    second_header: Sequence[str] = ()

    @classmethod
    def for_training(cls, options: TableOptions) -> "Request":
        return cls([str(options.target)], **{name: getattr(options, name) for name in _HINTS})

    @classmethod
    def like(cls, schema: Schema, names: Sequence[str]) -> "Request":
        hints = {name: getattr(schema, name) for name in (*_HINTS, "full_layout", "second_header")}
        return cls(names, **hints, training=False)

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
    junk: Junk = field(default_factory=Junk)

    def with_hints(self, schema: Schema, options: TableOptions) -> Schema:
        """The schema, with all that helps to read a later file as this training file was read."""
        return replace(
            schema,
            separator=self.separator,
            decimal=self.decimal,
            encoding=options.encoding,
            sheet=options.sheet,
            header=options.header,
            junk=options.junk,
            numbered=self.header.names if self.header.is_numbered else [],
            second_header=self.header.second_row,
            full_layout=True,
        )
