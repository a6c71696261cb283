"""A fold's rows as arrays, for the learners that are no nets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.table import TableDataModule
from lit_d2l.seeding import Purpose, numpy_generator

#: Past these they get a sample. On so many rows the nets do well alone, and the trees would take longer.
_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS, _BLOCK = 30_000, 4_000_000, 2000, 4096


class Arrays(NamedTuple):
    """The features without the ramps, `(rows,)` of classes or scaled targets, and weights of mean 1."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class TableRows:
    """For a fold that trains on the rows `train`, and has measured `statistics` on them."""

    data: TableDataModule
    statistics: Statistics
    train: np.ndarray

    @property
    def sample(self) -> np.ndarray:
        """The training rows that are used."""
        scaling = self.data.scaling
        count = int(np.clip(_MOST_CELLS // (scaling.inputs - scaling.ramps), _FEWEST_ROWS, _MOST_ROWS))
        draws = numpy_generator(self.data.seed, Purpose.SPLIT, 7)
        return self.train if len(self.train) <= count else draws.choice(self.train, count, replace=False)

    def arrays(self, rows: np.ndarray) -> Arrays:
        scaling, every = self.data.scaling, self.data.rows
        marks, blocks = scaling.marks(every, self.train), []
        for some in torch.from_numpy(rows).split(_BLOCK):
            x = every.x[some][None]
            features = (
                scaling.features(x, self.statistics)
                if marks is None
                else scaling.training_features(x, self.statistics, marks[some][None])
            )
            blocks.append(features[0, :, : scaling.inputs - scaling.ramps].clone())
        y = every.targets[rows]
        y = y if self.data.classes else scaling.target(y[None], self.statistics).flatten()
        weights = None if every.weights is None else every.weights[rows] / every.weights[rows].mean()
        return Arrays(torch.cat(blocks).numpy(), y.numpy(), weights)
