"""A user's function or torchmetrics metric, as the score that counts."""

import inspect
import math
import pkgutil
import re
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from typing import Any

from torch import Tensor
from torchmetrics import Metric

from lit_d2l.errors import UsageError, require
from lit_d2l.plain_values import class_path
from lit_d2l.score_names import is_maximised

_TRUTHS = {"y", "y_true", "true", "truth", "target", "targets", "label", "labels", "actual"}
_WANTS_PROBABILITIES = re.compile(r"prob|^(y_)?scores?$|^preds$")


def is_importable(path: str) -> bool:
    return bool(re.fullmatch(r"\w+([.:]\w+)+", path))


class OwnMetric:
    """Given as the thing itself or by its import path, which is imported only once a score is wanted.

    Attributes:
        path: What a configuration holds. It cannot bring back an instance or a lambda.
        name: Its key among the scores, which differs from those that are `taken`.
    """

    def __init__(self, given: Any, taken: Collection[str]) -> None:
        self.given, self.path = given, given if isinstance(given, str) else _path_of(given)
        name = re.split(r"[.:]", self.path.removesuffix("(...)"))[-1].replace("<lambda>", "metric")
        self.name = f"own_{name}" if name in (*taken, "metric", "loss") else name

    @cached_property
    def _function(self) -> Any:
        function = self.given
        if isinstance(function, str):
            try:
                function = pkgutil.resolve_name(function)
            except (ImportError, AttributeError, ValueError) as error:
                raise UsageError(f"cannot import the metric {self.path}; give data.metric again") from error
        try:
            function = function() if isinstance(function, type) else function
        except TypeError as error:
            raise UsageError(f"the metric {self.path} needs arguments; give an instance of it") from error
        require(callable(function), f"the metric {self.path} is no function")
        return function

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        function = self._function
        names = inspect.signature(function.update if isinstance(function, Metric) else function).parameters
        require(
            len(names) > 1 and "estimator" not in names,
            f"the metric {self.name} must take true and predicted values, as scikit-learn's metrics do",
        )
        return names

    @property
    def declares_higher(self) -> bool | None:
        return getattr(self._function, "higher_is_better", None)

    @property
    def higher_is_better(self) -> bool | None:
        """Only scikit-learn keeps the ending _score for what is better high: Brier's is a score too."""
        if self.declares_higher is not None:
            return self.declares_higher
        if self.name.endswith("_score"):
            return self.path.startswith("sklearn.") or is_maximised(self.name, None, {}) or None
        return is_maximised(self.name, None, {})

    def check(self, is_weighted: bool) -> None:
        """Refuse now, and not after training."""
        require(
            "sample_weight" in self._parameters or not is_weighted,
            f"the metric {self.name} takes no sample_weight, which data.weight needs; give it that argument",
        )

    def __call__(
        self, values: Tensor, target: Tensor, classes: Tensor | None, weights: Tensor | None
    ) -> float:
        first, second, *_ = self._parameters
        truth_is_last = first not in _TRUTHS and (second in _TRUTHS or first.startswith("pred"))
        predicted = values.squeeze(1)
        if classes is not None:
            is_soft = (
                _WANTS_PROBABILITIES.search(first if truth_is_last else second) or "log_loss" in self.name
            )
            is_binary = values.shape[1] == 2 and not hasattr(self._function, "num_classes")
            predicted = classes if not is_soft or self._thresholds else values[:, 1] if is_binary else values
        pair = predicted, target.squeeze(-1).to(values.dtype) if classes is None else target
        self.check(weights is not None)
        more = {} if weights is None else {"sample_weight": weights}
        try:
            return self._of(pair if truth_is_last else pair[::-1], more, is_torch=first == "preds")
        except Exception as error:
            if classes is not None and len(target.unique()) < values.shape[1]:
                return math.nan  # as in a small fold, and then the folds are pooled
            raise UsageError(f"the metric {self.name} failed: {error}") from error

    @property
    def _thresholds(self) -> bool:
        """Whether it would cut probabilities at its own default, and so overlook the run's cut-off."""
        default = getattr(self._parameters.get("threshold"), "default", None)
        return getattr(self._function, "threshold", default) == 0.5

    def _of(self, pair: Any, more: dict[str, Tensor], is_torch: bool) -> float:
        function = self._function
        if isinstance(function, Metric):
            (function := function.clone()).reset()
            function.update(*pair, **more)
            return float(function.compute())
        if not is_torch:
            try:
                return float(
                    function(*(t.numpy().copy() for t in pair), **{k: t.numpy() for k, t in more.items()})
                )
            except (TypeError, AttributeError):
                pass  # it may be written for tensors
        return float(function(*(t.clone() for t in pair), **more))


def _path_of(given: Any) -> str:
    if hasattr(given, "__qualname__"):
        return class_path(given)
    return (_path_of(given.func) if isinstance(given, partial) else class_path(type(given))) + "(...)"
