"""Learns how far a table's predictions miss, and where, from rows that were held out."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.table import TableDataModule
from lit_d2l.learners import trees
from lit_d2l.learners.outcome import Outcome
from lit_d2l.learners.table_rows import Arrays
from lit_d2l.metrics import Scored
from lit_d2l.predictors.interval import Errors, Interval, inputs_for_scale, on_scale
from lit_d2l.seeding import Purpose, derive_seed, numpy_generator
from lit_d2l.selection.scoring import scored_folds
from lit_d2l.task import Task

_MOST_ROWS, _MOST_CELLS, _MOST_ERRORS = 20_000, 4_000_000, 1999
#: The size of an error is a noisy guide to the next one's, so a leaf averages many.
_TREES, _ROWS_IN_A_LEAF, _MOST_LEAVES = 60, 12, 200
#: A few huge errors should not set their neighbours' scale, and no scale should come near 0.
_TAMED, _LEAST_SCALE = 0.98, 0.02


class Elsewhere(NamedTuple):
    """An outcome on rows unlike the folds': those with a later value of `column`, or with a new one."""

    outcome: Outcome
    column: str
    is_later: bool


@torch.no_grad()
def fit_interval(scored: Outcome, delivered: Outcome, others: list[Elsewhere]) -> Interval | None:
    """None unless a table's numbers were predicted for held-out rows."""
    data, task = scored.recipe.data, scored.task
    if (
        not isinstance(data, TableDataModule)
        or not task
        or task.classify
        or not len(scored.members[0].split.scored)
    ):
        return None
    scaling, statistics = data.scaling, delivered.members[0].model.statistics or {}
    floor = task.floor if task.metric == "log_rmse" else None
    # When an error was made says nothing of a later one.
    days = {columns[0] for columns in data.dates.values()}
    places = [n for n in range(scaling.inputs - scaling.ramps) if scaling.columns[n] not in days]
    most = int(np.clip(_MOST_CELLS // (len(places) + 1), _MOST_ERRORS, _MOST_ROWS))
    draws = numpy_generator(scored.recipe.seed, Purpose.TREES)

    def misses(outcome: Outcome) -> tuple[Tensor, Tensor, Tensor]:
        """Raw rows, each once, with their predictions and the sizes of their errors."""
        rows = np.concatenate([bags[0].split.scored for bags in outcome.by_fold()])
        kept = draws.permutation(np.unique(rows, return_index=True)[1])[:most]
        held = Scored.pooled(scored_folds(outcome))[kept]
        centre, truth = (on_scale(each[:, 0], floor) for each in (held.values, held.target))
        return data.rows.x[rows[kept]], centre, (truth - centre).abs()

    x, centre, sizes = misses(scored)
    if not sizes.isfinite().all():
        return None
    unit = sizes.mean().item() or 1.0
    inputs = inputs_for_scale(x, centre / unit, places, scaling, statistics)
    wanted = (sizes / unit).clamp(max=(sizes / unit).quantile(_TAMED)) + _LEAST_SCALE
    settings = {
        "max_features": 0.5,
        "min_samples_leaf": max(_ROWS_IN_A_LEAF, len(x) // _MOST_LEAVES),
        "bootstrap": True,
    }
    seed = derive_seed(scored.recipe.seed, Purpose.TREES) % 2**31
    model = trees.randomised(settings, Task(0), Arrays(inputs.numpy(), wanted.numpy()), _TREES, seed)
    forest = trees.forest_of(model, Task(0))
    errors = [Errors(_spaced(sizes / unit / _out_of_bag(model, inputs.numpy())))]
    for other in others:
        x, centre, sizes = misses(other.outcome)
        scales = forest(inputs_for_scale(x, centre / unit, places, scaling, statistics))[:, 0]
        errors.append(Errors(_spaced(sizes / unit / scales), *_telling(data, other)))
    return Interval(forest, places, errors, unit, floor)


def _out_of_bag(model: Any, inputs: np.ndarray) -> Tensor:
    """Each row's scale by the trees that did not see its error."""
    total, counts = np.full(len(inputs), 1e-6), np.full(len(inputs), 1e-6)  # a scale of 1 where all saw it
    for tree, seen in zip(model.estimators_, model.estimators_samples_, strict=True):
        unseen = np.bincount(seen, minlength=len(inputs)) == 0
        total, counts = total + unseen * tree.predict(inputs, check_input=False), counts + unseen
    return torch.from_numpy(total / counts)


def _spaced(sizes: Tensor) -> Tensor:
    count = min(len(sizes), _MOST_ERRORS)
    ranks = np.ceil(np.arange(1, count + 1) * (len(sizes) + 1) / (count + 1) - 1e-9).astype(int)
    return sizes.sort().values[ranks.clip(max=len(sizes)) - 1]


def _telling(data: TableDataModule, other: Elsewhere) -> tuple[int | None, tuple[float, float]]:
    """The raw column that tells such rows, and its range for ordinary ones."""
    if other.is_later and other.column in data.dates:
        days = data.rows.x[:, (place := data.dates[other.column][0])].numpy()
        return place, (float(np.nanmin(days)), float(np.nanmax(days)))
    for column in data.schema.of_kind("category"):
        if column.name == other.column:
            return data.schema.sources.index(column.name), (0, len(column.levels) - 1 - column.pooled)
    return None, (-math.inf, math.inf)
