"""Later tables are read with the training types, and results are written back safely."""

import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lit_d2l.data.tables import (
    TableOptions,
    read_table_like,
    read_training_table,
    records,
    write_csv,
)
from lit_d2l.errors import UsageError

TRAINING = pd.DataFrame(
    {
        "id": ["a", "b", "c", "d"],
        0: pd.array([1, None, 3, 4], "Int64"),
        "zip": pd.Categorical([1.0, 2.0, 1.0, 2.0]),
        "member": pd.array([True, False, None, True], "boolean"),
        "since": pd.to_datetime(["1970-01-02", "1970-01-09", "1970-01-02", None]),
        "y": [1.0, 0.0, 1.0, 0.0],
    }
)
SCHEMA = read_training_table(TRAINING, TableOptions("y")).schema
HEADER = "0,since,zip,member,y\n"


@pytest.fixture
def later(tmp_path):
    def read(text, labelled=False):
        (tmp_path / "later.csv").write_text(text)
        (table,) = read_table_like(tmp_path / "later.csv", SCHEMA, labelled)
        return table

    return read


def test_one_row_in_another_order_with_an_extra_column(later):
    table = later("Member,extra,ZIP,since,0,id\ntrue,?,2,1970-01-04,,007\n")
    assert SCHEMA.sources == ["0", "since", "since", "zip", "member"]
    assert_array_equal(table.features, [[np.nan, 3, 4, 1, 1]])
    assert (table.ids.tolist(), table.target) == (["007"], None)


def test_unseen_and_missing_levels_differ_and_the_id_is_optional(later):
    table = later(HEADER + "1,,3,,\n")
    assert (table.features[0, -2:].tolist(), table.ids) == ([-1, 2], None)


def test_a_frame_and_its_csv_are_interchangeable(tmp_path):
    before = TRAINING.copy(deep=True)
    TRAINING.to_csv(tmp_path / "table.csv", index=False)
    for first, second in ((TRAINING, tmp_path / "table.csv"), (tmp_path / "table.csv", TRAINING)):
        trained = read_training_table(first, TableOptions("y", categories=["zip"]))
        (again,) = read_table_like(second, trained.schema, labelled=True)
        assert_array_equal(again.features, trained.features)
        assert again.target.tolist() == [1, 0, 1, 0]
        assert trained.features.flags.c_contiguous and trained.features.flags.writeable
    pd.testing.assert_frame_equal(TRAINING, before)


def test_only_a_labelled_table_loses_rows(later):
    text = HEADER + "1,,1,,\n2,,1,,1\n"
    assert later(text).rows.tolist() == [0, 1]
    assert later(text, labelled=True).rows.tolist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,since,member,y\n1,,,1\n", "lacks 1 column, 'zip'"),
        ("0,since,zip,member\n1,,1,\n", "lacks 1 column, 'y'"),
        (HEADER + "1,,1,,2\n", "'2' is not a class"),
        (HEADER + "1,,1,,maybe\n", "'maybe' is not a class"),
        (
            HEADER + "one,,1,,1\n",
            "'one' is not a number; correct the cell, or train with --data.junk missing$",
        ),
        (HEADER + "1,01/02/2020,1,,1\n", "write dates as YYYY-MM-DD$"),
        (HEADER + "1,,1,,\n", "no rows with a value of 'y'"),
    ],
)
def test_mistakes_name_the_cause(later, text, message):
    with pytest.raises(UsageError, match=message):
        later(text, labelled=True)


def test_a_long_file_comes_in_chunks_and_late_rows_still_decide_a_kind(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 512)
    rows = np.arange(2000)
    frame = pd.DataFrame(
        {"x": rows / 4, "code": np.where(rows < 1500, (rows % 2).astype(str), "A"), "y": rows}
    )
    frame.to_csv(tmp_path / "long.csv", index=False)
    expected = np.column_stack([rows / 4, np.where(rows < 1500, rows % 2, 2)])
    trained = read_training_table(tmp_path / "long.csv", TableOptions("y"))
    chunks = list(read_table_like(tmp_path / "long.csv", trained.schema))
    assert len(chunks) > 3
    assert_array_equal(trained.features, expected)
    assert_array_equal(np.concatenate([chunk.features for chunk in chunks]), expected)
    assert_array_equal(np.concatenate([chunk.rows for chunk in chunks]), rows)


def test_written_text_is_never_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1"]
    ordinary = ["007", "-5", "-1.5e-3", "+", "A-1", 'say "hi", twice', "two\nlines", "a;b", "Köln"]
    frames = (pd.DataFrame({"=name": cells, "p": -0.5}) for cells in (formulas, ordinary))
    write_csv(tmp_path / "out.csv", frames)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "p"]
    assert rows == [[cell, "-0.5"] for cell in [*("'" + cell for cell in formulas), *ordinary]]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def frames():
        yield pd.DataFrame({"a": [1]})
        raise UsageError("a bad row")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(UsageError):
        write_csv(tmp_path / "out.csv", frames())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_fraction_where_training_had_percentages_is_refused():
    schema = read_training_table(
        pd.DataFrame({"share": ["37%", "5%"], "y": [1.5, 2]}), TableOptions("y")
    ).schema
    (table,) = read_table_like(pd.DataFrame({"share": [37, 0.5]}), schema)
    assert table.features[:, 0].tolist() == [37, 0.5]
    with pytest.raises(UsageError, match="fraction or a percentage"):
        list(read_table_like(pd.DataFrame({"share": [0.37]}), schema))


@pytest.mark.parametrize("written", [[45657, 45659], [20241231, 20250102]])
def test_numbers_under_a_dates_name_are_dates(written):
    def features(column):
        return read_training_table(
            pd.DataFrame({"SaleDate": column, "y": [1.5, 2]}), TableOptions("y")
        ).features

    assert_array_equal(features(written), features(["2024-12-31", "2025-01-02"]))
