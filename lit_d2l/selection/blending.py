"""Builds the blend around a table's nets.

A scored member's is fitted to its watch rows. The delivered one is scored on no row, so all folds decide it.
"""

import copy
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.table import TableDataModule
from lit_d2l.learners import trees
from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.learners.table_rows import Arrays, TableRows
from lit_d2l.learners.trends import find_trend
from lit_d2l.predictors.blend import Blend
from lit_d2l.predictors.forest import Forest
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import Purpose, derive_seed
from lit_d2l.selection.plans import has_repeated_id
from lit_d2l.selection.scoring import predicted
from lit_d2l.selection.shares import fit_shares

#: Where rows are too few to say otherwise. The nets were the safer guess on small tables.
_USUAL_SHARE_OF_NETS = 0.7
#: A forest with less is not worth its time in a prediction.
_LEAST_SHARE = 0.06
#: All rows bear more rounds of boosting than a fold's do.
_MORE_ROUNDS = 1.25
#: With more members, as in leave-one-out, trees join only if they are asked for.
_MOST_MEMBERS = 50


@dataclass
class Blended:
    """The nets' outcome as it is scored.

    Attributes:
        outcome: Its members predict with their blends.
        held_out: For each kind of trees, each member's values for its scored rows.
        seconds: What each kind took.
    """

    outcome: Outcome
    held_out: dict[str, list[Tensor]] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)


def is_blended(outcome: Outcome) -> bool:
    data = outcome.recipe.data
    is_table = isinstance(data, TableDataModule) and not data.of_format_1
    return is_table and outcome.recipe.preferences.joins_blend and outcome.task is not None


def _kinds(outcome: Outcome) -> list[str]:
    recipe = outcome.recipe
    asked: Any = recipe.preferences.trees
    if asked is None:
        asked = recipe.preferences.fits_blend and len(outcome.members) <= _MOST_MEMBERS
    assert outcome.task is not None
    return trees.kinds_for(outcome.task, trees.USUAL_KINDS if asked is True else asked) if asked else []


def _calibrates(recipe: Recipe) -> bool:
    """What makes the rows of a known id surer would make those of a new one far too sure."""
    return bool(recipe.data.classes) and not has_repeated_id(recipe)


def _usual_shares(forests: int) -> np.ndarray:
    return np.array(
        [_USUAL_SHARE_OF_NETS] + [(1 - _USUAL_SHARE_OF_NETS) / forests] * forests if forests else [1.0]
    )


def _unweighted(rows: TableRows, arrays: Arrays, forests: list[Forest]) -> Blend:
    data: Any = rows.data
    trend = None
    if not data.classes:
        others, columns, place = {data.repeated_id, *data.codes(rows.statistics)}, {}, 0
        for column in data.schema.columns:
            if column.kind in ("number", "date") and column.name not in others:
                columns[place] = {part: n for n, part in enumerate(column.parts, place)}
            place += len(column.feature_names)
        trend = find_trend(data.rows.x[rows.sample].numpy(), arrays.x, arrays.y, columns)
    statistics = data.as_stored(rows.statistics).statistics
    return Blend(data.scaling, statistics, forests, _usual_shares(len(forests)).tolist(), trend=trend)


def blended(outcome: Outcome) -> Blended:
    if not is_blended(outcome):
        return Blended(outcome)
    recipe, task, kinds = outcome.recipe, outcome.task, _kinds(outcome)
    assert task is not None
    seconds = dict.fromkeys(kinds, 0.0)

    def grown(member: Trained) -> tuple[Blend, list[float]]:
        rows, split = TableRows(recipe.data, member.model.statistics or {}, member.split.train), member.split
        train, watch = rows.arrays(rows.sample), rows.arrays(split.watch) if len(split.watch) else None
        forests, times = [], [time.perf_counter()]
        for n, kind in enumerate(kinds):
            forests.append(trees.grow(kind, task, train, watch, _seed(recipe, split.number, n)))
            times.append(time.perf_counter())
        return _unweighted(rows, train, forests), np.diff(times).tolist()

    began = time.perf_counter()
    blends, times = zip(
        *trees.side_by_side(partial(grown, member) for member in outcome.members), strict=True
    )
    if kinds:  # the threads' seconds overlap
        seconds = dict(
            zip(kinds, np.sum(times, 0) / np.sum(times) * (time.perf_counter() - began), strict=True)
        )
    members, held_out = zip(
        *(_weighted(outcome, *pair) for pair in zip(outcome.members, blends, strict=True)), strict=True
    )
    by_kind = {kind: [values[n] for values in held_out] for n, kind in enumerate(kinds)}
    return Blended(dataclasses.replace(outcome, members=list(members)), by_kind, seconds)


