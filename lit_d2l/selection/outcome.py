"""What training one trial on some splits gave."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.splitting import Split
from lit_d2l.selection.job import Job

Curves = dict[str, np.ndarray]


@dataclass
class Fit:
    """One model, trained on one split. Arrays and weights have a first axis of its variants, usually one.

    Attributes:
        weights: The delivered ones: the best under early stopping, else the last.
        curves: Each logged score as `(variants, epochs)`, NaN after a variant stopped.
        epochs: How many epochs each variant trained.
        best_epochs: The epoch that the weights are from.
        prediction: `(rows, outputs)` for `split.scored`, in the target's units or as probabilities.
        statistics: The split's scaling.
        logged: For a user's module, what it logged on the scored rows, and on the training rows.
        target: For a user's module, the targets that go with `prediction`.
    """

    split: Split
    weights: dict[str, Tensor]
    curves: Curves
    epochs: np.ndarray
    best_epochs: np.ndarray
    prediction: Tensor | None = None
    statistics: Statistics = field(default_factory=dict)
    logged: dict[str, float] = field(default_factory=dict)
    target: Tensor | None = None


@dataclass
class Outcome:
    """A trial's fits, in the order of their splits.

    Attributes:
        job: The job with this trial's settings.
        pruned_at: For a pruned trial, the watched score that it had reached.
    """

    job: Job
    fits: list[Fit] = field(default_factory=list)
    state: Literal["complete", "pruned", "diverged"] = "complete"
    pruned_at: float | None = None

    def by_fold(self) -> list[list[Fit]]:
        """The fits of each fold: one, or one for each bag."""
        folds: dict[int, list[Fit]] = {}
        for fit in self.fits:
            folds.setdefault(fit.split.fold, []).append(fit)
        return list(folds.values())

    def curves(self) -> Curves:
        return mean_curves([fit.curves for fit in self.fits])


def mean_curves(all_curves: Sequence[Curves]) -> Curves:
    """Each score by epoch, averaged over the members that were still training."""
    length = max((curve.shape[1] for curves in all_curves for curve in curves.values()), default=0)
    means = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # epochs that nobody measured
        for name in all_curves[0] if all_curves else ():
            parts = [curves[name] for curves in all_curves if name in curves]
            padded = [
                np.pad(part, [(0, 0), (0, length - part.shape[1])], constant_values=np.nan) for part in parts
            ]
            means[name] = np.nanmean(np.concatenate(padded), axis=0)
    return means
