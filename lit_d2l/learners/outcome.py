"""What training one trial on some splits gave."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.splitting import Split
from lit_d2l.predictors.model import Model
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded
from lit_d2l.task import Task

Curves = dict[str, np.ndarray]
#: Wider outputs, such as whole images, are not kept for every row.
_MOST_OUTPUTS = 1000


class Predicted(NamedTuple):
    """For some rows: a module's own `(rows, outputs)`, the same as `Model.values`, and the targets."""

    outputs: Tensor
    values: Tensor
    target: Tensor | None


@dataclass
class Trained:
    """One member, after training.

    Attributes:
        model: With the best weights under early stopping, else the last.
        curves: Each score by epoch.
        best_epoch: The epoch that the weights are from.
        held_out: For `split.scored`, if the module can predict.
        logged: What it logs on the scored rows, and under `training_name`s on the training rows.
        directions: The `higher_is_better` of its metrics.
    """

    split: Split
    model: Model
    curves: Curves = field(default_factory=dict)
    epochs: int = 1
    best_epoch: int = 1
    held_out: Predicted | None = None
    logged: dict[str, float] = field(default_factory=dict)
    directions: dict[str, bool] = field(default_factory=dict)


@dataclass
class Outcome:
    """A trial's members, in the order of their splits.

    Attributes:
        recipe: The recipe with this trial's settings.
        pruned_at: For a pruned trial, the watched score that it had reached.
    """

    recipe: Recipe
    members: list[Trained] = field(default_factory=list)
    state: Literal["complete", "pruned", "diverged"] = "complete"
    pruned_at: float | None = None
    stacked: bool = False

    def by_fold(self) -> list[list[Trained]]:
        """The members of each fold: one, or one for each bag."""
        folds: dict[int, list[Trained]] = {}
        for member in self.members:
            folds.setdefault(member.split.fold, []).append(member)
        return list(folds.values())

    def curves(self) -> Curves:
        return mean_curves([member.curves for member in self.members])

    @cached_property
    def task(self) -> Task | None:
        """None unless the predictions can be set against the targets."""
        layout, task = self.members[0].model.layout, self.recipe.task
        held = [member.held_out for member in self.members if len(member.split.scored)]
        if layout.entry is None or any(each is None or each.target is None for each in held):
            return None
        task = task or layout.task
        for _, values, target in held if task else ():  # type: ignore[misc]
            assert task is not None and target is not None
            if values.shape[1] != task.outputs or (
                task.classify and not 0 <= target.min() <= target.max() < task.outputs
            ):
                return None
        return task

    @property
    def classes(self) -> Sequence[str]:
        count = self.task.outputs if self.task and self.task.classify else 0
        return self.recipe.data.classes or [str(label) for label in range(count)]


@torch.no_grad()
def predict_rows(recipe: Recipe, models: Sequence[Model], rows: np.ndarray) -> list[Predicted | None]:
    """The models are of one split, and so share their scaling."""
    first = models[0]
    if first.layout.entry is None or not len(rows):
        return [None] * len(models)
    outputs: list[list[Tensor]] = [[] for _ in models]
    targets = []
    with seeded(recipe.seed) if first.statistics is None else torch.no_grad():  # a Dataset may draw numbers
        for batch in recipe.data.read_rows(rows):
            finished = first.finished(batch)
            targets.append(first.target(batch, finished))
            for own, model in zip(outputs, models, strict=True):
                own.append(model.outputs(finished))
                if own[-1].shape[1] != own[0].shape[1] or own[0].shape[1] > _MOST_OUTPUTS:
                    return [None] * len(models)
    is_even = all(part is not None and part.shape[1:] == targets[0].shape[1:] for part in targets)  # type: ignore[union-attr]
    target, joined = torch.cat(targets) if is_even else None, [torch.cat(own).cpu() for own in outputs]  # type: ignore[arg-type]
    return [Predicted(own, model.values(own), target) for own, model in zip(joined, models, strict=True)]


def mean_curves(all_curves: Sequence[Curves]) -> Curves:
    """Each score by epoch, averaged over the members that were still training."""
    length = max((len(curve) for curves in all_curves for curve in curves.values()), default=0)
    means = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # epochs that nobody measured
        for name in all_curves[0] if all_curves else ():
            table = np.full((len(all_curves), length), np.nan)
            for row, curves in zip(table, all_curves, strict=True):
                row[: len(curves.get(name, ()))] = curves.get(name, ())
            means[name] = np.nanmean(table, axis=0)
    return means
