"""One table, saved in many ways, always gives the same values."""

import gzip
import os
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from lit_d2l.data.tables import (
    TableOptions,
    limits,
    read_table_like,
    read_training_table,
    records,
    text_files,
)
from lit_d2l.errors import UsageError

TEXT = """\
id,size,town,price
007,1.5,Köln,1200
008,-2.25,Oslo,30
009,,Köln,4.5
010,1234.5,Oslo,6
"""
FEATURES = [[1.5, 0], [-2.25, 1], [np.nan, 0], [1234.5, 1]]
PRICES = [1200, 30, 4.5, 6]
HEADER, BODY = TEXT.split("\n", 1)
GERMAN = TEXT.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame(
    {
        "id": ["007", "008", "009", "010"],
        "size": [1.5, -2.25, None, 1234.5],
        "town": ["Köln", "Oslo", "Köln", "Oslo"],
        "price": PRICES,
    }
)
PRICE = TableOptions("price")

SAVED_AS = {
    "plain": TEXT,
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands commas": TEXT.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "minus sign": TEXT.replace("-", "−"),
    "brackets": TEXT.replace("-2.25", "(2.25)"),
    "trailing minus": TEXT.replace("-2.25", "2.25-"),
    "question mark": TEXT.replace(",,", ",?,"),
    "space for a number": TEXT.replace(",,", ", ,"),
    "spreadsheet error": TEXT.replace(",,", ",#DIV/0!,"),
    "infinity": TEXT.replace(",,", ",inf,"),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace(",", "\t").encode("utf-16"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": TEXT.replace("\n", "\r"),
    "no final line end": TEXT.rstrip(),
    "title": "Price,,,\n,,,\n" + TEXT,
    "comments": "# Exported: 2024-09-13\n\n# By: us, them\n" + TEXT + "# End\n",
    "separator line": "sep=;\n" + GERMAN,
    "units": f"{HEADER}\n,m²,,EUR\n{BODY}",
    "total": TEXT + "Total,1233.75,,1240.5\n",
    "empty rows": TEXT.replace("\n009", "\n,,,\n\n  \n009") + ",,,\n",
    "empty column": TEXT.replace("\n", ",\n"),
    "separator ends the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator ends the header": HEADER + ",\n" + BODY,
    "spaces": TEXT.replace(",", ", "),
    "spaces before quotes": TEXT.replace(",", ", ").replace("Oslo", '"Oslo"').replace("1200", '"1,200"'),
    "aligned": "  " + TEXT.replace(",,", ",?,").replace(",", "   ").replace("\n0", " \n 0"),
    "single spaces": TEXT.replace(",,", ",?,").replace(",", " "),
    "runs of tabs": TEXT.replace(",,", ",?,").replace(",", "\t").replace("\tOslo", "\t\tOslo"),
    "numpy's header": "# " + TEXT.replace(",,", ",nan,").replace(",", " "),
    "aligned below a title": "Flats sold in the year 2024\n\n" + TEXT.replace(",,", ",?,").replace(",", "  "),
    "header case": HEADER.upper() + "\n" + BODY,
    "level case": TEXT.replace("-2.25,Oslo", "-2.25, oslo "),
    "decomposed accent": TEXT.replace(",,Köln", ",,Ko\u0308ln"),
}


def saved(folder: Path, content: str | bytes, name: str = "table.csv") -> Path:
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def assert_is_the_table(path: Path) -> None:
    trained = read_training_table(path, PRICE)
    (later,) = read_table_like(path, read_training_table(FRAME, PRICE).schema, labelled=True)
    for table in (trained, later):
        assert_array_equal(table.features, FEATURES)
        assert table.target.tolist() == PRICES
        assert table.ids.tolist() == ["007", "008", "009", "010"]
        assert table.rows.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_files(tmp_path, form):
    assert_is_the_table(saved(tmp_path, SAVED_AS[form]))


def test_parquet_and_gzip(tmp_path):
    FRAME.set_axis([5, 3, 9, 1]).to_parquet(tmp_path / "table.PARQUET")
    assert_is_the_table(tmp_path / "table.PARQUET")
    assert_is_the_table(saved(tmp_path, gzip.compress(TEXT.encode()), "table.csv.gz"))


def test_the_sheet_with_the_target_is_read(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["Sales"], "on": [date(2024, 1, 2)]}).to_excel(book, sheet_name="Cover")
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=70, startcol=1)
        FRAME.assign(price=[1.5, 2, 3, 4]).to_excel(book, sheet_name="Old", index=False)
    assert_is_the_table(path)
    assert read_training_table(path, TableOptions("price", sheet="old")).target.tolist() == [1.5, 2, 3, 4]
    with pytest.raises(UsageError, match="did you mean 'Data'"):
        read_training_table(path, TableOptions("price", sheet="Date"))


