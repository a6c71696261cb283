"""Follows each member through training: its curves, and when it stops."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torchmetrics import Metric

from lit_d2l import metrics
from lit_d2l.learners.outcome import Curves
from lit_d2l.recipe import Recipe
from lit_d2l.score_names import candidates, is_maximised, sign_of, standard_name
from lit_d2l.stack.logs import Scores

#: A loss this many times the first batch's has diverged, even if it has not yet overflowed.
_BLOWN_UP = 1e8
#: What a module with `metrics` logs that its predictions and weights give as well.
_IMPLIED = {"val/loss", "weight_norm", *(f"val/{name}" for name in metrics.BY_ROW)}


def directions_of(module: nn.Module, logged: Mapping[str, Any]) -> dict[str, bool]:
    """The `higher_is_better` of the metrics that are `logged`, and of the others by their own names."""
    held = {name.rpartition(".")[2]: m for name, m in module.named_modules() if isinstance(m, Metric)}
    named = {**{standard_name(name): metric for name, metric in held.items()}, **logged}
    return {
        name: m.higher_is_better
        for name, m in named.items()
        if getattr(m, "higher_is_better", None) is not None
    }


class Tracker:
    """Keeps the record of some members. One that has stopped may go on computing, but nothing is recorded.

    Attributes:
        epochs: The epochs that each member has trained.
        best_epoch: The epoch of each member's best score, from 1; 0 if it has none.
        diverged: Whether each member's loss blew up.
        validated: The names that validation logs.
    """

    _ARRAYS = ("live", "epochs", "best_epoch", "diverged", "_best", "_waited", "_first_loss")

    def __init__(self, recipe: Recipe, members: int) -> None:
        self._recipe, self._patience = recipe, recipe.patience
        self.live = np.ones(members, dtype=bool)
        self.epochs = np.zeros(members, dtype=np.int64)
        self.best_epoch = np.zeros(members, dtype=np.int64)
        self.diverged = np.zeros(members, dtype=bool)
        self._best = np.full(members, np.inf)
        self._waited = np.zeros(members, dtype=np.int64)
        self._first_loss = np.full(members, np.nan)
        self.history: list[Scores] = []
        self.directions: dict[str, bool] = {}
        self.validated: list[str] = []
        self._validation: Scores = {}
        self._watched: tuple[str, int] | None = None
        self.has_ended = False

    def watched(self) -> tuple[str, int]:
        """The score that stops and prunes, and the sign that makes it a loss."""
        if self._watched is None:
            recipe, stopping = self._recipe, self._recipe.early_stopping
            monitor, mode = (stopping.monitor, stopping.mode) if stopping else (None, None)
            if monitor is None and recipe.metric is None:
                monitor, mode = recipe.monitor, mode or recipe.mode
            elif monitor is None and recipe.metric in metrics.REGRESSION_METRICS:  # classes go by their loss
                monitor = next((name for name in self.validated if name == f"val/{recipe.metric}"), None)
            names = candidates(monitor, self.validated)
            self._watched = names[0], sign_of(names, is_maximised(names[0], mode, self.directions))
        return self._watched

    @property
    def needs_logs(self) -> bool:
        """Whether validation says more than the predictions do."""
        recipe = self._recipe
        return not (recipe.metric and recipe.preferences.metrics and _IMPLIED.issuperset(self.validated))

    def validate(self, scores: Scores) -> np.ndarray:
        """Note a validation, and give the members whose weights are now their best."""
        self._validation, self.validated = scores, list(scores)
        if self._patience is None or self._recipe.early_stopping is None:
            return np.zeros_like(self.live)
        name, sign = self.watched()
        improved = self.live & (sign * scores[name] < self._best - self._recipe.early_stopping.min_delta)
        self._waited = np.where(improved, 0, self._waited + 1)
        self._best = np.where(improved, sign * scores[name], self._best)
        self.best_epoch[improved] = len(self.history) + 1
        return improved

    def end_epoch(self, scores: Scores, first_loss: list[float], may_stop: bool) -> None:
        """`scores` are training's, among them "train/loss". Only the first epoch reads `first_loss`."""
        if not self.history:
            self._first_loss = np.abs(np.nan_to_num(first_loss)).clip(min=1)
        self.history.append({**scores, **self._validation})
        self._validation = {}
        self.epochs += self.live
        self.diverged |= self.live & ~(np.abs(scores["train/loss"]) <= _BLOWN_UP * self._first_loss)
        self.live &= ~self.diverged
        if self._patience is not None and may_stop:
            self.live &= self._waited < self._patience
        self.has_ended = not self.live.any()

    def curves(self) -> Scores:
        """Each score as `(members, epochs)`, NaN where it was not measured or the member had stopped."""
        missing = np.full(len(self.live), math.nan)
        stopped = np.arange(len(self.history)) >= self.epochs[:, None]
        names = dict.fromkeys(name for scores in self.history for name in scores)
        return {
            name: np.where(stopped, math.nan, np.stack([s.get(name, missing) for s in self.history], axis=1))
            for name in names
        }

    def records(self) -> list[tuple[Curves, int, int]]:
        """Each member's curves, its epochs, and the epoch that its delivered weights are from."""
        curves, records = self.curves(), []
        for member, epochs in enumerate(self.epochs.tolist()):
            own = {name: curve[member, :epochs] for name, curve in curves.items()}
            records.append((own, max(epochs, 1), self.best_epoch[member].item() or max(epochs, 1)))
        return records

    def state_dict(self) -> dict[str, Any]:
        """Every tensor here has a first axis of members."""
        return {
            **{name: torch.tensor(getattr(self, name)) for name in self._ARRAYS},
            "curves": {name: torch.from_numpy(curve) for name, curve in self.curves().items()},
            "validated": self.validated,
            "directions": self.directions,
            "ended": self.has_ended,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._ARRAYS:
            setattr(self, name, state[name].numpy().copy())
        curves = {name: curve.numpy().T for name, curve in state["curves"].items()}
        self.history = [dict(zip(curves, epoch, strict=True)) for epoch in zip(*curves.values(), strict=True)]
        self.validated, self.directions = state["validated"], state["directions"]
        self.has_ended = state["ended"] or not self.live.any()
