"""Training and validation error against any setting."""

from typing import Any

from lit_d2l.errors import require
from lit_d2l.recipe import Recipe
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import Axis, own_number, setting_among
from lit_d2l.selection.studies.findings import Findings, label
from lit_d2l.selection.studies.folds import FOLDS, folds
from lit_d2l.selection.studies.sampling import Sampling
from lit_d2l.selection.studies.sweep import Sweep
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal

_RATES = [0.0, 0.1, 0.2, 0.3, 0.5]
_STRENGTHS = [0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0]


def curve(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    if study.setting == FOLDS:
        return folds(recipe, study, cv, journal)
    axis = Axis.asked_for(study)
    if axis is None:
        require(study.setting or not study.values, "say which setting takes the values, with --study.setting")
        setting = study.setting or setting_among(recipe, ["weight_decay", "dropout"], "regulariser")
        axis = Axis.over(setting, _default_values(recipe, setting))
    sweep = Sweep.train(recipe, axis, Sampling(recipe, cv, study.holdout), journal)
    best, good = sweep.best, sweep.as_good_as_best()
    conclusion = f"The best is {axis.describe(best)}, with {sweep.score_of(best)}"
    if close := [label(axis.values[place]) for place in good if place != best]:
        conclusion += (
            f", but within one standard error of it {'are' if close[1:] else 'is'} {', '.join(close)}"
        )
    elif others := [n for n, point in enumerate(sweep.points) if n != best and point.objective]:
        second = min(others, key=lambda place: sweep.points[place].loss)
        conclusion += f", ahead of {axis.describe(second)} with {sweep.points[second].score:.4g}"
    return sweep.findings(conclusion + ".", best)


def _default_values(recipe: Recipe, setting: str) -> list[Any]:
    if setting.endswith(("dropout", "label_smoothing")):
        return _RATES
    own = own_number(recipe, setting)
    if setting.endswith(("weight_decay", ".l1", "input_noise")):
        return [float(f"{own * factor:.3g}") for factor in (0, 0.1, 0.3, 1, 3, 10)] if own else _STRENGTHS
    require(own, f"list the values of {setting} to try, as in --study.values '[A,B,C]'")
    return sorted({type(own)(own * factor) for factor in (0.25, 0.5, 1, 2, 4)} - {0})