def test_a_named_encoding_is_used_and_a_later_file_may_be_utf8(tmp_path):
    text = TEXT.replace("Köln", "Омск")
    options = TableOptions("price", encoding="windows-1251")
    schema = read_training_table(saved(tmp_path, text.encode("cp1251")), options).schema
    assert schema.levels == [["Oslo", "Омск"]]
    for encoding in ("cp1251", "utf-8"):
        (later,) = read_table_like(saved(tmp_path, text.encode(encoding)), schema)
        assert later.features[:, 1].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("decimal", "sizes"), [(".", [1.234, 2.5]), (",", [1234, 2500])])
def test_an_ambiguous_mark_needs_the_flag_once(tmp_path, decimal, sizes):
    path = saved(tmp_path, "size;price\n1.234;5\n2.500;7\n")
    with pytest.raises(UsageError, match=r"'1\.234'.*--data\.decimal"):
        read_training_table(path, PRICE)
    table = read_training_table(path, TableOptions("price", decimal=decimal))
    assert table.features[:, 0].tolist() == sizes
    assert next(read_table_like(path, table.schema)).features[:, 0].tolist() == sizes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        (HEADER, "no rows"),
        (TEXT.replace("price", "prices"), "did you mean 'prices'"),
        (TEXT.replace("town", "size"), "several columns named 'size'"),
        (TEXT.replace("1200", "1,200"), "row 2: .* 5 cells where 4"),
        (TEXT.replace(",30", ""), "row 3: .* 3 cells where 4"),
        (HEADER + "\n" + BODY.replace("\n", ",1\n"), "5 cells a row under 4 names"),
        (TEXT.replace(",30", ',"30'), "quote that never closes"),
        (b"\x81\x8d\xff\x00" * 9, "as text"),
        (b"PAR1 and no more", "cannot read"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
        ("price," + ",".join(f"x{i}" for i in range(limits.MAX_COLUMNS)) + "\n1", "limit of 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_broken_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read_training_table(saved(tmp_path, content), PRICE)


def test_a_class_given_as_the_target_does_not_make_its_row_the_header(tmp_path):
    path = saved(tmp_path, "colour,kind\nred,ham\nred,spam\nblue,ham\nblue,spam\nred,ham\n")
    with pytest.raises(UsageError, match="no column 'spam'; choose from 'colour', 'kind'"):
        read_training_table(path, TableOptions("spam"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"no file .*absent\.csv"):
        read_training_table(tmp_path / "absent.csv", PRICE)


def test_too_many_cells_are_refused_before_they_are_read(tmp_path):
    path = saved(tmp_path, "size,price\n" + "1,2\n" * 1_100_000)
    os.truncate(path, 4 * limits.MAX_CELLS)  # a sparse file, which takes no space
    with pytest.raises(UsageError, match="limit of 500,000,000 cells"):
        read_training_table(path, PRICE)


def test_a_sheet_with_a_far_off_cell_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr(
            "xl/worksheets/sheet1.xml", '<worksheet><c r="A1"></c><c r="XFD1048576"><v>1</v></c></worksheet>'
        )
    with pytest.raises(UsageError, match="limit of 50,000,000 cells"):
        read_training_table(tmp_path / "book.xlsx", PRICE)


def real_file(name: str) -> Path:
    path = Path(os.environ.get("LIT_D2L_DATA", ""), name)
    if not path.is_file():
        pytest.skip(f"$LIT_D2L_DATA lacks {name}")
    return path


def test_the_house_files_give_the_textbooks_331_features():
    path = real_file("kaggle_house_pred_train.csv")
    table = read_training_table(path, TableOptions("SalePrice"))
    schema = table.schema
    assert (schema.id, len(schema.number_names), len(schema.category_names)) == ("Id", 36, 43)
    assert 36 + sum(len(levels) + 1 for levels in schema.levels) == 331
    assert_array_equal(table.features[:, :36], pd.read_csv(path)[schema.number_names])
    (test,) = read_table_like(real_file("kaggle_house_pred_test.csv"), schema)
    assert test.features.shape == (1459, 79)


@pytest.mark.parametrize(
    ("name", "target", "task", "id_", "time"),
    [
        ("student_por.csv", "G3", "regression", None, None),
        ("telco_churn.csv", "Churn", "binary", "customerID", None),
        ("seoul_bike.csv", "Rented Bike Count", "regression", None, "Date"),
    ],
)
def test_real_tables_need_only_their_target(name, target, task, id_, time):
    table = read_training_table(real_file(name), TableOptions(target))
    assert (table.schema.task, table.schema.id, table.time_column) == (task, id_, time)


def test_nan_in_a_parquet_target_is_missing(tmp_path):
    pq.write_table(pa.table({"size": [1, 2, 3], "price": [0.0, np.nan, 1.0]}), tmp_path / "table.parquet")
    table = read_training_table(tmp_path / "table.parquet", PRICE)
    assert (table.rows.tolist(), table.schema.classes) == ([0, 2], ["0", "1"])


def test_a_file_with_more_rows_than_its_size_suggests(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "HEAD_BYTES", 256)
    monkeypatch.setattr(records, "BLOCK_BYTES", 256)
    text = "price,size\n" + "".join(f"{row},{row:.{50 if row < 9 else 0}f}\n" for row in range(3000))
    assert read_training_table(saved(tmp_path, text), PRICE).features[:, 0].tolist() == list(range(3000))
