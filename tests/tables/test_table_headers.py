"""Tables with no row of names or with several, and the merged cells and hidden sheets of workbooks."""

from dataclasses import replace
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lit_d2l.data.tables import Schema, TableOptions, read_table_like, read_training_table
from lit_d2l.errors import UsageError

RANDOM = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RANDOM.uniform(1, 9, (30, 4)).round(2))
LEVELS = pd.DataFrame(RANDOM.choice(["low", "med", "high"], (30, 4)))
WITHOUT_NAMES = {
    "numbers": NUMBERS,
    "numbers and a class": pd.concat([NUMBERS.iloc[:, :3], LEVELS[3]], axis=1),
    "categories": LEVELS,
    "ratings that begin 1, 2, 3, 4": pd.DataFrame([[1, 2, 3, 4], *RANDOM.integers(1, 5, (29, 4))]),
    "gaps in the first row": NUMBERS.mask((np.arange(30) == 0)[:, None] & (np.arange(4) > 1)),
}
SECOND = TableOptions("column_2")


@pytest.fixture
def saved(tmp_path):
    def save(content, header=False, sep=","):
        text = content if isinstance(content, str) else content.to_csv(index=False, header=header, sep=sep)
        (tmp_path / "table.data").write_text(text)
        return tmp_path / "table.data"

    return save


def features(source, schema: Schema, labelled: bool = False) -> np.ndarray:
    return np.concatenate([chunk.features for chunk in read_table_like(source, schema, labelled)])


@pytest.mark.parametrize("kind", WITHOUT_NAMES)
def test_a_file_without_names_loses_no_row(saved, kind):
    frame = WITHOUT_NAMES[kind]
    named = frame.rename(columns=lambda place: f"column_{place + 1}")
    expected = read_training_table(named, SECOND)
    table = read_training_table(saved(frame), SECOND)
    assert table.schema.columns == expected.schema.columns
    assert_array_equal(table.target, expected.target)
    assert_array_equal(table.features, expected.features)
    assert "no header row" in table.notes[0]

    for later in (frame, frame.drop(columns=1), frame.iloc[:1].drop(columns=1)):
        assert_array_equal(features(saved(later), table.schema), table.features[: len(later)])
    assert_array_equal(features(saved(frame), table.schema, labelled=True), table.features)
    assert_array_equal(features(saved(named.iloc[:, ::-1], header=True), table.schema), table.features)
    assert_array_equal(features(frame, table.schema), table.features)


@pytest.mark.parametrize("kind", ["numbers", "numbers and a class", "categories"])
def test_a_wrong_target_is_told_that_there_are_no_names(saved, kind):
    frame = WITHOUT_NAMES[kind]
    for target in ("y", str(frame.iloc[0, 3]), "column_5"):
        with pytest.raises(UsageError, match=r"no header row.* column_1 to column_4.*--data\.header true"):
            read_training_table(saved(frame), TableOptions(target))


@pytest.mark.parametrize(
    "names", [[0, 1, 2, 3], [1990, 2000, 2005, 2020], ["a", 10, 25, 50], [400.5, 402.5, 404.5, 406.5]]
)
def test_numbers_may_be_names(saved, names):
    path = saved(NUMBERS, header=names)
    assert read_training_table(path, TableOptions(str(names[3]))).target.tolist() == NUMBERS[3].tolist()
    with pytest.raises(UsageError, match=rf"no column 'y'; choose from '{names[0]}'"):
        read_training_table(path, TableOptions("y"))


def test_the_flag_overrules_either_way(saved):
    table = read_training_table(saved(NUMBERS), TableOptions(str(NUMBERS.iloc[0, 3]), header=True))
    assert table.target.tolist() == NUMBERS[3].tolist()[1:]
    path = saved(LEVELS, header=list("abcd"))
    with pytest.raises(UsageError, match=r"no column 'column_2'.*--data\.header false"):
        read_training_table(path, SECOND)
    table = read_training_table(path, replace(SECOND, header=False))
    assert len(table.rows) == len(features(path, table.schema)) == 31


def test_later_columns_that_cannot_be_placed_are_refused(saved):
    schema = read_training_table(saved(NUMBERS), SECOND).schema
    with pytest.raises(UsageError, match="no header row and 2 columns, where training had 4"):
        features(saved(NUMBERS[[0, 2]]), schema)
    with pytest.raises(UsageError, match="lacks 1 column, 'column_2'"):
        features(saved(NUMBERS[[0, 2, 3]]), schema, labelled=True)
    with pytest.raises(UsageError, match="the training table had no header row"):
        features(saved(NUMBERS, header=list("abcd")), schema)
    schema = read_training_table(saved(NUMBERS, header=list("abcd")), TableOptions("d")).schema
    with pytest.raises(UsageError, match="no header row, but the training table had one"):
        features(saved(NUMBERS), schema)


