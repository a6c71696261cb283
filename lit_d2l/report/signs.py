"""What a diagnosis goes by. Whatever cannot be measured is NaN, which fails every comparison."""

from dataclasses import dataclass, field, replace
from math import hypot, log, nan, sqrt

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from lit_d2l.data.table import TableDataModule
from lit_d2l.learners.outcome import Outcome
from lit_d2l.models.layers import weights_of
from lit_d2l.report.columns import leaning_on_time
from lit_d2l.report.curves import Shape, as_loss, losses_by_fold, shape_of, validation_name
from lit_d2l.report.dead_units import dead_share
from lit_d2l.report.left_out import Loss, worst_loss
from lit_d2l.report.levers import DROPOUTS, RATES, RESTRAINTS, Lever, length, levers
from lit_d2l.report.predictions import Predictions, loss_name, out_of_fold
from lit_d2l.report.probes import Gain, Probes, probe
from lit_d2l.report.residuals import FEWEST_ROWS, neighbour_correlation, persistence
from lit_d2l.report.samples import Sample, samples
from lit_d2l.score_names import training_name
from lit_d2l.selection.result import Result
from lit_d2l.task import Task

#: A search of a built-in module's own space may end at this many times a default.
_FAR = 5
_HEAVY_DROPOUT = 0.5
#: The scores that a run may give for rows unlike those of its folds.
_ELSEWHERE = ("time_ordered", "new_groups")


@dataclass
class Signs:
    """The scores and curves of a run.

    Attributes:
        kept: Where the delivered weights are from, as a share of the epochs trained.
        rows: How many rows `training` and `validation` were measured on.
        rate: The learning rate, as a multiple of the module's default.
        length: The same for the epochs allowed.
        excesses: The restraints that are far above the module's defaults.
        growth: The weights' norm over that of untrained ones, for a module that has them from the start.
        loss: The name of the loss that `training` and `validation` give, for the delivered weights.
        unexplained: The loss over that of a constant prediction, on held-out rows if there are any.
        learned: What the model gains over the best constant for the held-out rows.
        scores: The score that counts, under "val", "baseline" and those of `_ELSEWHERE` that the run has.
        maximise: Whether it is perfect at 1, and not at 0.
        start: The first epoch's training loss over that of outputs of 0.
        pattern: How the errors of neighbouring training rows correlate, among `pattern_rows` rows.
        dead: The share of a hidden layer's units that no training row switches on.
        is_apart: Whether the held-out rows are later than the training rows, or from a loader of their own.
        persistence: How their errors agree from one moment to the next.
        leaning: The factor by which their loss rises if the model is given earlier times.
        anneals: Whether the learning rate is lowered to zero by the last epoch.
        blends: Whether the model blends variants, in fitted shares.
    """

    training_curve: Shape
    validation_curve: Shape
    epochs: int
    kept: float
    batch_size: float
    rows: tuple[int, int]
    rate: float = nan
    length: float = nan
    excesses: list[Lever] = field(default_factory=list)
    growth: float = nan
    loss: str = "loss"
    training: float = nan
    validation: float = nan
    unexplained: float = nan
    learned: Gain = field(default_factory=Gain)
    metric: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    maximise: bool = False
    start: float = nan
    pattern: float = nan
    pattern_rows: int = 0
    probes: Probes = field(default_factory=Probes)
    dead: float = nan
    is_apart: bool = False
    persistence: float = nan
    leaning: float = nan
    lost_column: Loss | None = None
    anneals: bool = False
    blends: bool = False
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

    @property
    def rebounds(self) -> bool:
        """Whether the delivered weights are from after the validation loss had turned upward."""
        # A blend's curve has every variant, and the fitted shares drop those that overfit.
        has_turned = self.validation_curve.rebound > 1.15 > self.training_curve.rebound and not self.blends
        # A model that is still too cautious has only met noise.
        return has_turned and self.kept > 0.9 and not self.probes.tempered.share < -0.02

    def lead(self, part: str) -> float:
        """How far one of `scores` has come from the constant's, as a share of the way to a perfect one."""
        constant = self.scores.get("baseline", nan)
        return (self.scores[part] - constant) / ((self.maximise - constant) or nan)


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
    epochs = int(result.mean["epochs"])
    signs = Signs(
        shape_of([fold.training for fold in losses]),
        shape_of([fold.validation for fold in losses]),
        epochs=epochs,
        kept=float(np.median([fold.kept_epoch / len(fold.training) for fold in losses] or [1])),
        batch_size=recipe.data.batch_size,
        rows=(len(members[0].split.train), scored),
        rate=next((lever.departure for lever in levers(recipe, RATES)), nan),
        length=length(recipe, epochs).departure,
        excesses=list(filter(_is_excessive, levers(recipe, RESTRAINTS))),
        growth=result.mean["weight_norm"] / _untrained_norm(outcome),
        anneals=recipe.preferences.anneals,
        blends=recipe.preferences.fits_blend,
        is_iterative=not recipe.is_exact,
    )
    held_out = out_of_fold(outcome)
    if isinstance(recipe.data, TableDataModule):
        signs.lost_column = worst_loss(recipe.data, held_out)
    if outcome.task is not None:
        _add_scores(signs, result, outcome.task)
        _add_predictions(signs, outcome, outcome.task, held_out)
    else:
        name = validation_name(outcome)
        scores = np.array([result.mean.get(key, nan) for key in (training_name(name), name)])
        signs.training, signs.validation = as_loss(outcome, scores).tolist()
        signs.loss = "loss" if signs.validation == scores[1] else "error"
    return signs


