"""A verdict on a run. The rules go by ratios, so they hold for any data; docs/diagnosis.md lists them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lit_d2l.report.remedies import remedies
from lit_d2l.report.signs import Signs, signs_of
from lit_d2l.report.style import number
from lit_d2l.selection.result import Result

#: A loss above this share of a constant prediction's shows that little was learned.
_LITTLE_LEARNED = 0.9
#: Below this share, what is left to gain is too little to call a fault.
_NEARLY_ALL_LEARNED = 0.02
_JITTERY = 0.1
_STRONG_PATTERN = 0.8
_SMALL_BATCH = 4


@dataclass(frozen=True)
class Diagnosis:
    """A verdict such as "overfitting", a sentence of evidence, and the flags to try next."""

    verdict: str
    evidence: str
    advice: list[str]


def _losses(signs: Signs) -> str:
    training, validation = number(signs.training), number(signs.validation)
    return f"{signs.loss} is {training} on the training rows and {validation} on the held-out ones"


def _unstable(signs: Signs) -> str | None:
    curve = signs.training_curve
    if curve.end > 1.5:
        return f"The training loss ended at {curve.end:.3g} times that of the first epoch."
    if signs.is_constant and signs.has_hidden_layers:
        return "Every row gets the same prediction, as it does once large steps have killed the hidden units."
    is_jittery = min(curve.jitter, signs.curve.jitter) > _JITTERY and not signs.anneals
    if is_jittery and signs.batch_size > _SMALL_BATCH and not signs.validation > 3 * signs.training:
        return f"The training loss jumps by {curve.jitter:.0%} from epoch to epoch, and does not settle."
    return None


def _noisy(signs: Signs) -> str | None:
    if signs.batch_size <= _SMALL_BATCH and signs.curve.jitter > _JITTERY / 2:
        return (
            f"The loss jumps by {signs.curve.jitter:.0%} from epoch to epoch, "
            f"with batches of {signs.batch_size:g}."
        )
    return None


def _fits(signs: Signs) -> bool:
    """Whether the training rows are fitted far more closely than others."""
    return signs.validation > 10 * signs.training


def _misses_much(signs: Signs) -> bool:
    return signs.pattern > _STRONG_PATTERN and signs.unfitted > 0.05 and not _fits(signs)


def _overfits(signs: Signs) -> str | None:
    training, validation = signs.training, signs.validation
    losses = _losses(signs)
    if not validation > training * (1 + signs.chance_gap) or _misses_much(signs):
        return None
    if signs.validation_curve.rebound > 1.15 and signs.kept > 0.9 and signs.training_curve.rebound < 1.05:
        rise = signs.validation_curve.rebound - 1
        return (
            f"The validation loss rose by {rise:.0%} from its lowest while the training loss fell: {losses}."
        )
    # A flexible model always fits its own rows better. That is a fault once it costs much of what it learned.
    gap = signs.unexplained - signs.unfitted
    if (validation > 1.5 * training and gap > 1 / 3) or (_fits(signs) and not gap < 0.05):
        return f"The {losses}."
    return None


def _crawls(signs: Signs) -> str | None:
    curve = signs.training_curve
    if (
        curve.steadiness > 0.8
        and curve.early_share < 0.45
        and curve.end > 0.5
        and not signs.unexplained < 0.5
    ):
        return f"The training loss fell in an almost straight line, and by only {1 - curve.end:.1%} in all."
    return None


def _improves(signs: Signs) -> str | None:
    fall = min(signs.curve.late_fall, signs.training_curve.late_fall)
    if signs.unexplained < _NEARLY_ALL_LEARNED:
        return None
    # A rate that is lowered to zero always brings a late fall, which more epochs would not continue.
    if fall > max(0.05, 2 * signs.curve.jitter) and signs.kept > 0.9 and not signs.anneals:
        return f"The loss fell by {signs.curve.late_fall:.0%} over the last quarter of {signs.epochs} epochs."
    return None


def _underfits(signs: Signs) -> str | None:
    is_clear = signs.pattern > max(0.3, 4 / math.sqrt(signs.pattern_rows or 1))
    if is_clear and (signs.unfitted > 0.12 or _misses_much(signs)):
        return (
            f"Similar rows have similar errors (correlation {signs.pattern:.2f}), so the model "
            f"misses a pattern; its {signs.loss} is {signs.unexplained:.0%} of a constant prediction's."
        )
    return None


_RULES: list[tuple[str, Callable[[Signs], str | None]]] = [
    ("learning_rate_too_high", _unstable),
    ("overfitting", _overfits),
    ("learning_rate_too_low", _crawls),
    ("still_improving", _improves),
    ("underfitting", _underfits),
    ("batch_too_small", _noisy),
]


def _doubt(signs: Signs) -> str | None:
    if math.isnan(signs.validation):
        return "There are no validation rows to compare the training rows with."
    if math.isnan(signs.unexplained):
        return "The target never varies, or there is no constant prediction to hold the loss against."
    if signs.unexplained > _LITTLE_LEARNED:
        return (
            f"The {signs.loss} is {signs.unexplained:.0%} of a constant prediction's, and the errors show no "
            "pattern: the features may say little about the target."
        )
    if signs.is_iterative and math.isnan(signs.training_curve.end):
        return f"{signs.epochs} epochs are too few to show a trend."
    return None


def verdict_on(signs: Signs) -> tuple[str, str]:
    for verdict, rule in _RULES:
        if evidence := rule(signs):
            return verdict, evidence
    if doubt := _doubt(signs):
        return "cannot_tell", doubt
    return "healthy", (
        f"The {_losses(signs)}, {100 * signs.unexplained:.2g}% of a constant prediction's, "
        "and the curves show no fault."
    )


def diagnose(result: Result) -> Diagnosis:
    verdict, evidence = verdict_on(signs_of(result))
    return Diagnosis(verdict, evidence, remedies(verdict, result.outcome.recipe))
