"""Reading the column that says how much each row counts."""

import numpy as np

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.numbers import number_share, read_numbers


def read_weights(cells: Cells) -> np.ndarray:
    weights = read_numbers(cells, number_share(cells)[1])
    if (wrong := ~(weights >= 0)).any():
        raise cells.error(wrong, "is no weight", "", "give every row a number from 0 up")
    return weights
