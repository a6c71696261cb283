"""A table's settings for how predictions are scored and turned into classes."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from lit_d2l.errors import require, suggest
from lit_d2l.metrics import BUILT_IN_METRICS, CLASS_METRICS, COST, REGRESSION_METRICS
from lit_d2l.own_metric import OwnMetric
from lit_d2l.task import Task

_MISTAKES = ("miss", "false_alarm")
#: The metrics whose best cut-off must be found from predictions.
CHOOSING = ("f1", "balanced_accuracy")


class ScoringRules:
    """The arguments are `TableDataModule`'s.

    Attributes:
        cutoff: The one that was given.
    """

    def __init__(self, metric: Any, cutoff: float | None, costs: Mapping[str, float] | None) -> None:
        if isinstance(metric, str) and not {".", ":"} & set(metric):
            require(
                metric in BUILT_IN_METRICS,
                f"there is no data.metric {metric!r}, and your own needs its import path; "
                + suggest(metric, BUILT_IN_METRICS),
            )
        is_own = metric is not None and not (isinstance(metric, str) and metric in BUILT_IN_METRICS)
        self.own_metric = OwnMetric(metric, BUILT_IN_METRICS) if is_own else None
        self.metric: str | None = self.own_metric.name if self.own_metric else metric
        require(cutoff is None or 0 < cutoff < 1, f"data.cutoff must be between 0 and 1, not {cutoff}")
        require(metric != COST or costs is not None, "data.metric cost needs data.costs")
        self._costs = None if costs is None else _checked(costs)
        self.cutoff = cutoff

    def chooses_cutoff(self, task: Task, is_calibrated: bool) -> bool:
        """Costs need no more than calibrated probabilities."""
        if self.cutoff and task.outputs == 2:
            return False
        return not is_calibrated if task.costs else task.metric in CHOOSING

    def applied(self, task: Task) -> Task:
        """The task keeps its cut-off unless these rules have one, or other costs."""
        kind = f"{task.outputs} classes" if task.classify else "numbers"
        suitable = CLASS_METRICS if task.classify else REGRESSION_METRICS
        require(
            not self._costs or (task.classify and task.outputs == 2),
            f"data.costs is for two classes, and the target has {kind}; leave it out",
        )
        require(
            self.own_metric or self.metric in (None, COST, *suitable),
            f"data.metric {self.metric} does not suit a target of {kind}; {suggest('', suitable)}",
        )
        by_costs = cutoff_for(self._costs) if self._costs and self._costs != task.costs else task.cutoff
        cutoff = self.cutoff if self.cutoff and task.outputs == 2 else by_costs
        return replace(task, metric=self.metric, own_metric=self.own_metric, costs=self._costs, cutoff=cutoff)


def cutoff_for(costs: tuple[float, float]) -> float:
    """Where calibrated probabilities cost least."""
    return costs[1] / sum(costs)


def _checked(costs: Any) -> tuple[float, float]:
    example = "such as {miss: 5, false_alarm: 1}"
    require(isinstance(costs, Mapping) and costs, f"data.costs says what each mistake costs, {example}")
    for name, cost in costs.items():
        require(name in _MISTAKES, f"data.costs has no {name!r}; it takes both mistakes, {example}")
        require(
            isinstance(cost, Real) and 0 < float(cost) < float("inf"),
            f"data.costs needs a number above 0 for {name}, not {cost!r}",
        )
    return float(costs.get("miss", 1)), float(costs.get("false_alarm", 1))
