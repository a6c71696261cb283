"""What a diagnosis goes by. Whatever cannot be measured is NaN, which fails every comparison."""

from dataclasses import dataclass
from math import nan, sqrt

import numpy as np

from lit_d2l.nn.mlp import hidden_widths
from lit_d2l.nn.schedules import NEEDS_LENGTH
from lit_d2l.report.curves import Shape, as_loss, losses_by_fold, shape_of, validation_name
from lit_d2l.report.predictions import evenly, loss_name, out_of_fold
from lit_d2l.report.residuals import FEWEST_ROWS, MOST_ROWS, neighbour_correlation, training_sample
from lit_d2l.selection.custom import training_name
from lit_d2l.selection.result import Result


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
    outcome, job = result.outcome, result.outcome.job
    losses, fits = losses_by_fold(outcome), [bags[0] for bags in outcome.by_fold()]
    scored = sum(len(fit.split.scored) if fit.target is None else len(fit.target) for fit in fits)
    signs = Signs(
        shape_of([fold.training for fold in losses]),
        shape_of([fold.validation for fold in losses]),
        epochs=int(result.mean["epochs"]),
        kept=float(np.median([fold.kept_epoch / len(fold.training) for fold in losses] or [1])),
        batch_size=getattr(job.data, "batch_size", nan),
        # One row stands in a split for a whole validation loader, whose size is then unknown.
        rows=(
            len(fits[0].split.train),
            scored if scored != 1 or job.is_stacked else len(fits[0].split.train),
        ),
    )
    (_add_built_in if job.is_stacked else _add_custom)(signs, result)
    return signs


def _add_built_in(signs: Signs, result: Result) -> None:
    task = result.outcome.job.task
    settings = result.outcome.job.prototype.hparams
    signs.loss, signs.has_hidden_layers = loss_name(task), bool(hidden_widths(settings))
    signs.anneals, signs.is_iterative = settings["schedule"] in NEEDS_LENGTH, settings["solver"] != "exact"
    signs.training, signs.validation, constant = (
        result.mean.get(f"{part}/{signs.loss}", nan) for part in ("train", "val", "baseline")
    )
    features, sample = training_sample(result.outcome)
    loss, constant = (signs.validation, constant) if signs.rows[1] else (signs.training, sample.constant_loss)
    signs.unexplained = loss / constant if constant else nan
    signs.pattern, signs.pattern_rows = neighbour_correlation(features, sample.residuals), len(features)
    is_same = (sample.values == sample.values[0]).all(1)
    signs.is_constant = len(is_same) >= FEWEST_ROWS and constant > 0 and is_same.double().mean().item() > 0.95


def _add_custom(signs: Signs, result: Result) -> None:
    """A module's own inputs may be anything, so rows count as neighbours if their predictions are near."""
    if name := validation_name(result.outcome):
        scores = np.array([result.mean.get(key, nan) for key in (training_name(name), name)])
        signs.training, signs.validation = as_loss(result.outcome, scores).tolist()
        signs.loss = "loss" if signs.validation == scores[1] else "error"
    if (held := out_of_fold(result.outcome)) is None:
        return
    constant = held.constant_loss
    signs.unexplained = held.losses.mean().item() / constant if constant else nan
    some = evenly(len(held.rows), MOST_ROWS)
    signs.pattern = neighbour_correlation(held.values[some], held.residuals[some])
    signs.pattern_rows = len(some)