def test_one_column_too_few_may_be_the_id(saved):
    frame = pd.DataFrame({"id": range(500, 530), "a": NUMBERS[0], "b": NUMBERS[1], "y": [0, 1] * 15})
    schema = read_training_table(saved(frame), TableOptions("column_4")).schema
    assert_array_equal(features(saved(frame.drop(columns="y")), schema), NUMBERS[[0, 1]])
    with pytest.raises(UsageError, match="may be the target or the id"):
        features(saved(frame.drop(columns="id")), schema)


def test_aligned_columns_with_quoted_names_and_comments(saved):
    rows = [
        f'{row + 10.5}   {row % 3 + 4}  {"?" if row == 1 else row * 9:>6}\t"ford, mk {row % 2}"'
        for row in range(9)
    ]
    path = saved("\n".join(["# cars of 1970", *rows]))
    for separator in (None, " "):
        table = read_training_table(path, TableOptions("column_1", separator=separator))
        assert table.target.tolist() == [row + 10.5 for row in range(9)]
        assert_array_equal(table.features[:3], [[4, 0, 0], [5, np.nan, 1], [6, 18, 0]])
        assert table.schema.levels == [["ford, mk 0", "ford, mk 1"]]
        assert_array_equal(features(path, table.schema), table.features)
    with pytest.raises(UsageError, match=r"row 10: .* 2 cells where 4"):
        read_training_table(saved("\n".join([*rows, "1  2"])), TableOptions("column_1"))


def test_spaces_do_not_split_the_cells_of_other_files(saved):
    table = read_training_table(saved("Room 1\t5.5\nRoom 2\t6.5\n" * 5), SECOND)
    assert table.schema.levels == [["Room 1", "Room 2"]]
    table = read_training_table(saved("a b y\n1  2.5\n2 7 3.5\n"), TableOptions("y", separator=" "))
    assert_array_equal(table.features, [[1, np.nan], [2, 7]])
    table = read_training_table(saved(" a y\n0 5 2.5\n1 6 3.5\n"), TableOptions("y", separator=" "))
    assert (table.ids.tolist(), table.features.tolist()) == (["0", "1"], [[5], [6]])


def test_a_space_before_a_quote_late_in_a_file(saved):
    path = saved("y, town\n" + "1.5, Oslo\n" * 300_000 + '2.5, "Paris, TX"\n3.5, Oslo\n')
    table = read_training_table(path, TableOptions("y"))
    assert table.schema.levels == [["Oslo", "Paris, TX"]]
    assert table.target.tolist() == [1.5] * 300_000 + [2.5, 3.5]


ANSWERS = [f"{900 + n},{n % 5},{n % 3},{'Jam' * (n % 2)},{['Male', 'Female'][n % 4 > 1]}" for n in range(20)]
SURVEYS = {
    "SurveyMonkey": (
        ["Respondent ID,Rank,,Spread,Gender", ",Tea,Coffee,Jam,Response"],
        ["Rank: Tea", "Rank: Coffee", "Spread"],
    ),
    "Qualtrics": (
        [
            "ResponseId,Q1,Q2,Q3,Gender",
            "Response ID,Tea?,Coffee?,Jam?,Gender",
            ",".join(['"{""ImportId"":""Q""}"'] * 5),
        ],
        ["Q1", "Q2", "Q3"],
    ),
    "questions alone": (
        ["ResponseId,Q1,Q2,Q3,Gender", "Response ID,Tea?,Coffee?,Jam?,What is your gender?"],
        ["Q1", "Q2", "Q3"],
    ),
    "groups above the names": (
        ["Respondent ID,Morning,,,About you", ",Tea,Coffee,Spread,Gender"],
        ["Tea", "Coffee", "Spread"],
    ),
}


@pytest.mark.parametrize("tool", SURVEYS)
def test_further_header_rows_are_no_answers(saved, tool):
    header, names = SURVEYS[tool]
    table = read_training_table(saved("\n".join(header + ANSWERS)), TableOptions("Gender"))
    assert (table.schema.sources, sorted(table.schema.classes)) == (names, ["Female", "Male"])
    assert table.ids.tolist() == [str(900 + n) for n in range(20)]
    assert table.features.tolist() == [[n % 5, n % 3, 1 - n % 2] for n in range(20)]
    assert features(saved("\n".join(header + ANSWERS[:1])), table.schema).tolist() == [[0, 0, 1]]


