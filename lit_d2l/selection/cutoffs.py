"""The cut-off that serves costs, F1 or balanced accuracy best. A fold's is chosen on its watch rows."""

import copy
import dataclasses
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.scoring_rules import cutoff_for
from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.metrics import Scored, mean_of_rows
from lit_d2l.predictors.model import Model
from lit_d2l.selection.shares import fit_shares
from lit_d2l.task import Cutoff, Task

_STEPS = 20
_known: weakref.WeakKeyDictionary[Model, Cutoff] = weakref.WeakKeyDictionary()


def about_cutoff(classes: Sequence[str], cutoff: Cutoff) -> str:
    return f"{classes[1]!r} is predicted from a probability of {cutoff:.3g}."


def best_cutoff(rows: Scored, task: Task) -> Cutoff:
    """The rows only calibrate the probabilities, from which it follows. Trying each would fit their noise."""
    _, calibration = fit_shares([rows.values], rows.target, task, np.ones(1), True, rows.weights)
    assert calibration is not None
    chances = calibration(rows.values)
    bars = _for_f1(chances, rows.weights) if task.metric == "f1" else mean_of_rows(chances, rows.weights)
    if task.costs:
        bars[1] = cutoff_for(task.costs)
    if task.outputs == 2:
        bars[0] = 1 - bars[1]
    bars = ((bars.log() - bars.new_tensor(calibration.offsets)) / calibration.sharpness).softmax(0)
    bars = bars.clamp(1e-9, 1 - 1e-9)
    return bars[1].item() if task.outputs == 2 else tuple(bars.tolist())


def _for_f1(chances: Tensor, weights: Tensor | None) -> Tensor:
    """For each class, half of the best F1 that calibrated probabilities can expect, which is its cut-off."""
    bars, common = torch.zeros(chances.shape[1], dtype=chances.dtype), mean_of_rows(chances, weights)
    for _ in range(_STEPS):
        taken = (chances >= bars).double()
        bars = mean_of_rows(taken * chances, weights) / (mean_of_rows(taken, weights) + common)
    return bars


@torch.no_grad()
def fold_cutoff(outcome: Outcome, bags: list[Trained]) -> Cutoff:
    data, task = outcome.recipe.data, outcome.task
    assert task is not None
    if not (outcome.recipe.chooses_cutoff and len(bags[0].split.watch)):
        return task.cutoff
    if bags[0].model not in _known:
        parts = [
            Scored(
                torch.cat([member.model(x).cpu() for x, _ in data.read_rows(member.split.watch)]),
                data.rows.targets[member.split.watch],
                data.weights_of(member.split.watch),
            )
            for member in bags
        ]
        _known[bags[0].model] = best_cutoff(Scored.pooled(parts), task)
    return _known[bags[0].model]


def with_cutoff(outcome: Outcome, cutoff: Cutoff) -> Outcome:
    """The same members, which predict classes from this cut-off and store it."""
    data = copy.copy(outcome.recipe.data)
    data.task = dataclasses.replace(data.task, cutoff=cutoff)
    members = [dataclasses.replace(member, model=copy.copy(member.model)) for member in outcome.members]
    for member in members:
        member.model.data = data
    return dataclasses.replace(
        outcome, recipe=dataclasses.replace(outcome.recipe, data=data), members=members
    )
