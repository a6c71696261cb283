"""A run's held-out predictions, with all else that comparing it with another run takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lit_d2l.data.rows import Rows
from lit_d2l.data.splitting import Structure
from lit_d2l.digests import digest
from lit_d2l.metrics import Scored
from lit_d2l.own_metric import OwnMetric
from lit_d2l.selection.result import Result
from lit_d2l.selection.scoring import scored_folds
from lit_d2l.task import Task


@dataclass(frozen=True)
class ScoredRows:
    """The arrays have an entry for each time that a row was scored.

    Attributes:
        rows: Its place in the source.
        units: The same for rows that are not independent. None if that is not known.
        values: `(rows, outputs)` in the target's units, or class probabilities.
        target: `(rows, outputs)` of numbers, or `(rows,)` of places among the `classes`.
        table: A checksum of all targets in the source, scored or not, where they are at hand.
        weights: As in `Scored`, and so is `chosen`.
        is_ordered: Whether the first fold saw none of the last one's rows, as in time-ordered folds.
    """

    rows: np.ndarray
    folds: np.ndarray
    units: np.ndarray | None
    values: np.ndarray
    target: np.ndarray
    classes: list[str]
    cutoff: Any = 0.5
    floor: float = 1.0
    table: int | None = None
    weights: np.ndarray | None = None
    chosen: np.ndarray | None = None
    costs: Any = None
    is_ordered: bool = False

    @classmethod
    def of(cls, result: Result) -> "ScoredRows | None":
        """None without scored rows, or if the model gives nothing that can be set against a target."""
        outcome, data, task = result.outcome, result.outcome.recipe.data, result.outcome.task
        splits = [bags[0].split for bags in outcome.by_fold()]
        if task is None or not len(splits[0].scored):
            return None
        whole = Scored.pooled(folds := scored_folds(outcome))
        values, target = whole.values.double().numpy(), whole.target.double().numpy()
        rows = np.concatenate([split.scored for split in splits])
        units = joined(data.structure.units, data.rows.repeated_ids if data.task else None)
        if len(rows) != len(target):  # the data module's own validation loader
            rows, units = np.arange(len(target)), None
        return cls(
            data.rows.source_rows[rows] if data.task else rows,
            np.repeat(np.arange(len(folds)), list(map(len, folds))),
            rows if units is None else units[rows],
            values,
            target.astype(np.int64) if task.classify else target,
            list(outcome.classes),
            task.cutoff,
            task.floor,
            _checksum(data) if data.task else None,
            weights=None if whole.weights is None else whole.weights.numpy(),
            chosen=None if whole.chosen is None else whole.chosen.numpy(),
            costs=task.costs and np.array(task.costs),
            is_ordered=len(splits) > 1 and not np.isin(splits[-1].scored, splits[0].train).any(),
        )

    @property
    def truth(self) -> np.ndarray:
        """The targets, in a form that does not depend on the order of the classes."""
        return np.array(self.classes)[self.target] if self.classes else self.target

    def part(self, entries: np.ndarray) -> Scored:
        arrays = self.values, self.target, self.weights, self.chosen
        return Scored(*(None if a is None else torch.from_numpy(a[entries]) for a in arrays))  # type: ignore[arg-type]

    def score(self, metric: str | OwnMetric, entries: np.ndarray) -> float:
        """Of these entries, pooled."""
        name, own = (metric, None) if isinstance(metric, str) else (metric.name, metric)
        rules: Any = {"floor": self.floor, "cutoff": self.cutoff, "own_metric": own}
        costs: Any = None if self.costs is None else tuple(self.costs)
        task = Task(0, self.values.shape[1], bool(self.classes), costs=costs, **rules)
        return self.part(entries).score(name, task)


def joined(one: np.ndarray | None, other: np.ndarray | None) -> Any:
    """Units in which rows are together if they are in either."""
    return other if one is None else Structure(len(one), groups=one, copies=other).units


def _checksum(data: Any) -> int:
    rows = Rows.join([data.rows, data.test_rows]) if data.hparams["test_fraction"] else data.rows
    y = rows.targets.numpy()[np.argsort(rows.source_rows)]
    return digest(np.array(data.classes)[y] if data.classes else y.astype(np.float32))
