"""How the prediction changes with one column, over held-out rows whose other columns stay as they are."""

from dataclasses import dataclass

import numpy as np
import torch

from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables.schema import Column
from lit_d2l.report.predictions import Predictions, evenly
from lit_d2l.selection.result import Result

_ROWS, _POINTS, _LEVELS = 60, 20, 8


@dataclass(frozen=True)
class Effect:
    """`values` has the mean `(points, outputs)` prediction at each point: a number, a date or a level."""

    name: str
    points: np.ndarray
    values: np.ndarray


@torch.no_grad()
def effects_of(result: Result, held: Predictions, names: list[str]) -> list[Effect]:
    """Free text has no order to show."""
    data = result.outcome.recipe.data
    if not isinstance(data, TableDataModule):
        return []
    effects, some = [], data.rows.x[held.rows[evenly(len(held.rows), _ROWS)]]
    for column in (column for name in names for column in data.schema.columns if column.name == name):
        if column.kind == "text":
            continue
        own = slice(start := data.schema.sources.index(column.name), start + len(column.feature_names))
        points, cells = _grid(column, data.rows.x[:, own].numpy())
        if len(points) > 1:
            x = some.repeat(len(points), 1, 1)
            x[..., own] = torch.from_numpy(cells)[:, None]
            values = result.model.values(x.flatten(0, 1)).unflatten(0, x.shape[:2]).mean(1)
            effects.append(Effect(column.name, points, values.numpy()))
    return effects


def _grid(column: Column, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What to show on the axis, and the raw cells for it: the commonest levels, or quantiles."""
    if column.kind == "category":
        counts = np.bincount(cells[:, 0].astype(int))
        codes = np.sort(np.argsort(-counts, kind="stable")[: min(_LEVELS, np.count_nonzero(counts))])
        return np.array([*column.levels, "(missing)"], dtype=object)[codes], codes[:, None].astype(float)
    known = cells[~np.isnan(cells[:, 0])]
    if not len(known):
        return known[:, 0], known
    places = (np.linspace(0.02, 0.98, _POINTS) * (len(known) - 1)).round().astype(int)
    order = np.argsort(known[:, 0])
    quantiles = known[order[places]]
    cells = np.unique(quantiles, axis=0)
    is_dated = column.parts[:1] == ["days"]
    return (cells[:, 0] * 86400).astype("datetime64[s]") if is_dated else cells[:, 0], cells
