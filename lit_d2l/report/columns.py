"""What each column of a table is worth to the model."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from lit_d2l import metrics
from lit_d2l.data.table import TableDataModule
from lit_d2l.learners.outcome import Outcome
from lit_d2l.report.predictions import Predictions, evenly
from lit_d2l.seeding import Purpose, numpy_generator

# Shuffling costs columns × rows × the work for a row, and this much takes about a quarter of a second.
_MOST_WORK, _WORK_FOR_A_FEATURE = 6e9, 200
_FEWEST_ROWS, _MOST_ROWS, _MOST_FOLDS = 50, 2000, 50
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Importances:
    """How much `metric` worsens on `rows` held-out rows when a column is shuffled; the largest first."""

    by_column: dict[str, float]
    metric: str
    rows: int


@torch.no_grad()
def permutation_importances(outcome: Outcome) -> Importances | None:
    recipe, data = outcome.recipe, outcome.recipe.data
    fits = [bags[0] for bags in outcome.by_fold()]
    if not ((task := outcome.task) and isinstance(data, TableDataModule) and len(fits[0].split.scored)):
        return None
    fits = [fits[n] for n in evenly(len(fits), _MOST_FOLDS)]
    models = [fit.model for fit in fits]
    names = list(dict.fromkeys(data.schema.sources))
    work = sum(p.numel() for p in models[0].module.parameters()) + _WORK_FOR_A_FEATURE * task.inputs
    wanted = int(np.clip(_MOST_WORK / (work * len(names)), _FEWEST_ROWS, _MOST_ROWS))
    each = min(-(-wanted // len(fits)), *(len(fit.split.scored) for fit in fits))
    generator = numpy_generator(recipe.seed, Purpose.REPORT)
    rows = np.stack([generator.choice(data.by_weight(fit.split.scored), each, replace=False) for fit in fits])
    own = data.rows.x[rows]
    other = own.flatten(0, 1)[torch.from_numpy(generator.permutation(rows.size))].view_as(own)
    target = data.rows.targets[rows].flatten(0, 1)
    metric = "log_loss" if task.classify else task.metric if task.metric in metrics.BY_ROW else "rmse"

    # The first mask changes nothing. The parts of a date are shuffled together.
    places = torch.tensor([names.index(name) for name in data.schema.sources])
    masks = torch.arange(-1, len(names))[:, None] == places
    errors = []
    for some in masks.split(max(_CELLS_AT_ONCE // (rows.size * task.inputs), 1)):
        mixed = torch.where(some[:, None], other[:, None], own[:, None])
        values = torch.stack(
            [model(x.flatten(0, 1)) for model, x in zip(models, mixed, strict=True)]
        ).unflatten(1, (len(some), each))
        errors += [metrics.score(metric, v.flatten(0, 1), target, task) for v in values.transpose(0, 1)]
    rises = sorted(zip(names, np.subtract(errors[1:], errors[0]).tolist(), strict=True), key=lambda p: -p[1])
    return Importances(dict(rises), metric, rows.size)


@torch.no_grad()
def leaning_on_time(outcome: Outcome, held_out: Predictions) -> float:
    """The last fold's loss on these of its rows if they had the times of training rows, over their own."""
    data, member = outcome.recipe.data, outcome.by_fold()[-1][0]
    if not isinstance(data, TableDataModule):
        return math.nan
    earlier = member.split.train[
        np.resize(evenly(len(member.split.train), len(held_out.rows)), len(held_out.rows))
    ]
    is_time = torch.tensor([name == data.time_column for name in data.schema.sources])
    values = member.model(torch.where(is_time, data.rows.x[earlier], data.rows.x[held_out.rows]))
    return (replace(held_out, values=values.cpu()).losses.mean() / held_out.losses.mean()).item()
