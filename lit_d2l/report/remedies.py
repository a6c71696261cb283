"""What to try after each verdict, likeliest first: flags whose values follow from the run's own."""

import json
import shlex

from lit_d2l.recipe import Recipe
from lit_d2l.report.left_out import Loss
from lit_d2l.report.levers import DECAYS, DROPOUTS, RATES, RESTRAINTS, WIDTHS, Lever, length, levers
from lit_d2l.report.signs import Signs

#: Weights that end below this share of their first norm were held down.
_SHRUNK = 0.7
#: A hidden layer narrower than this is a bottleneck on almost any data.
_NARROW = 16
#: For a module without any. It tells on standardised data; a large rate, which multiplies it, gets less.
_FIRST_DECAY, _FIRST_DECAY_BY_STEP = 0.01, 3e-4
_FOR_AN_ESTIMATOR = {
    "overfitting": "strengthen the estimator's regularisation, or choose a simpler one",
    "underfitting": "weaken the estimator's regularisation, or choose a more flexible one",
}


def remedies(verdict: str, signs: Signs, recipe: Recipe) -> list[str]:
    longer = length(recipe, signs.epochs).moved(3 if signs.epochs > 10 else 10)

    def rate(factor: float) -> str:
        otherwise = f"{'raise' if factor > 1 else 'lower'} the learning rate"
        return next((lever.moved(factor) for lever in levers(recipe, RATES)), otherwise)

    if recipe.is_estimator and verdict in _FOR_AN_ESTIMATOR:
        return [_FOR_AN_ESTIMATOR[verdict], "tune, with its settings as --search.space"]
    match verdict:
        case "learning_rate_too_high":
            return [rate(1 / 5), "--trainer.gradient_clip_val 1"]
        case "learning_rate_too_low":
            return [rate(30 if signs.curve.end > 0.9 else 10), longer]
        case "batch_too_small":
            return [Lever("data.batch_size", signs.batch_size).moved(16), rate(1 / 4)]
        case "still_improving":
            return [longer, rate(3)]
        case "column_left_out" if signs.lost_column:
            return [_recovery(signs.lost_column, recipe)]
        case "overfitting":
            return _restraints(signs, recipe)
        case "underfitting":
            return _releases(signs, recipe)
    return []


def _recovery(lost: Loss, recipe: Recipe) -> str:
    settings = recipe.data.hparams
    if lost.cure == "levels":
        return Lever("data.max_levels", settings["max_levels"]).moved(8)
    if lost.cure == "number":
        names = json.dumps([*settings["numbers"], lost.name], ensure_ascii=False)
        return f"--data.numbers {shlex.quote(names)} --data.junk missing"
    part = f"words such as {', '.join(map(repr, lost.words))}" if lost.words else "the number in it"
    return f"if {lost.name!r} is known when you predict, make columns of {part}"


def _restraints(signs: Signs, recipe: Recipe) -> list[str]:
    # Restraints that were taken off the module go back on together. A blend is one of them.
    lifted = [lever.restored for lever in levers(recipe, ("variants", *RESTRAINTS)) if lever.departure < 0.5]
    stopping = [] if recipe.patience or recipe.is_exact else ["--early_stopping.patience 10"]
    heavier = _heavier(recipe) or ["add weight decay or dropout"]
    is_stopping_first = signs.rebounds or not heavier[0].startswith("--")
    steps = [" ".join(lifted), *(stopping + heavier if is_stopping_first else heavier + stopping)]
    return [*filter(None, steps), "study learning, which tells whether more rows would help"]


def _heavier(recipe: Recipe) -> list[str]:
    settings, decays = recipe.settings(), levers(recipe, DECAYS)[:1]
    has_powers = recipe.is_exact and "data.max_features" in settings
    dropouts = levers(recipe, DROPOUTS)[:1] if recipe.preferences.hidden_widths != [] else []
    rate = next((lever.value for lever in levers(recipe, RATES)), 0)
    first_decay = min(_FIRST_DECAY, _FIRST_DECAY_BY_STEP / rate) if rate else _FIRST_DECAY
    return [
        *([f"--data.features {max(settings['data.features'] // 2, 1)}"] if has_powers else []),
        *(lever.moved(4) for lever in decays if lever.value),
        *(f"--{lever.name} {lever.value + 0.2:.2g}" for lever in dropouts if lever.value < 0.4),
        *(f"--{lever.name} {first_decay:.1g}" for lever in decays if not lever.value),
    ]


def _releases(signs: Signs, recipe: Recipe) -> list[str]:
    held = signs.excesses or [lever for lever in levers(recipe, DECAYS) if lever.value]
    weaker = [" ".join(lever.moved(1 / 10) for lever in held) or "weaken the model's regularisation"]
    larger = [_enlargement(recipe)]
    # A model of any size can fit a straight line, unless something holds it back.
    misses_a_line = signs.probes.straightened.share > 0.7 * signs.probes.corrected.share
    is_wide = min(recipe.preferences.hidden_widths or [0]) >= _NARROW
    is_held = signs.growth < _SHRUNK or (signs.excesses and (misses_a_line or is_wide))
    return [
        *(weaker + larger if is_held else larger + weaker * bool(held)),
        "study capacity, which finds the size that is needed",
    ]


def _enlargement(recipe: Recipe) -> str:
    settings, widths = recipe.settings(), recipe.preferences.hidden_widths
    if widths == []:
        if "data.max_features" in settings:
            return f"--data.features {min(2 * settings['data.features'], settings['data.max_features'])}"
        return "--model.depth 2" + " --model.solver gradient" * recipe.is_exact
    known = [Lever("model.width", max(widths))] if widths else levers(recipe, WIDTHS)
    return next(
        (f"--{each.name} {max(2 * each.value, 2 * _NARROW)}" for each in known), "make the model larger"
    )