def test_questions_above_categories_alone(saved):
    header = "Q1,Q2\nDo you like tea?,Where do you live?\n"
    table = read_training_table(saved(header + "Yes,Bern\nNo,Oslo\n" * 9), TableOptions("Q1"))
    assert (table.schema.classes, table.schema.levels) == (["No", "Yes"], [["Bern", "Oslo"]])
    assert features(saved(header + "Yes,Oslo\n"), table.schema).tolist() == [[1]]


def test_years_above_numbers_of_their_size(saved):
    rows = "".join(f"land {n},{n * 97},{n * n}\n" for n in range(50))
    path = saved("country,2019,2020\n" + rows)
    assert read_training_table(path, TableOptions("2020")).target.tolist() == [n * n for n in range(50)]
    with pytest.raises(UsageError, match="choose from 'country', '2019', '2020'"):
        read_training_table(path, TableOptions("y"))


@pytest.mark.parametrize("separator", [";", "\t", "  "])
def test_decimal_commas_without_names(saved, separator):
    text = NUMBERS.to_csv(index=False, header=False, sep=";", decimal=",").replace(";", separator)
    assert read_training_table(saved(text), SECOND).target.tolist() == NUMBERS[1].tolist()


def test_an_unusual_first_row_is_still_data(saved):
    text = "name,age,town,y\nAnn,refused,Oslo,yes\n" + "".join(
        f"B{n},{n},Oslo,{['yes', 'no'][n % 2]}\n" for n in range(20)
    )
    assert len(read_training_table(saved(text), TableOptions("y", junk="missing")).rows) == 21


def workbook(path, rows, merged=(), hidden_rows=()):
    book = openpyxl.Workbook()
    for sheet, content in ((book.active, hidden_rows), (book.create_sheet("Data"), rows)):
        for row in content:
            sheet.append(row)
    for cells in merged:
        book["Data"].merge_cells(cells)
    book.active = 1
    book["Sheet"].sheet_state = "hidden"
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


def as_format_1(schema: Schema) -> Schema:
    return Schema.from_dict({key: value for key, value in schema.to_dict().items() if key != "full_layout"})


@pytest.mark.parametrize("below", [["width", "depth"], [2023, 2024]])
def test_merged_cells_in_the_header_and_down_a_column(tmp_path, below):
    rows = [
        ["Flats"],
        ["town", "size", None, "price"],
        [None, *below],
        ["Bern", 1, 5, 1.5],
        [None, 2, 6, 2.5],
    ]
    rows += [["Oslo", 3, 7, 3.5], [None, 4, 8, 4.5]]
    merged = ["B2:E2", "B3:B4", "C3:D3", "E3:E4", "B5:B6"]
    path = workbook(tmp_path, [[], *([None, *row] for row in rows)], merged)
    table = read_training_table(path, TableOptions("price"))
    assert table.schema.sources == [f"size: {below[0]}", f"size: {below[1]}", "town"]
    expected = [[1, 5, 0], [2, 6, 0], [3, 7, 1], [4, 8, 2]]  # the last town is blank, and not merged
    assert table.features.tolist() == features(path, table.schema).tolist() == expected
    for name in (f"size: {below[1]}", str(below[1])):
        assert read_training_table(path, TableOptions(name)).target.tolist() == [5, 6, 7, 8]


def test_a_merged_name_is_numbered_and_a_format_1_schema_fills_nothing(tmp_path):
    rows = [["town", "size", None, "y"], ["Bern", 1, 5, 1.5], [None, 2, 6, 2.5], ["Oslo", 3, 7, 3.5]]
    path = workbook(tmp_path, rows, ["B1:C1", "A2:A3"])
    assert read_training_table(path, TableOptions("y")).schema.sources == ["size", "size 2", "town"]
    schema = read_training_table(path, TableOptions("y", drop=["size 2"])).schema
    assert features(path, schema)[:, 1].tolist() == [0, 0, 1]
    assert features(path, as_format_1(schema))[:, 1].tolist() == [0, 2, 1]


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    path = workbook(tmp_path, [["x", "y"], [1, 1.5], [2, 2.5]], hidden_rows=[["z", "y"], [7, 7.5], [8, 8.5]])
    assert read_training_table(path, TableOptions("y")).target.tolist() == [1.5, 2.5]
    with pytest.raises(UsageError, match=r"hidden sheets \('Sheet'\) .*--data\.sheet"):
        read_training_table(path, TableOptions("z"))
    schema = read_training_table(path, TableOptions("y", sheet="sheet")).schema
    assert features(path, schema).tolist() == [[7], [8]]


def test_a_sheet_without_names_and_with_times(tmp_path):
    rows = [[time(22, 15), 1.5, timedelta(hours=26)], [time(6), 2.5, timedelta(minutes=1)]]
    table = read_training_table(workbook(tmp_path, rows), SECOND)
    assert table.features.tolist() == [[22.25, 93600], [6, 60]]
