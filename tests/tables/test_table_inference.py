"""What training makes of columns and targets, and the flags that overrule it."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lit_d2l.data.tables import Schema, Table, TableOptions, read_training_table
from lit_d2l.errors import UsageError


def read(columns: dict, target: str = "y", **options) -> Table:
    """The columns, behind a filler number and beside a target unless they bring their own."""
    filler = np.arange(len(next(iter(columns.values())))) + 0.5
    frame = pd.DataFrame({"filler": filler, target: filler, **columns})
    return read_training_table(frame, TableOptions(target, **options))


@pytest.mark.parametrize(
    ("name", "values", "task", "classes"),
    [
        ("y", [0, 1, 1], "binary", ["0", "1"]),
        ("y", [1.0, -1.0, -1.0], "binary", ["-1", "1"]),
        ("y", [True, True, False], "binary", ["False", "True"]),
        ("y", ["Yes", "yes ", "Yes", "No"], "binary", ["No", "Yes"]),
        ("y", ["ham", "ham", "bad"], "binary", ["ham", "bad"]),
        ("y", ["fraud", "fraud", "no fraud"], "binary", ["no fraud", "fraud"]),
        ("y", list(range(10)) * 5, "multiclass", list("0123456789")),
        ("y", ["b", "None", "a"], "multiclass", ["a", "b", "None"]),
        ("y", pd.Categorical([10, 2, 30]), "multiclass", ["2", "10", "30"]),
        ("cover_type", [1, 2, 12] * 5, "multiclass", ["1", "2", "12"]),
        ("y", list(range(21)) * 5, "regression", []),
        ("y", [0] * 50 + [1] * 30 + [2] * 12 + [3] * 4 + [4], "regression", []),
        ("y", [3, 4, 5, 6, 7, 8] * 5, "regression", []),
        ("y", ["$1,200", "$15.50", "$3"], "regression", []),
        ("y", [1e300, -1e300, 1e-300], "regression", []),
    ],
)
def test_the_task(name, values, task, classes):
    schema = read({name: values}, name).schema
    assert (schema.task, schema.classes) == (task, classes)


def test_flags_overrule_the_task_and_the_notes_say_so():
    digits = {"y": [0, 1, 2] * 5}
    assert "--data.task regression" in read(digits).notes[0]
    assert read(digits, task="regression").target.dtype == np.float64
    table = read({"y": ["Yes", "No", "No"]}, positive="no")
    assert (table.schema.classes, table.target.tolist()) == (["Yes", "No"], [0, 1, 1])


def test_rows_without_a_target_are_counted_and_teach_nothing():
    table = read({"y": [1.5, None, -200, 4], "c": ["a", "lost", "lost", "b"]}, missing=[-200])
    assert (table.rows.tolist(), table.schema.levels) == ([0, 3], [["a", "b"]])
    assert "left out 2 rows without a target" in table.notes


def test_na_is_missing_except_among_country_codes():
    table = read({"quality": ["Gd", "TA", "NA", "None"], "country": ["US", "DE", "NA", ""]})
    assert table.schema.levels == [["Gd", "None", "TA"], ["DE", "NA", "US"]]
    assert table.features[:, 1:].T.tolist() == [[0, 2, 3, 1], [2, 0, 1, 3]]


def test_useless_columns_are_dropped_with_a_reason():
    rows = range(20)
    table = read(
        {
            "order_id": list(rows),
            "rowID": list(rows),
            "same": [7] * 20,
            "blank": [None] * 20,
            "mail": [f"user{row}@example.org" for row in rows],
        }
    )
    assert (table.schema.id, table.schema.sources) == ("order_id", ["filler"])
    assert table.notes[2:] == [
        "dropped (another id): 'rowID'",
        "dropped (constant): 'same'",
        "dropped (empty): 'blank'",
        "dropped (text that differs in nearly every row): 'mail'",
    ]


def test_a_column_that_counts_up_is_a_feature_unless_named_as_an_id():
    frame = pd.DataFrame({"x": range(9), "y": np.arange(9) / 2})
    assert read_training_table(frame, TableOptions("y")).schema.sources == ["x"]


def test_the_commonest_levels_come_first():
    table = read({"c": ["d"] * 5 + ["b"] * 4 + ["c", "a", None]}, max_levels=2)
    assert table.schema.levels == [["b", "d", "a", "c"]]
    assert table.features[:, 1].tolist() == [1] * 5 + [0] * 4 + [3, 2, 4]


def test_a_stray_word_among_numbers_is_an_error_but_a_short_scale_is_a_category():
    stray = {"x": [*map(str, range(20)), "about 3"]}
    with pytest.raises(UsageError, match="column 'x', data row 21: 'about 3' is not a number"):
        read(stray)
    assert_array_equal(read(stray, missing=["about 3"]).features[:, 1], [*range(20), np.nan])
    assert read({"x": ["0", "1", "2", "3+"] * 2}).schema.levels == [["0", "1", "2", "3+"]]


def test_one_unit_is_stripped_and_two_are_never_mixed():
    assert read({"x": ["5%", "12.5 %"]}).features[:, 1].tolist() == [5, 12.5]
    for cells in (["5 kg", "500 g"], ["5k", "500"]):
        with pytest.raises(UsageError, match="is not a number"):
            read({"x": cells}, numbers=["x"])


def test_a_suspected_missing_code_needs_the_flag():
    sensor = [*np.linspace(1, 9, 20), -200, -200, -200]
    columns = {"a": sensor, "b": sensor[::-1]}
    with pytest.raises(UsageError, match=r"--data.missing '\[-200\]'"):
        read(columns)
    assert np.isnan(read(columns, missing=[-200]).features).sum() == 6
    assert (read(columns, missing=[]).features == -200).sum() == 6
    assert (read({"a": sensor}).features == -200).sum() == 3


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%b %d, %Y %H:%M",
    ],
)
def test_dates(form):
    moments = [datetime(2024, 3, 2, 6, 30), datetime(2023, 12, 25, 18), datetime(2024, 1, 5)]
    table = read({"when": [moment.strftime(form) for moment in moments] + ["?"]})
    expected = [
        [(m - datetime(1970, 1, 1)) / timedelta(1), m.month, m.day, m.weekday(), m.hour + m.minute / 60]
        for m in moments
    ]
    assert_allclose(table.features[:, 1:], [*expected, [np.nan] * 5], rtol=1e-12)
    assert (table.schema.sources, table.times) == (["filler"] + ["when"] * 5, None)


def test_ambiguous_dates_need_the_flag():
    columns = {"when": ["01/02/1970", "01/03/1970"]}
    with pytest.raises(UsageError, match=r"'01/02/1970'.*--data\.day_first"):
        read(columns)
    assert read(columns, day_first=True).times.tolist() == [31, 59]
    assert read(columns, day_first=False).times.tolist() == [1, 2]
    with pytest.raises(UsageError, match="'02/14/1970' is not a date with the day first"):
        read({"when": ["13/02/1970", "02/14/1970"]})


def test_numbers_that_are_declared_dates():
    assert read({"when": [19700103, 19700102]}, dates=["when"]).times.tolist() == [2, 1]
    assert read({"when": [25569, 25570.5]}, dates=["when"]).times.tolist() == [0, 1.5]


def test_roles():
    columns = {
        "Shop": ["b", "a", "B "],
        "Week": [3, 1, 2],
        "Zip": [10, 20, 10],
        "ref": [5, 5, 6],
        "x": [1, 2, 3],
    }
    table = read(columns, group="shop", time="week", categories=["zip"], id="ref", drop=["x"])
    assert table.schema.sources == ["filler", "Week", "Zip"]
    assert (table.groups.tolist(), table.times.tolist()) == ([0, 1, 0], [3, 1, 2])
    assert table.ids.tolist() == ["5", "5", "6"]
    assert Schema.from_dict(json.loads(json.dumps(table.schema.to_dict()))) == table.schema


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": ["colur"]}, "--data.drop: .* did you mean 'colour'"),
        ({"drop": "colour"}, "takes a list"),
        ({"drop": ["y"]}, "names the target"),
        ({"drop": ["filler", "colour", "x"]}, "no column to learn from"),
        ({"numbers": ["x"], "categories": ["x"]}, "in both"),
        ({"time": "colour"}, "needs dates or numbers"),
        ({"time": "x"}, "data row 2: .* no place"),
        ({"task": "binary"}, "need a binary target"),
        ({"task": "regression"}, "'a' is not a number"),
        ({"task": "regresion"}, "did you mean 'regression'"),
        ({"missing": ["a", "b"]}, "is always 'c'"),
        ({"missing": ["a"], "positive": "d"}, "no class 'd'"),
        ({"max_levels": 0}, "at least 1"),
        ({"separator": "::"}, "one character"),
        ({"encoding": "utf-9"}, "unknown"),
    ],
)
def test_wrong_flags_name_the_cause(options, message):
    with pytest.raises(UsageError, match=message):
        read({"colour": ["red", "red", "blue"], "x": [1, None, 3], "y": ["a", "b", "c"]}, **options)


@pytest.mark.parametrize("cells", [["18.00.00", "19.00.00"], ["1.2.10", "1.3.11"]])
def test_clock_times_and_versions_are_not_dates(cells):
    assert read({"x": cells * 2}).schema.levels == [cells]
