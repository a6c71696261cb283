"""The loss after the whole of training against the learning rate."""

import math
from collections.abc import Iterable

from lit_d2l.errors import require
from lit_d2l.recipe import Recipe
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import Axis, own_number, setting_among
from lit_d2l.selection.studies.findings import Findings, label
from lit_d2l.selection.studies.sampling import Sampling
from lit_d2l.selection.studies.sweep import Point, Sweep
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal

#: Rates tried to each side of the model's own, two to a decade; as many again while the best is at an end.
_STEPS = 4
_EXTENSIONS = 3


def lr(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    setting = study.setting or setting_among(recipe, ["lr", "learning_rate"], "learning rate")
    notes = []
    if recipe.is_exact:
        recipe = recipe.varied({"model.solver": "gradient"})
        notes.append("An exact solution has no learning rate, so this study uses gradient descent.")
    tried: dict[float, Point] = {}

    def with_more(rates: Iterable[float]) -> Sweep:
        new = Sweep.train(
            recipe, Axis.over(setting, list(rates)), Sampling(recipe, cv, study.holdout), journal
        )
        tried.update(zip(new.axis.values, new.points, strict=True))
        return Sweep(Axis.over(setting, sorted(tried)), [tried[r] for r in sorted(tried)], notes + new.notes)

    if study.values:
        are_rates = all(isinstance(rate, int | float) and rate > 0 for rate in study.values)
        require(are_rates, "study.values must be learning rates above 0")
        return _conclude(with_more(study.values))
    own = own_number(recipe, setting)
    require(own > 0, f"{setting} must be above 0")
    middle = round(2 * math.log10(own))
    low, high = middle - _STEPS, middle + _STEPS + 1
    sweep = with_more(map(_rate, range(low, high)))
    for _ in range(_EXTENSIONS):
        if sweep.best == 0:  # as it also is if all diverged
            sweep, low = with_more(map(_rate, range(low - _STEPS, low))), low - _STEPS
        elif sweep.best == len(tried) - 1:
            sweep, high = with_more(map(_rate, range(high, high + _STEPS))), high + _STEPS
    return _conclude(sweep)


def _rate(step: int) -> float:
    """..., 0.1, 0.3, 1, 3, ..."""
    return float(f"{3 if step % 2 else 1}e{step // 2}")


def _conclude(sweep: Sweep) -> Findings:
    rates, good = sweep.axis.values, sweep.as_good_as_best()
    picked = good[(len(good) - 1) // 2]  # the middle of the flat stretch is far from both ways to fail
    conclusion = f"Use --{sweep.axis.describe(picked)}, which gives {sweep.score_of(picked)}"
    if diverged := [rates[n] for n in range(picked, len(rates)) if sweep.points[n].objective is None]:
        conclusion += f"; training diverges at {label(diverged[0])}"
    elif picked in (0, len(rates) - 1) and len(rates) > 1:
        conclusion += f"; it is the {'highest' if picked else 'lowest'} rate tried, so look beyond it too"
    losses = [point.curves["train/loss"][-1] if point.curves else math.nan for point in sweep.points]
    return sweep.findings(conclusion + ".", picked, last_epoch_loss=losses)
