"""Each column's share of one prediction: its Shapley value, against made-up rows that stand for the table."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.table_scaling import sample_of
from lit_d2l.data.tables import Schema

#: About so many rows are predicted to explain one, in blocks of at most so many cells.
_PREDICTED_ROWS, _CELLS_AT_ONCE = 6000, 2**21
_FEWEST_ROWS, _MOST_ROWS, _ROWS_IN_A_MEAN = 4, 120, 3


def background_of(x: Tensor, schema: Schema) -> Tensor:
    """Raw rows in which each column has its own spread of values, shuffled alone: so none is a real row."""
    count = int(np.clip(_PREDICTED_ROWS // (2 * len(schema.columns)), _FEWEST_ROWS, _MOST_ROWS))
    count = max(min(count, len(x) // _ROWS_IN_A_MEAN), 1)
    cells, draws = x[sample_of(np.arange(len(x)), x.shape[1])].numpy(), np.random.default_rng(0)
    middles = ((np.arange(count) + 0.5) * len(cells) / count).astype(int)
    background, start = np.zeros((count, x.shape[1])), 0
    for column in schema.columns:
        own = slice(start, start := start + len(column.feature_names))
        if column.kind == "text":  # which stays empty
            continue
        order = np.argsort(cells[:, own.start])
        ordered = cells[order, own]
        values, amounts = ordered[middles], ordered[~np.isnan(ordered[:, 0]), 0]
        is_code = not (amounts % 1).any() and 2 * np.count_nonzero(np.diff(amounts)) < len(amounts)
        if column.kind == "number" and not is_code and (known := int((middles < len(amounts)).sum())):
            # The means of equal slices keep the column's mean, however long its tail.
            sums = np.interp(
                np.linspace(0, len(amounts), known + 1),
                np.arange(len(amounts) + 1),
                np.append(0, amounts.cumsum()),
            )
            values[:known, 0] = np.diff(sums) * known / len(amounts)
        background[:, own] = draws.permutation(values)
    return torch.from_numpy(background)


@dataclass(frozen=True, eq=False)
class Explainer:
    """Turns each background row into the real one a column at a time, and credits a column with each change.

    Each order of the columns comes with its reverse, which makes pairs of columns exact.

    Attributes:
        predict: Maps raw rows to `(rows, outputs)`.
        sources: For each raw column, the place of the table's column that it is part of.
    """

    predict: Callable[[Tensor], Tensor]
    background: Tensor
    sources: Tensor

    def __call__(self, x: Tensor, values: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """`(rows,)` of bases and `(rows, columns)` of shares, which sum to each row's one of `outputs`."""
        starts, (owners, orders) = self.predict(self.background), self._paths()
        shares = [
            self._shares(row, owners, orders, output, starts[owners, output], value[output])
            for row, value, output in zip(x, values, outputs.tolist(), strict=True)
        ]
        return starts.mean(0)[outputs], torch.stack(shares)

    def _paths(self) -> tuple[Tensor, Tensor]:
        """Each one's background row, and its order of the columns. Few columns get every order."""
        rows, count = len(self.background), int(self.sources.max()) + 1
        pairs = max(_PREDICTED_ROWS // (2 * rows * count), 1)
        if math.factorial(min(count, 10)) <= 4 * pairs:
            orders = np.repeat(list(itertools.permutations(range(count))), rows, axis=0)
        else:
            orders = np.random.default_rng(0).random((pairs * rows, count)).argsort(1)
            orders = np.concatenate([orders, orders[:, ::-1]])
        return torch.arange(len(orders)) % rows, torch.from_numpy(orders)

    def _shares(
        self, row: Tensor, owners: Tensor, orders: Tensor, output: int, starts: Tensor, end: Tensor
    ) -> Tensor:
        differs = ~((self.background == row) | (self.background.isnan() & row.isnan()))
        by_column = (
            torch.zeros(len(differs), orders.shape[1]).index_add_(1, self.sources, differs.float()) > 0
        )
        # A step that changes no cell changes nothing, and the last one that does arrives at the row itself.
        changes = by_column[owners].gather(1, orders)
        taken = changes.cumsum(1)
        paths, steps = (changes & (taken < taken[:, -1:])).nonzero(as_tuple=True)
        reached = end.repeat(len(orders), orders.shape[1] + 1)
        reached[:, 0] = starts
        turns = orders.argsort(1)
        for path, step in zip(
            *(t.split(max(_CELLS_AT_ONCE // len(row), 1)) for t in (paths, steps)), strict=True
        ):
            if len(path):
                is_real = (turns[path] <= step[:, None])[:, self.sources]
                mixed = torch.where(is_real, row, self.background[owners[path]])
                reached[path, taken[path, step]] = self.predict(mixed)[:, output]
        gains = reached.diff(dim=1).gather(1, (taken - 1).clamp(min=0)) * changes
        return gains.gather(1, turns).mean(0)
