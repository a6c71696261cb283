"""A run's loss curves, and a few numbers that describe their shape."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.score_names import candidates, is_maximised

_MOST_FOLDS = 10  # more add nothing to a median or a plot
#: With fewer epochs, a trend cannot be told from noise.
FEWEST_EPOCHS = 5
#: Below this share of its first value, a float32 loss is rounding error, whose jumps mean nothing.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Losses:
    """One fit's losses by epoch. `validation` is NaN where it was not measured."""

    training: np.ndarray
    validation: np.ndarray
    kept_epoch: int


def validation_name(outcome: Outcome) -> str:
    """The logged score that stands for the validation loss."""
    first = outcome.members[0]
    return "val/loss" if "val/loss" in first.curves or not first.logged else candidates(None, first.logged)[0]


def as_loss(outcome: Outcome, values: np.ndarray) -> np.ndarray:
    """A module that logs only a score such as accuracy is judged by what that lacks of 1."""
    name, recipe = validation_name(outcome), outcome.recipe
    mode = recipe.mode if name == recipe.monitor else None
    return 1 - values if is_maximised(name, mode, outcome.members[0].directions) else values


def losses_by_fold(outcome: Outcome) -> list[Losses]:
    return [_losses(outcome, bags[0]) for bags in outcome.by_fold()[:_MOST_FOLDS] if bags[0].curves]


def _losses(outcome: Outcome, member: Trained) -> Losses:
    training = member.curves["train/loss"]
    validation = as_loss(outcome, member.curves.get(validation_name(outcome), training * np.nan))
    return Losses(training, validation, member.best_epoch)


@dataclass(frozen=True)
class Shape:
    """Ratios, so that they hold for a loss of any scale. NaN where there is no curve to tell.

    Attributes:
        end: The last epochs' level over the first epoch's.
        peak: The highest epoch's level over the first's.
        early_share: The share of the whole fall that came in the first quarter.
        steadiness: The share of epochs in which the loss fell.
        late_fall: The share that the loss lost over the last quarter.
        jitter: How far a typical late epoch lies from its neighbours, as a share.
        rebound: The last epochs' level over the lowest level, each a median of several epochs.
    """

    end: float = np.nan
    peak: float = np.nan
    early_share: float = np.nan
    steadiness: float = np.nan
    late_fall: float = np.nan
    jitter: float = np.nan
    rebound: float = np.nan


def shape_of(curves: Sequence[np.ndarray]) -> Shape:
    """The median shape. Averaging the curves instead would put a step wherever one fold stopped."""
    measured = [curve[np.isfinite(curve)] for curve in curves]
    usable = [curve for curve in measured if len(curve) >= FEWEST_EPOCHS and curve.min() >= 0 < curve[0]]
    return Shape(*np.median([astuple(_shape(curve)) for curve in usable], axis=0)) if usable else Shape()


def _shape(curve: np.ndarray) -> Shape:
    curve = curve.clip(min=_ROUNDING * curve[0])
    count, logs = len(curve), np.log(curve)
    quarter, window = max(count // 4, 1), max(count // 10, 1)
    # The windows overlap by half: enough to find the lowest, at any number of epochs.
    starts = range(count - window, -1, -max(window // 2, 1))
    levels = [np.median(curve[start : start + window]) for start in starts]
    before = np.median(curve[count - quarter - window : count - quarter])
    fall = curve[0] - curve[-1]
    return Shape(
        end=levels[0] / curve[0],
        peak=curve.max() / curve[0],
        early_share=(curve[0] - curve[quarter]) / fall if fall > 0 else 1.0,
        steadiness=float(np.mean(np.diff(curve) < 0)),
        late_fall=1 - levels[0] / before,
        jitter=np.expm1(np.median(np.abs(np.diff(logs[-max(count // 2, FEWEST_EPOCHS) :], 2))) / 2),
        rebound=levels[0] / min(levels),
    )
