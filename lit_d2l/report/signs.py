"""What a diagnosis goes by. Whatever cannot be measured is NaN, which fails every comparison."""

from dataclasses import dataclass, replace
from math import nan, sqrt

import numpy as np

from lit_d2l.report.curves import Shape, as_loss, losses_by_fold, shape_of, validation_name
from lit_d2l.report.predictions import loss_name
from lit_d2l.report.residuals import FEWEST_ROWS, neighbour_correlation, training_sample
from lit_d2l.score_names import training_name
from lit_d2l.selection.result import Result
from lit_d2l.task import Task


@dataclass
class Signs:
    """The scores and curves of a run.

    Attributes:
        kept: Where the delivered weights are from, as a share of the epochs trained.
        loss: The name of the loss that `training` and `validation` give, for the delivered weights.
        rows: How many rows each of those two was measured on.
        unexplained: The loss over that of a constant prediction, on held-out rows if there are any.
        pattern: How the errors of neighbouring rows correlate, among `pattern_rows` rows.
        is_constant: Whether every row gets the same prediction.
        anneals: Whether the learning rate is lowered to zero by the last epoch.
    """

    training_curve: Shape
    validation_curve: Shape
    epochs: int
    kept: float
    batch_size: float
    rows: tuple[int, int]
    loss: str = "loss"
    training: float = nan
    validation: float = nan
    unexplained: float = nan
    pattern: float = nan
    pattern_rows: int = 0
    is_constant: bool = False
    has_hidden_layers: bool = False
    anneals: bool = False
    is_iterative: bool = True

    @property
    def unfitted(self) -> float:
        """`unexplained`, on the training rows."""
        return self.unexplained * (self.training / self.validation if self.validation > 0 else 1)

    @property
    def chance_gap(self) -> float:
        """The share by which two mean losses over so few rows may differ by luck: two standard errors."""
        return 2 * sqrt(sum(2 / max(count, 1) for count in self.rows))

    @property
    def curve(self) -> Shape:
        """The validation curve, or else the training curve."""
        return self.training_curve if np.isnan(self.validation_curve.end) else self.validation_curve


def signs_of(result: Result) -> Signs:
    outcome, recipe = result.outcome, result.outcome.recipe
    losses, members = losses_by_fold(outcome), [bags[0] for bags in outcome.by_fold()]
    # One row stands in a split for a whole validation loader, whose size is then unknown.
    scored = sum(
        len(
            m.held_out.values if m.held_out else m.split.train if -1 in m.split.scored[:1] else m.split.scored
        )
        for m in members
    )
    signs = Signs(
        shape_of([fold.training for fold in losses]),
        shape_of([fold.validation for fold in losses]),
        epochs=int(result.mean["epochs"]),
        kept=float(np.median([fold.kept_epoch / len(fold.training) for fold in losses] or [1])),
        batch_size=recipe.data.batch_size,
        rows=(len(members[0].split.train), scored),
        has_hidden_layers=bool(recipe.preferences.hidden_widths),
        anneals=recipe.preferences.anneals,
        is_iterative=not recipe.is_exact,
    )
    # The curve has every variant of a blend, and the fitted shares drop those that overfit.
    if recipe.preferences.fits_blend:
        signs.validation_curve = replace(signs.validation_curve, rebound=nan)
    if outcome.task is not None:
        _add_predictions(signs, result, outcome.task)
    else:
        name = validation_name(outcome)
        scores = np.array([result.mean.get(key, nan) for key in (training_name(name), name)])
        signs.training, signs.validation = as_loss(outcome, scores).tolist()
        signs.loss = "loss" if signs.validation == scores[1] else "error"
    return signs


def _add_predictions(signs: Signs, result: Result, task: Task) -> None:
    signs.loss = loss_name(task)
    signs.training, signs.validation, constant = (
        result.mean.get(f"{part}/{signs.loss}", nan) for part in ("train", "val", "baseline")
    )
    features, sample = training_sample(result.outcome, task)
    loss, constant = (signs.validation, constant) if signs.rows[1] else (signs.training, sample.constant_loss)
    signs.unexplained = loss / constant if constant else nan
    signs.pattern, signs.pattern_rows = neighbour_correlation(features, sample.residuals), len(features)
    is_same = (sample.values == sample.values[0]).all(1)
    signs.is_constant = len(is_same) >= FEWEST_ROWS and constant > 0 and is_same.double().mean().item() > 0.95
