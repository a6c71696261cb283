"""Any input gives a right result or a one-line error."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lit_d2l.data.tables import TableOptions, read_table_like, read_training_table, write_csv
from lit_d2l.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

AWKWARD = [
    *("", " ", "NA", "None", "?", "-", "Total", "y", "a", "A ", "true", '"', "#", "\n", "\0", "٣", "é"),
    *("0", "1", "007", "1.5", "1,5", "1.234", "-200", "1e999", "1e308", "-1e308", "(3)", "5%", "$2", "nan"),
    *("2024-02-30", "2024-01-05", "13/01/2024", "01/02/03", "5 May 2024", "2024-01-05T10:00+02:00", "45000"),
    *("22:20", "2h 5m", "1:02:03", "1.1", "1.10", "1234567890123456789", "Response"),
]
ARFF = b"@relation r\n@attribute a {u,v}\n@attribute y real\n@data\nu,1\nv,2\n"
cells = st.sampled_from(AWKWARD) | st.text(max_size=4)
objects = (
    cells | st.none() | st.integers() | st.floats() | st.booleans() | st.datetimes() | st.binary(max_size=2)
)
options = st.builds(
    lambda flag, task: TableOptions("y", task, **flag),
    st.sampled_from(
        [
            {},
            {},
            {"numbers": ["a"]},
            {"dates": ["a"]},
            {"categories": ["a"]},
            {"time": "a"},
            {"group": "a"},
            {"id": "a"},
            {"junk": "missing"},
            {"missing": [1, "a"]},
        ]
    ),
    st.sampled_from(["auto", "regression", "multiclass"]),
)


def columns(values):
    """Six cells drawn from a few values, so that a column often has one kind."""
    few = st.lists(values, min_size=1, max_size=4)
    return few.flatmap(lambda some: st.lists(st.sampled_from(some), min_size=6, max_size=6))


targets = st.just(["1", "2", "", "2", "1", "4"]) | columns(cells)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table.csv"


def assert_sound_or_refused(source, options):
    try:
        table = read_training_table(source, options)
    except UsageError as error:
        assert len(str(error).splitlines()) == 1
        return
    assert table.features.shape == (len(table.target), len(table.schema.sources))
    assert np.isfinite(table.target).all() and not np.isinf(table.features).any()
    (again,) = read_table_like(source, table.schema, labelled=True)
    for field in ("features", "target", "rows", "ids"):
        assert_array_equal(getattr(again, field), getattr(table, field))


@seeded
@given(
    st.sampled_from([b"", b"a,y\n", b"a;y\n1;2\n3;4\n", b"a y\n1 2\n3 4\n", ARFF, b"\xff\xfe", b"PAR1"]),
    st.binary(max_size=30),
)
def test_any_bytes(path, start, rest):
    path.write_bytes(start + rest)
    assert_sound_or_refused(path, TableOptions("y"))


@seeded
@given(columns(cells), columns(cells), targets, st.sampled_from(",;\t "), st.booleans(), options)
def test_any_cells(path, a, b, y, separator, quoted, options):
    text = io.StringIO()
    rows = [("a", "b", "y"), *zip(a, b, y, strict=True)]
    if quoted:
        csv.writer(text, delimiter=separator).writerows(rows)
    else:
        text.writelines(separator.join(row) + "\n" for row in rows)
    path.write_bytes(text.getvalue().encode())
    assert_sound_or_refused(path, options)


@seeded
@given(columns(objects), columns(objects), targets, options)
def test_any_frame(a, b, y, options):
    assert_sound_or_refused(pd.DataFrame({"a": a, "b": pd.Series(b, dtype=object), "y": y}), options)


@seeded
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=2, max_size=8, unique=True),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_amounts_come_back_in_any_convention(path, cents, marks, separator, encoding):
    written = [f"{amount / 100:,.2f} €".translate(str.maketrans(",.", marks)) for amount in cents]
    pd.DataFrame({"a": written, "y": written}).to_csv(path, sep=separator, encoding=encoding, index=False)
    table = read_training_table(path, TableOptions("y", "regression"))
    assert table.features[:, 0].tolist() == table.target.tolist() == [amount / 100 for amount in cents]


@seeded
@given(st.lists(st.tuples(cells, st.floats(allow_nan=False)), min_size=1, max_size=5))
def test_written_cells_come_back(path, rows):
    write_csv(path, [pd.DataFrame(rows, columns=["text", "number"])])
    with path.open(newline="", encoding="utf-8") as file:
        _, *read = csv.reader(file)
    for (text, number), (text_read, number_read) in zip(rows, read, strict=True):
        assert text_read in (text, "'" + text) and not text_read.lstrip(" ").startswith(("=", "@"))
        assert float(number_read) == number