def _seed(recipe: Recipe, number: int, kind: int) -> int:
    return derive_seed(recipe.seed, Purpose.TREES, number, kind) % 2**31


def _in_blocks(function: Callable[[Tensor], list[Tensor]], x: Tensor, rows: np.ndarray) -> list[Tensor]:
    blocks = [function(x[some]) for some in torch.from_numpy(rows).split(4096)]
    return [torch.cat(parts) for parts in zip(*blocks, strict=True)]


@torch.no_grad()
def _weighted(outcome: Outcome, member: Trained, blend: Blend) -> tuple[Trained, list[Tensor]]:
    """The member with its blend, and the forests' own values for its scored rows."""
    recipe, split, x = outcome.recipe, member.split, outcome.recipe.data.rows.x
    assert outcome.task is not None
    if len(split.watch) and (blend.forests or recipe.preferences.fits_blend):
        values, target = predicted(outcome, member, split.watch)
        each = [values, *_in_blocks(blend.of_forests, x, split.watch)]
        shares, calibration = fit_shares(
            each,
            target,
            outcome.task,
            np.array(blend.shares),
            _calibrates(recipe),
            recipe.data.weights_of(split.watch),
        )
        blend = dataclasses.replace(blend, shares=shares.tolist(), calibration=calibration)
    model, held = copy.copy(member.model), member.held_out
    model.blend = blend
    if held is None:
        return dataclasses.replace(member, model=model), [torch.empty(0)] * len(blend.forests)
    own = _in_blocks(blend.of_forests, x, split.scored)
    values = blend.mixed([held.values, *own])
    if blend.trend is not None and (beyond := blend.trend.split(x[split.scored])[1][:, 0] != 0).any():
        (values[beyond],) = _in_blocks(lambda some: [model(some)], x, split.scored[beyond.numpy()])
    return dataclasses.replace(member, model=model, held_out=held._replace(values=values)), own


@torch.no_grad()
def delivered_blend(scored: Blended, nets: Outcome) -> tuple[Blend | None, dict[str, float]]:
    """With forests that are grown on all rows, and each kind's share. `nets` have the delivered variants."""
    recipe, task, members = nets.recipe, nets.task, scored.outcome.members
    if not is_blended(nets):
        return None, {}
    assert task is not None
    blends: list[Any] = [member.model.blend for member in members]
    kinds, calibration = list(scored.held_out), None
    if has_repeated_id(recipe):  # as for the variants
        shares = np.mean([blend.shares for blend in blends], axis=0)
    else:
        values, targets = zip(
            *(predicted(nets, member, member.split.scored) for member in nets.members), strict=True
        )
        each, target = (
            [torch.cat(list(parts)) for parts in (values, *scored.held_out.values())],
            torch.cat(targets),
        )
        weights = recipe.data.weights_of(np.concatenate([member.split.scored for member in nets.members]))
        shares, calibration = fit_shares(
            each, target, task, _usual_shares(len(kinds)), _calibrates(recipe), weights
        )
    kept = [0, *(np.flatnonzero(shares[1:] >= _LEAST_SHARE) + 1)]
    if len(kept) < len(shares) and not has_repeated_id(recipe):
        usual = _usual_shares(len(kept) - 1)
        shares[kept], calibration = fit_shares(
            [each[n] for n in kept], target, task, usual, _calibrates(recipe), weights
        )
    shares = shares[kept] / shares[kept].sum()

    everything = recipe.data.structure.usable(np.arange(len(recipe.data.rows)))
    rows = TableRows(recipe.data, recipe.data.statistics_of(everything), everything)
    train = rows.arrays(rows.sample)

    def grown(n: int) -> Forest:
        rounds = np.mean([len(blend.forests[n].depths) / blend.forests[n].outputs for blend in blends])
        seed = _seed(recipe, members[-1].split.number + 1, n)
        return trees.grow(kinds[n], task, train, None, seed, round(_MORE_ROUNDS * rounds))

    blend = _unweighted(rows, train, trees.side_by_side(partial(grown, n - 1) for n in kept[1:]))
    named = dict.fromkeys(kinds, 0.0) | dict(
        zip([["nets", *kinds][n] for n in kept], shares.tolist(), strict=True)
    )
    return dataclasses.replace(blend, shares=shares.tolist(), calibration=calibration), named
