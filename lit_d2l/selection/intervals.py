"""Learns how far a table's predictions miss, and where, from rows that were held out."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.table import TableDataModule
from lit_d2l.learners.outcome import Outcome
from lit_d2l.learners.trees import forest_of, side_by_side
from lit_d2l.metrics import Scored
from lit_d2l.predictors.forest import Forest
from lit_d2l.predictors.interval import Errors, Interval, inputs_for_scale, on_scale
from lit_d2l.seeding import Purpose, numpy_generator
from lit_d2l.selection.scoring import scored_folds

_MOST_ROWS, _MOST_CELLS, _MOST_ERRORS = 20_000, 4_000_000, 1999
#: The size of an error is a noisy guide to the next one's, so a leaf averages many.
_ROWS_IN_A_LEAF, _UNITS_IN_A_LEAF, _MOST_LEAVES = 12, 4, 200
_TREES, _MOST_TRIED, _STRETCHES = 60, 50, 30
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

    def misses(outcome: Outcome) -> tuple[np.ndarray, Tensor, Tensor]:
        """Rows, each once, with their predictions and the sizes of their errors."""
        rows = np.concatenate([bags[0].split.scored for bags in outcome.by_fold()])
        kept = draws.permutation(np.unique(rows, return_index=True)[1])[:most]
        held = Scored.pooled(scored_folds(outcome))[kept]
        centre, truth = (on_scale(each[:, 0], floor) for each in (held.values, held.target))
        return rows[kept], centre, (truth - centre).abs()

    rows, centre, sizes = misses(scored)
    if not sizes.isfinite().all():
        return None
    unit = sizes.mean().item() or 1.0
    inputs = inputs_for_scale(data.rows.x[rows], centre / unit, places, scaling, statistics)
    wanted = (sizes / unit).clamp(max=(sizes / unit).quantile(_TAMED)) + _LEAST_SCALE
    forest, scales = _grown(inputs.numpy(), wanted.numpy(), _units(scored, rows), draws)
    errors = [Errors(_spaced(sizes / unit / scales))]
    for other in others:
        rows, centre, sizes = misses(other.outcome)
        scales = forest(inputs_for_scale(data.rows.x[rows], centre / unit, places, scaling, statistics))[:, 0]
        errors.append(Errors(_spaced(sizes / unit / scales), *_telling(data, other)))
    return Interval(forest, places, errors, unit, floor)


def _units(outcome: Outcome, rows: np.ndarray) -> np.ndarray:
    """Numbers from 0, the same for rows that err alike: a group, or a stretch of time-ordered folds."""
    structure = outcome.recipe.data.structure
    units = rows if structure.units is None else structure.units[rows]
    if structure.times is not None and structure.groups is None:
        units = structure.times[rows].argsort().argsort() * _STRETCHES // len(rows)
    return np.unique(units, return_inverse=True)[1]


def _grown(
    inputs: np.ndarray, wanted: np.ndarray, units: np.ndarray, draws: np.random.Generator
) -> tuple[Forest, Tensor]:
    """Each tree gets a draw of whole units. A row's scale is from the trees that did not see its unit."""
    from sklearn.tree import ExtraTreeRegressor

    count = units.max() + 1
    # A leaf of one group's rows would take that group's luck for a rule.
    leaf = max(_ROWS_IN_A_LEAF, len(units) // _MOST_LEAVES, _UNITS_IN_A_LEAF * len(units) // count)
    settings = {"min_samples_leaf": leaf, "max_features": min(1 + inputs.shape[1] // 2, _MOST_TRIED)}
    seeds = draws.integers(2**31, size=_TREES).tolist()
    copies = np.stack([np.bincount(draws.integers(count, size=count), minlength=count)[units] for _ in seeds])
    inputs = np.asfortranarray(inputs, np.float32)  # as the trees want them, unchecked

    def grow(seed: int, weights: np.ndarray) -> Any:
        return ExtraTreeRegressor(random_state=seed, **settings).fit(
            inputs, wanted, weights, check_input=False
        )

    grown = side_by_side(partial(grow, *pair) for pair in zip(seeds, copies, strict=True))
    guesses, unseen = np.stack([tree.predict(inputs, check_input=False) for tree in grown]), copies == 0
    scales = (guesses.sum(0, where=unseen) + 1e-6) / (unseen.sum(0) + 1e-6)  # 1 where all saw it
    return forest_of(grown, 1, [0]), torch.from_numpy(scales)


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
