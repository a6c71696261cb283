"""ARFF files."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lit_d2l.data.tables import TableOptions, read_table_like, read_training_table
from lit_d2l.errors import UsageError

HEADER = """\
% Flats, by town

@RELATION 'flats sold'
@ATTRIBUTE\t'owner\\'s size'\tREAL % in square metres
@attribute rooms INTEGER [1,9]
@attribute "zip code"{10, 20}
@attribute town string
@attribute sold date "dd/MM/yyyy"
@attribute class { 'not sold', 3, 70 }
@DATA
"""
ROWS = """\
1.5, 2, 20, 'Paris, TX', 02/01/1970, 'not sold'
% a comment among the rows
?,3,10,"O'Fallon",03/01/1970,3

{1 4, 3 'Paris, TX', 4 ?, 5 70}
"""
CLASS = TableOptions("class")


@pytest.mark.parametrize("name", ["flats.arff", "flats.arff.gz", "flats.txt"])
def test_each_kind_of_attribute_in_dense_and_sparse_rows(tmp_path, name):
    content = (HEADER + ROWS).replace("\n", "\r\n").encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    table = read_training_table(tmp_path / name, CLASS)
    schema = table.schema
    assert schema.number_names[:3] == ["owner's size", "rooms", "sold:days"]
    assert schema.levels == [["10", "20"], ["O'Fallon", "Paris, TX"]]
    assert [schema.classes[code] for code in table.target] == ["not sold", "3", "70"]
    for read in (table, *read_table_like(tmp_path / name, schema)):
        assert_array_equal(read.features[:, :3], [[1.5, 2, 1], [np.nan, 3, 2], [0, 4, np.nan]])
        assert read.features[:, -2:].tolist() == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no rows"),
        (HEADER.replace("@DATA", ""), "no @data line"),
        (HEADER.replace("town string", "bag relational") + ROWS, "'@attribute bag relational' is no numeric"),
        (HEADER.replace("{10, 20}", "{a b, c}") + ROWS, "broken nominal @attribute"),
        (HEADER + ROWS.replace("?,3,10", "?,3,30"), "data row 2 has a value that its @attribute does not"),
        (HEADER + ROWS.replace("?,3,10", "?,10"), "data row 2 does not have one cell for each"),
        (HEADER + ROWS.replace("1970,3", "1970,3,{5}"), "data row 2 .* weights"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_broken_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "flats.arff").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_training_table(tmp_path / "flats.arff", CLASS)
