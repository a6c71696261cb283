"""Opening any source, and the two that come with types: DataFrames and Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from lit_d2l.data.tables.cells import from_series, simplified
from lit_d2l.data.tables.delimited import open_delimited
from lit_d2l.data.tables.limits import check_columns
from lit_d2l.data.tables.names import Header, shown
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.data.tables.schema import Source
from lit_d2l.data.tables.text_files import TextFile
from lit_d2l.data.tables.weka import is_arff, open_arff
from lit_d2l.data.tables.workbooks import open_workbook
from lit_d2l.errors import UsageError, require

BATCH_CELLS = 4_000_000
FORMATS = "a CSV, TSV, ARFF, Parquet or Excel file"


@contextmanager
def opened(source: Source, request: Request) -> Iterator[Reader]:
    """A reader. Whatever goes wrong with the file inside the block becomes a UsageError."""
    label = "the DataFrame" if isinstance(source, pd.DataFrame) else str(source)
    try:
        yield (
            _open_frame(source, label, request)
            if isinstance(source, pd.DataFrame)
            else _open_file(source, request)
        )
    except UnicodeError as error:
        flag = ", or set --data.encoding (cp1252 for most Windows files)" if request.training else ""
        raise UsageError(f"cannot read {label} as text: save it as CSV in UTF-8{flag}") from error
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise UsageError(f"cannot read {label} ({shown(cause)}): check that it is {FORMATS}") from error


def _open_file(source: str | Path, request: Request) -> Reader:
    require(
        isinstance(source, str | Path), f"a table is a path or a DataFrame, not a {type(source).__name__}"
    )
    path = Path(source).expanduser()
    require(path.is_file(), f"there is no file {str(path)!r}: give the path of {FORMATS}")
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1" or path.suffix.lower() == ".parquet":
        return _open_parquet(path, request)
    # By content, since programs often export text under the name .xls.
    if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        require(path.suffix.lower() != ".zip", f"{path} is an archive: unpack it and give the table inside")
        return open_workbook(path, request)
    text = TextFile.of(path, request)
    return open_arff(text) if is_arff(text) else open_delimited(text, request)


def _open_frame(frame: pd.DataFrame, label: str, request: Request) -> Reader:
    check_columns(label, frame.shape[1])
    # A named index is a column that was set aside, as it would be again in a CSV file.
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    step = _batch_rows(frame.shape[1])
    batches = (
        [from_series(series) for _, series in frame.iloc[start : start + step].items()]
        for start in range(0, len(frame), step)
    )
    categorical = [
        index for index, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.CategoricalDtype)
    ]
    header = Header(label, map(str, frame.columns))
    return Reader(header, batches, len(frame), request.decimal_in_text_cells, categorical=categorical)


def _open_parquet(path: Path, request: Request) -> Reader:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    check_columns(str(path), len(schema))
    kept = [index for index, name in enumerate(schema.names) if not name.startswith("__index_level_")]

    def batches() -> Iterator[list[pa.Array]]:
        with ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(_batch_rows(len(kept))):
                yield list(map(simplified, batch.select(kept).columns))

    fields = [schema.field(index) for index in kept]
    categorical = [index for index, field in enumerate(fields) if pa.types.is_dictionary(field.type)]
    header = Header(str(path), (field.name for field in fields))
    return Reader(header, batches(), rows, request.decimal_in_text_cells, categorical=categorical)


def _batch_rows(columns: int) -> int:
    return max(BATCH_CELLS // max(columns, 1), 1)
