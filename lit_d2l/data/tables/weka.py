"""Weka's ARFF files, as OpenML publishes them."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import arff
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lit_d2l.data.tables.cells import from_series
from lit_d2l.data.tables.limits import check_columns
from lit_d2l.data.tables.names import Header, shown
from lit_d2l.data.tables.reader import Reader
from lit_d2l.data.tables.text_files import TextFile, in_batches
from lit_d2l.errors import UsageError, require

_ATTRIBUTE = re.compile(
    r"""@attribute\s+(?:(?P<quote>['"])(?P<quoted>(?:\\.|[^\\])*?)(?P=quote)|(?P<bare>[^\s{]+))\s*"""
    r"""(?:(?P<levels>\{.*\})|(?:numeric|real|integer|string)\b[^%]*|date\s*(?P<form>[^%]*?))\s*(?:%.*)?""",
    re.IGNORECASE,
)
_JAVA_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "H": "%H"}
_JAVA_FIELDS |= {
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "a": "%p",
    "E": "%a",
    **dict.fromkeys("zZX", "%z"),
}
_PROBLEMS = {
    arff.BadNominalValue: "has a value that its @attribute does not list: add it there",
    arff.BadDataFormat: "does not have one cell for each @attribute: add or remove cells",
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    levels: str | None  # as declared, in braces
    date_form: str | None


def is_arff(file: TextFile) -> bool:
    return next(_statements(file.first_lines()), "").lower().startswith("@relation")


def open_arff(file: TextFile) -> Reader:
    with closing(file.lines()) as lines:
        attributes = _attributes(_statements(lines), file)

    def batches() -> Iterator[list[pa.Array]]:
        for batch in in_batches(_rows(file), len(attributes)):
            yield [_iso_dates(*pair) for pair in zip(batch.columns, attributes, strict=True)]

    header = Header(str(file.path), (attribute.name for attribute in attributes))
    nominal = [index for index, attribute in enumerate(attributes) if attribute.levels]
    return Reader(header, batches(), file.expected_rows, ".", categorical=nominal, notes=file.notes())


def _statements(lines: Iterator[str]) -> Iterator[str]:
    return (line for line in map(str.strip, lines) if line and not line.startswith("%"))


def _attributes(statements: Iterator[str], file: TextFile) -> list[_Attribute]:
    """Read up to @data. The library knows no dates, and no tab after @attribute."""
    attributes: list[_Attribute] = []
    next(statements)
    for line in statements:
        if line.lower().startswith("@data") and attributes:
            return attributes
        found = _ATTRIBUTE.fullmatch(line)
        if found is None:
            raise UsageError(
                f"{file.path}: {shown(line)} is no numeric, nominal, string or date attribute: correct it"
            )
        name = found["bare"] or re.sub(r"\\(.)", r"\1", found["quoted"])
        attributes.append(_Attribute(name, found["levels"], found["form"]))
        check_columns(str(file.path), len(attributes))
    raise UsageError(f"{file.path} has no @data line: add one below the attributes")


def _rows(file: TextFile) -> Iterator[list[str | None]]:
    with closing(file.lines()) as lines:
        statements = _statements(lines)
        # All but the nominal attributes are asked for as text, so that they are read as a CSV file's are.
        kinds = (attribute.levels or "string" for attribute in _attributes(statements, file))
        declared = ["@relation table", *(f"@attribute a{n} {kind}" for n, kind in enumerate(kinds)), "@data"]
        done = 0
        try:
            for row in arff.load(chain(declared, statements), return_type=arff.DENSE_GEN)["data"]:
                yield row
                done += 1
        except (arff.ArffException, ValueError, IndexError) as error:
            if isinstance(error, UnicodeError):
                raise
            fix = "list its values between braces, and quote those with spaces"
            is_declaration = isinstance(error, arff.BadAttributeType | IndexError)
            require(not is_declaration, f"{file.path} has a broken nominal @attribute: {fix}")
            problem = _PROBLEMS.get(type(error), "is not ARFF: quote values with spaces, and remove weights")
            raise UsageError(f"{file.path}, data row {done + 1:,} {problem}") from None


def _iso_dates(text: pa.Array, attribute: _Attribute) -> pa.Array:
    """Dates in the form that the file declares. Any that do not fit it stay as they are."""
    form = re.sub(r"""^(["'])(.*)\1$""", r"\2", attribute.date_form or "").replace("\\", "")
    if "y" not in form:
        return text

    def translated(field: re.Match[str]) -> str:
        return field[2] or _JAVA_FIELDS.get(field[0]) or _JAVA_FIELDS.get(field[1], field[0])

    form = re.sub(r"([A-Za-z])\1*|'([^']+)'", translated, form)
    return pc.coalesce(
        from_series(pd.to_datetime(text.to_pandas(), format=form, errors="coerce", utc=True)), text
    )
