"""Where a model goes wrong: its confusion matrix, and its worst rows or images."""

import io
import math
from typing import Any

import numpy as np
import torch
from matplotlib.image import imsave

from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables.names import counted
from lit_d2l.metrics import Scored
from lit_d2l.report.page import data_url
from lit_d2l.report.predictions import Predictions
from lit_d2l.report.score_tables import Table

_MOST_CLASSES, _WORST = 20, 12


def confusion(held: Predictions) -> dict[str, Any]:
    """Counts of true against predicted classes, for the commonest."""
    count = len(held.classes)
    counts = torch.from_numpy(Scored(held.values, held.target, chosen=held.chosen).confusion(held.task))
    shown = counts.sum(1).argsort(descending=True, stable=True)[:_MOST_CLASSES].sort().values.tolist()
    return {
        "classes": [held.classes[n] for n in shown],
        "rows": [(counts[n, shown].tolist(), max(int(counts[n].sum()), 1)) for n in shown],
        "left_out": count - len(shown),
    }


def _worst(held: Predictions) -> list[tuple[int, Any, Any]]:
    """Row numbers, each with its true and its predicted value."""
    places = held.losses.argsort(descending=True, stable=True)[:_WORST]
    true, values = held.target[places], held.values[places]
    if not held.classes:
        return list(
            zip(held.rows[places.numpy()].tolist(), true[:, 0].tolist(), values[:, 0].tolist(), strict=True)
        )
    labels = Scored(held.values, held.target, chosen=held.chosen)[places].classes(held.task).tolist()
    return [
        (int(held.rows[place]), held.classes[right], f"{held.classes[label]} ({chances[label]:.0%})")
        for place, right, label, chances in zip(places, true.tolist(), labels, values.tolist(), strict=True)
    ]


def worst_images(held: Predictions, data: Any) -> list[tuple[str, Any, Any]]:
    """Empty unless the rows are grey images."""
    if not hasattr(data, "rows") or data.rows.x.ndim != 4:
        return []
    images = []
    for row, true, predicted in _worst(held):
        picture = io.BytesIO()
        imsave(picture, data.rows.x[row, 0].numpy(), cmap="gray_r", format="png")
        images.append((data_url("png", picture.getvalue()), true, predicted))
    return images


def worst_rows(held: Predictions, data: Any, columns: list[str]) -> Table:
    """With any id, and the values of `columns`."""
    table: Table = [["row", "true", "predicted"], *map(list, _worst(held))]
    rows = np.array([line[0] for line in table[1:]])
    more = {}
    if hasattr(data, "rows"):
        for line in table[1:]:
            line[0] = int(data.rows.source_rows[line[0]])
        more = {} if data.rows.ids is None else {data.id_name: list(data.rows.ids[rows])}
    more |= {name: _values(data, name, rows) for name in columns}
    return [[*line, *cells] for line, *cells in zip(table, *([k, *v] for k, v in more.items()), strict=True)]


def _values(data: TableDataModule, name: str, rows: np.ndarray) -> list[Any]:
    column = next(column for column in data.schema.columns if column.name == name)
    if column.kind == "text":  # of which only hashes are held
        places = data.schema.places("text")[name]
        counts = data.rows.x[rows, places.start : places.stop].count_nonzero(1).tolist()
        return [counted(count, "word") if count else None for count in counts]
    values = data.rows.x[rows, data.schema.sources.index(name)].tolist()
    if column.kind == "category":
        return [column.levels[int(code)] if code < len(column.levels) else None for code in values]
    if column.kind == "date" and column.parts[0] == "days":
        return [None if math.isnan(days) else np.datetime64(math.floor(days), "D") for days in values]
    return [int(value) if value.is_integer() and abs(value) < 1e12 else value for value in values]
