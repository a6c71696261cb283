"""Times, durations, junk among numbers, and codes that only look like numbers."""

from datetime import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lit_d2l.data.tables import (
    Schema,
    TableOptions,
    read_table_like,
    read_training_table,
    records,
)
from lit_d2l.errors import UsageError

Y = TableOptions("y")
JUNK = TableOptions("y", junk="missing")


def frame(cells) -> pd.DataFrame:
    return pd.DataFrame({"y": np.arange(len(cells)) + 0.5, "x": cells})


def saved(folder: Path, table: pd.DataFrame, suffix: str = "csv") -> Path:
    write = {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[suffix]
    write(folder / f"table.{suffix}", index=False)
    return folder / f"table.{suffix}"


def later(source, schema: Schema) -> np.ndarray:
    return np.concatenate([chunk.features[:, 0] for chunk in read_table_like(source, schema)])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["22:15", "0:30", "?", "09:00:36"], [22.25, 0.5, np.nan, 9.01]),
        (["10:15 PM", "12:30 a.m.", "12 pm"], [22.25, 0.5, 12]),
        (["5pm", "6pm"], [17, 18]),
        ([time(22, 15), time(0, 30)], [22.25, 0.5]),
        (["1:02:06", "100:00:00", "-0:30:00"], [1.035, 100, -0.5]),
        (["59:30", "1:02:03", "3:45"], [59.5, 62.05, 3.75]),
        (["1:30.6", "2:00"], [1.51, 2]),
        (["2h 50m", "19h", "45 min", "1 hr, 30 secs", "1,5 h", "0"], [10200, 68400, 2700, 3630, 5400, 0]),
        (["PT2H50M", "PT1.5H", "P1DT170M", "P2W"], [10200, 5400, 96600, 1209600]),
        (["0 days 20:24:00", "-1 days +23:00:00", "1 day, 0:00:01.5"], [73440, -3600, 86401.5]),
        (["1 day", "3 days"], [1, 3]),
        (["45 minutes", "5 minutes"], [45, 5]),
        (["19h", "2h"], [19, 2]),
    ],
)
def test_times_and_durations_are_numbers(cells, values):
    table = read_training_table(frame(cells), Y)
    assert_allclose(table.features[:, 0], values)
    assert_allclose([later(frame([cell]), table.schema)[0] for cell in cells], values)


@pytest.mark.parametrize("cells", [["5M", "12M"], ["P1M", "P3M"], ["1 year", "2 months"], ["3:2", "1:0"]])
def test_what_has_no_fixed_length_is_a_category(cells):
    assert read_training_table(frame(cells * 3), Y).schema.category_names == ["x"]


def test_a_later_duration_is_converted_to_the_training_unit_and_needs_one_of_its_own():
    minutes = read_training_table(frame(["45 min", "5 min"]), Y).schema
    assert later(frame(["2h 50m", "7"]), minutes).tolist() == [170, 7]
    assert later(frame(pd.to_timedelta([90], "s")), minutes).tolist() == [1.5]
    with pytest.raises(UsageError, match="'2220' is not a time"):
        later(frame([2220]), read_training_table(frame(["22:20", "10:00"]), Y).schema)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (pd.to_timedelta([73440, None, -5, 200000.25], "s"), [73440, np.nan, -5, 200000.25]),
        (pd.to_timedelta([1, 3], "D"), [86400, 259200]),
        ([time(22, 15), None, time(6)], [22.25, np.nan, 6]),
    ],
)
def test_a_model_of_a_frame_reads_that_frames_file(tmp_path, suffix, cells, values):
    table = read_training_table(frame(cells), Y)
    assert_allclose(table.features[:, 0], values)
    assert_allclose(later(saved(tmp_path, frame(cells), suffix), table.schema), values)


def test_a_duration_may_be_the_target():
    table = read_training_table(frame(["2h 50m", "19h", "5m"]), TableOptions("x"))
    assert table.target.tolist() == [10200, 68400, 300]
    assert "the target in seconds" in table.notes[-1]