def _is_excessive(lever: Lever) -> bool:
    if lever.name.removeprefix("model.") in DROPOUTS:
        return lever.value > _HEAVY_DROPOUT
    return lever.departure > _FAR


def _untrained_norm(outcome: Outcome) -> float:
    module = outcome.recipe.prototype
    if any(map(is_lazy, module.parameters())):
        return nan
    return hypot(*(weight.detach().norm().item() for weight in weights_of(module))) or nan


def _add_scores(signs: Signs, result: Result, task: Task) -> None:
    metrics, objective = result.metrics, result.scores.objective
    signs.loss = loss_name(task)
    signs.training, signs.validation, constant = (
        metrics.get(f"{part}/{signs.loss}", nan) for part in ("train", "val", "baseline")
    )
    signs.unexplained = signs.validation / constant if constant else nan
    signs.metric, signs.maximise = objective.name.removeprefix("val/"), bool(objective.maximise)
    names = {part: f"{part}/{signs.metric}" for part in ("val", "baseline", *_ELSEWHERE)}
    if not task.own_metric:  # whose perfect score is not known
        signs.scores = {part: metrics[name] for part, name in names.items() if name in metrics}


def _add_predictions(signs: Signs, outcome: Outcome, task: Task, held_out: Predictions | None) -> None:
    folds = samples(outcome, task)
    features, sample = folds[0][0].features, folds[0][0].predictions
    signs.pattern, signs.pattern_rows = neighbour_correlation(features, sample.residuals), len(features)
    if len(sample.rows) >= FEWEST_ROWS:
        signs.dead = dead_share(outcome, outcome.by_fold()[-1][0], sample.rows)
    curve = outcome.members[0].curves.get("train/loss", [nan])
    if curve[-1] < 3 * signs.training:  # or the module trains on a loss in other units
        signs.start = curve[0] / (
            log(task.outputs) if task.classify else sample.target.square().mean().item() or nan
        )
    if held_out is None:
        signs.unexplained = signs.training / (sample.constant_loss or nan)
        return
    # Repeats of the folds bring no new rows.
    once = torch.from_numpy(np.unique(held_out.rows, return_index=True)[1])
    signs.learned = Gain.of(_constant(held_out).losses[once], held_out.losses[once])
    pairs = [(training, scored) for training, scored in folds if scored]
    widths = {each.features.shape[1] for pair in pairs for each in pair}
    if len(widths) == 1 and sum(len(scored.features) for _, scored in pairs) >= FEWEST_ROWS:
        signs.probes = probe(pairs)
    _add_order(signs, outcome, pairs[0][1])


def _constant(rows: Predictions) -> Predictions:
    return replace(rows, values=(rows.values + rows.residuals).mean(0).expand_as(rows.values))


def _add_order(signs: Signs, outcome: Outcome, last: Sample) -> None:
    data, splits = outcome.recipe.data, [bags[0].split for bags in outcome.by_fold()]
    times = data.rows.times if data.task else None
    if times is None and len(splits) > 1:
        times = np.arange(data.structure.count)
    if times is not None and all(times[each.train].max() <= times[each.scored].min() for each in splits):
        signs.is_apart = True
        signs.persistence = persistence(times[last.predictions.rows], last.predictions.residuals)
        signs.leaning = leaning_on_time(outcome, last.predictions)
    signs.is_apart |= -1 in splits[0].scored[:1]
