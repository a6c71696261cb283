"""A few hundred rows of a few folds, with their features and what the fold's model predicts for them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.predictors.layout import at
from lit_d2l.report.predictions import Predictions, evenly
from lit_d2l.seeding import Purpose, numpy_generator, seeded
from lit_d2l.selection.scoring import predicted
from lit_d2l.task import Task

# A fold's checks cost rows³ and rows² × features, and at these sizes take about 40 ms.
_MOST_ROWS, _MOST_FEATURES = 500, 1000
_ENOUGH_HELD_OUT, _MOST_FOLDS = 300, 5


@dataclass(frozen=True)
class Sample:
    """`features` is `(rows, features)`."""

    features: Tensor
    predictions: Predictions


def samples(outcome: Outcome, task: Task) -> list[tuple[Sample, Sample | None]]:
    """Training rows, and held-out rows if there are any. The last folds come first: they know the most."""
    members = [bags[0] for bags in reversed(outcome.by_fold())]
    held_out = members[0].held_out
    count = min(math.ceil(_ENOUGH_HELD_OUT / len(held_out.values)), _MOST_FOLDS) if held_out else 1
    with seeded(outcome.recipe.seed):  # a Dataset may draw numbers
        return [
            (_training(outcome, task, member), _held_out(outcome, task, member)) for member in members[:count]
        ]


def _chosen(outcome: Outcome, rows: np.ndarray, count: int) -> np.ndarray:
    """Places among `count`. Weighted rows are thinned until they count alike, since copies would mislead."""
    if (weights := outcome.recipe.data.weights_of(rows)) is None:
        return evenly(count, _MOST_ROWS)
    chances = (weights / weights.quantile(0.9)).numpy()
    kept = np.flatnonzero(numpy_generator(outcome.recipe.seed, Purpose.REPORT, 2).random(count) < chances)
    return kept[evenly(len(kept), _MOST_ROWS)]


def _training(outcome: Outcome, task: Task, member: Trained) -> Sample:
    rows = member.split.train[_chosen(outcome, member.split.train, len(member.split.train))]
    predictions = Predictions(rows, *predicted(outcome, member, rows), task, outcome.classes)
    return _with_features(predictions, _inputs(outcome, member, rows))


def _held_out(outcome: Outcome, task: Task, member: Trained) -> Sample | None:
    if member.held_out is None:
        return None
    (_, values, target), scored = member.held_out, member.split.scored
    assert target is not None  # or the outcome would have no task
    kept = _chosen(outcome, scored, len(values))
    if len(scored) == len(values):
        rows, inputs = scored[kept], _inputs(outcome, member, scored[kept])
    else:  # the data's own validation loader, which can only be read whole
        wanted = np.isin(np.arange(len(values)), kept)
        rows, inputs = kept, (x.clone() for x in compress(_inputs(outcome, member, scored), wanted))
    return _with_features(Predictions(rows, values[kept], target[kept], task, outcome.classes), inputs)


def _with_features(predictions: Predictions, inputs: Iterable[Tensor]) -> Sample:
    """Rows that are not as many numbers each count as near if their predictions are."""
    rows = list(inputs)
    are_even = len(rows) == len(predictions.values) and len({len(row) for row in rows}) == 1
    return Sample(torch.stack(rows) if are_even else predictions.values.float(), predictions)


def _inputs(outcome: Outcome, member: Trained, rows: np.ndarray) -> Iterator[Tensor]:
    """Each row of the module's first input, as long as that is of real numbers."""
    model = member.model
    path = next((each["path"] for each in model.layout.inputs if "path" in each), ())
    for batch in outcome.recipe.data.read_rows(rows):
        x = at(model.finished(batch), path)
        if not (isinstance(x, Tensor) and x.ndim and x.is_floating_point()):
            return
        x = x.detach().reshape(len(x), -1)
        yield from x[:, evenly(x.shape[1], _MOST_FEATURES)].cpu().float().nan_to_num(0, 0, 0)