def test_junk_is_refused_with_the_flag_that_makes_it_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 512)
    rows = np.arange(4000)
    path = saved(tmp_path, frame([f"{row} {'kmpl' if row % 50 else 'km/kg'}" for row in rows]))
    with pytest.raises(UsageError, match=r"'0 km/kg' is not a number in kmpl.*--data\.junk missing"):
        read_training_table(path, Y)
    table = read_training_table(path, JUNK)
    chunks = list(read_table_like(path, Schema.from_dict(table.schema.to_dict())))
    assert len(chunks) > 1
    for read in ([table], chunks):
        features = np.concatenate([chunk.features[:, 0] for chunk in read])
        assert_array_equal(features, np.where(rows % 50, rows, np.nan))
        assert [note for chunk in read for note in chunk.notes if "junk" in note] == [
            "took 80 cells of 'x' as missing (--data.junk), such as '0 km/kg'"
        ]


def test_varied_junk_among_few_values_but_not_a_common_level():
    table = read_training_table(frame(["1", "2"] * 20 + ["oops", "ask", "x"]), JUNK)
    assert_array_equal(table.features[:, 0], [1, 2] * 20 + [np.nan] * 3)
    assert read_training_table(frame(["0", "1", "2", "3+"] * 9), JUNK).schema.category_names == ["x"]


def test_junk_among_dates_and_in_the_target():
    table = read_training_table(frame(["1970-01-02", "1970-01-03"] * 9 + ["soon"]), JUNK)
    assert_array_equal(table.features[:, 0], [1, 2] * 9 + [np.nan])
    digits = frame([*"0123456789" * 3, "x"])
    table = read_training_table(digits, TableOptions("x", junk="missing"))
    (again,) = read_table_like(digits, table.schema, labelled=True)
    assert table.target.tolist() == again.target.tolist() == list(range(10)) * 3
    assert table.notes[-1].startswith("took 1 cell of 'x'")


def test_versions_that_differ_in_a_final_zero_stay_apart(tmp_path):
    path = saved(tmp_path, frame(["1.1", "1.10", "1.2", "2.0", "2"] * 2))
    as_target, as_feature = (read_training_table(path, TableOptions(name)) for name in "xy")
    assert as_target.schema.classes == as_feature.schema.levels[0] == ["1.1", "1.10", "1.2", "2"]
    assert as_target.target.tolist() == later(path, as_feature.schema).tolist() == [0, 1, 2, 3, 3] * 2
    with pytest.raises(UsageError, match="lost a final 0"):
        later(pd.read_csv(path), as_feature.schema)


def test_a_final_zero_alone_makes_no_new_level_and_no_category():
    schema = read_training_table(frame(["0.10", "0.5"] * 2), TableOptions("y", categories=["x"])).schema
    assert (
        later(frame([0.1, 0.5]), schema).tolist() == later(frame(["0.1", "0.50"]), schema).tolist() == [0, 1]
    )
    prices = read_training_table(frame(["1.1", "1.10", "1.05", "2.99"] * 2), Y)
    assert prices.features[:4, 0].tolist() == [1.1, 1.1, 1.05, 2.99]


@pytest.mark.parametrize("suffix", [None, "csv", "parquet"])
def test_long_codes_keep_their_identity(tmp_path, suffix):
    shops = np.arange(30) % 10
    table = frame(1234567890123456789 + shops)
    source = saved(tmp_path, table, suffix) if suffix else table
    trained = read_training_table(source, Y)
    assert trained.features[:, 0].tolist() == later(table, trained.schema).tolist() == shops.tolist()
    assert read_training_table(source, TableOptions("x")).target.tolist() == shops.tolist()


def test_long_numbers_that_differ_as_floats_stay_numbers():
    nanoseconds = 1_700_000_000_000_000_001 + 10**9 * np.arange(9)
    assert_allclose(read_training_table(frame(nanoseconds), Y).features[:, 0], nanoseconds, rtol=1e-15)
