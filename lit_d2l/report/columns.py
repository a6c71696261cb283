"""What each column of a table is worth to the model, and which columns give the target away."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import rankdata

from lit_d2l import metrics
from lit_d2l.data.table import TableDataModule
from lit_d2l.learners.outcome import Outcome
from lit_d2l.report.predictions import evenly
from lit_d2l.seeding import Purpose, numpy_generator

# Shuffling costs columns × rows × the work for a row, and this much takes about a quarter of a second.
_MOST_WORK, _WORK_FOR_A_FEATURE = 6e9, 200
_FEWEST_ROWS, _MOST_ROWS, _MOST_FOLDS = 50, 2000, 50
_CELLS_AT_ONCE = 2**21
#: A column that alone explains this share of the target is more likely a copy of it than a cause.
_DETERMINES = 0.95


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
    rows = np.stack([generator.choice(fit.split.scored, each, replace=False) for fit in fits])
    own = data.rows.x[rows]
    other = own.flatten(0, 1)[generator.permutation(rows.size)].view_as(own)
    target = data.rows.targets[rows.ravel()]
    metric = "log_loss" if task.classify else (task.metric or "rmse").replace("r2", "rmse")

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


def likely_leaks(data: TableDataModule) -> list[str]:
    """The columns in whose order neighbouring rows have nearly the same target. It needs no model."""
    if len(data.rows) < _FEWEST_ROWS or len(set(data.schema.sources)) < 2:
        return []
    # Drawn in no order, so that rows which tie in a column are not neighbours in the file too.
    rows = numpy_generator(data.seed, Purpose.REPORT).permutation(len(data.rows))[:_MOST_ROWS]
    order = np.argsort(data.rows.x[rows].numpy().T.copy(), kind="stable")
    if data.rows.labels is None:
        ranks = rankdata(data.rows.targets[rows, 0].numpy())
        between, by_chance = np.square(np.diff(ranks[order])).mean(1), 2 * ranks.var()
    else:
        labels = data.rows.labels[rows]
        between = (np.diff(labels[order]) != 0).mean(1)
        by_chance = 1 - np.square(np.bincount(labels) / len(rows)).sum()
    leaking = np.flatnonzero(between < (1 - _DETERMINES) * by_chance)
    return list(dict.fromkeys(data.schema.sources[n] for n in leaking))
