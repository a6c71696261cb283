"""Trains and scores each variant along an axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lit_d2l.errors import DivergedError
from lit_d2l.learners.learning import evaluate
from lit_d2l.learners.outcome import Curves, Outcome
from lit_d2l.recipe import Recipe
from lit_d2l.selection.scoring import Objective, scored_folds, scores
from lit_d2l.selection.studies.axis import Axis
from lit_d2l.selection.studies.findings import Findings, label
from lit_d2l.selection.studies.sampling import Sampling
from lit_d2l.storage.journal import Journal

#: A single split's rows are scored in this many parts, whose spread gives a standard error.
_PARTS = 10
ALL_DIVERGED = "every variant diverged: the learning rate is probably too high; lower --model.lr"


def standard_error(values: Sequence[float] | np.ndarray) -> float:
    finite = np.asarray(values)[np.isfinite(values)]
    return float(finite.std(ddof=1) / math.sqrt(len(finite))) if len(finite) > 1 else 0.0


def count_parameters(outcome: Outcome) -> int:
    return sum(parameter.numel() for parameter in outcome.members[0].model.module.parameters())


@dataclass
class Point:
    """One variant's result. If it diverged it has no objective.

    Attributes:
        parts: The score on each fold, or on each part of a single split's rows.
    """

    parameters: int
    curves: Curves
    objective: Objective | None = None
    train: float = math.nan
    parts: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, outcome: Outcome) -> "Point":
        if outcome.state == "diverged":
            return cls(count_parameters(outcome), {})
        task, found = outcome.task, scores(outcome)
        objective, parts = found.objective, found.objective.by_fold
        if task and task.metric and len(parts) == 1:
            (rows,) = scored_folds(outcome)
            parts = [rows[n::_PARTS].score(task.metric, task) for n in range(min(_PARTS, len(rows)))]
        train = found.mean.get(objective.training_name, math.nan)
        return cls(count_parameters(outcome), outcome.curves(), objective, train, parts)

    @property
    def score(self) -> float:
        return math.nan if self.objective is None else self.objective.value

    @property
    def loss(self) -> float:
        """The score, turned so that lower is better."""
        if self.objective is None or math.isnan(self.score):
            return math.inf
        return self.objective.loss


@dataclass
class Sweep:
    """A point for each value of an axis."""

    axis: Axis
    points: list[Point]
    notes: list[str]

    @classmethod
    def train(cls, recipe: Recipe, axis: Axis, sampling: Sampling, journal: Journal) -> "Sweep":
        axis.check(recipe)
        points, splits = {}, 0
        trials = [sampling.enlarged(trial) for trial in axis.trials]
        for place, outcome in evaluate(recipe, sampling.splits, trials, journal):
            points[place], splits = Point.of(outcome), max(splits, len(outcome.members))
        return cls(axis, [points[place] for place in sorted(points)], [*axis.notes, sampling.note(splits)])

    @property
    def best(self) -> int:
        return int(np.argmin([point.loss for point in self.points]))

    @property
    def objective(self) -> Objective:
        objective = self.points[self.best].objective
        if objective is None:
            raise DivergedError(ALL_DIVERGED)
        return objective

    def as_good_as_best(self) -> list[int]:
        """The variants within one standard error of the best, itself included."""
        best = self.points[self.best]
        limit = best.loss + standard_error(best.parts)
        return [place for place, point in enumerate(self.points) if point.loss <= limit]

    def score_of(self, place: int) -> str:
        return f"{self.objective.name} {self.points[place].score:.4g}"

    def findings(self, conclusion: str, picked: int | None, **columns: Any) -> Findings:
        objective, points, values = self.objective, self.points, self.axis.values
        table = pd.DataFrame(
            {
                self.axis.name: column_of(values),
                "parameters": [point.parameters for point in points],
                **columns,
                objective.training_name: [point.train for point in points],
                objective.name: [point.score for point in points],
                "standard_error": [standard_error(p.parts) if p.parts[1:] else math.nan for p in points],
                "state": ["complete" if point.objective else "diverged" for point in points],
            }
        )
        curves = {label(value): point.curves for value, point in zip(values, points, strict=True)}
        if picked is None:
            return Findings(table, conclusion, None, objective.name, curves, self.notes)
        notes = [*self.notes, "The picked variant's score is optimistic, since these scores chose it."]
        return Findings(table, conclusion, values[picked], objective.name, curves, notes)


def column_of(values: Sequence[Any]) -> list[Any]:
    """Numbers stay numbers; any other values become text."""
    are_numbers = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    return list(values) if are_numbers else [label(value) for value in values]
