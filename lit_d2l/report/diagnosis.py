"""A verdict on a run. The rules go by ratios, so they hold for any data; docs/diagnosis.md lists them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lit_d2l.report.curves import FEWEST_EPOCHS
from lit_d2l.report.remedies import remedies
from lit_d2l.report.signs import Signs, signs_of
from lit_d2l.report.style import number
from lit_d2l.selection.result import Result

#: A loss above this share of a constant prediction's shows that little was learned.
_LITTLE_LEARNED = 0.9
#: Below this share, what is left to gain is too little to call a fault.
_NEARLY_ALL_LEARNED = 0.01
#: A sound model of pure noise loses up to this much beside a constant.
_AS_CONSTANT = 1.25
#: A smaller share of the loss is within what another seed would change.
_WORTH_GAINING = 0.1
#: A few lucky rows put an accuracy this far ahead of a constant's.
_LEAST_LEAD = 0.05
#: Luck seldom makes the errors of a hundred rows this many times as large.
_MOVED = 2
_JITTERY = 0.1
_STRONG_PATTERN = 0.8
_SMALL_BATCH = 4
#: Sound nets on inputs that are never negative lose up to half of a layer.
_MOSTLY_DEAD = 0.6
#: A setting is a suspect once it is this many times above or below the module's default.
_FAR = 7


@dataclass(frozen=True)
class Diagnosis:
    """A verdict such as "overfitting", a sentence of evidence, and the flags to try next."""

    verdict: str
    evidence: str
    advice: list[str]


def _losses(signs: Signs) -> str:
    training, validation = number(signs.training), number(signs.validation)
    return f"{signs.loss} is {training} on the training rows and {validation} on the held-out ones"


def _fits(signs: Signs) -> bool:
    """Whether the training rows are fitted far more closely than others."""
    return signs.validation > 10 * signs.training


def _missed(signs: Signs) -> str | None:
    """Evidence that the model has not learned what its training rows offer, for whatever reason."""
    corrected = signs.probes.corrected
    if signs.unexplained < _NEARLY_ALL_LEARNED or _fits(signs) or _is_overconfident(signs):
        return None
    if corrected.exceeds(_WORTH_GAINING):
        return f"a ridge of its training errors removes {corrected.share:.0%} of the held-out {signs.loss}"
    # Neighbours settle it only where the ridge has no rows to show it on, or is unsure of a large gain.
    is_clear = signs.pattern > max(_STRONG_PATTERN, 4 / math.sqrt(signs.pattern_rows or 1))
    if is_clear and signs.unfitted > 0.05 and not corrected.share < 3 * _WORTH_GAINING:
        return f"similar rows have similar errors (correlation {signs.pattern:.2f})"
    return None


def _is_overconfident(signs: Signs) -> bool:
    return (
        signs.validation > 2 * signs.training and signs.probes.tempered.share > signs.probes.corrected.share
    )


def _is_beaten(signs: Signs) -> bool:
    """Whether something as plain as a ridge or a constant does clearly better."""
    return signs.probes.rival.exceeds(_WORTH_GAINING) or signs.probes.tempered.exceeds(_WORTH_GAINING, 1.5)


def _is_noise(signs: Signs) -> bool:
    """Whether neither the model nor a ridge finds anything, so that no setting could matter much."""
    is_constant = _LITTLE_LEARNED < signs.unexplained < _AS_CONSTANT
    return is_constant and signs.probes.signal.share < _WORTH_GAINING and not _missed(signs)


def _drifts(signs: Signs) -> bool:
    """Whether the gap to the held-out rows may come from their being later, and not from the model."""
    errs_alike = signs.persistence > max(0.3, 3 / math.sqrt(signs.rows[1] or 1))
    has_moved = errs_alike or signs.probes.shift > _MOVED or signs.leaning > _MOVED
    return signs.is_apart and has_moved and signs.validation > 1.3 * signs.training


def _unstable(signs: Signs) -> str | None:
    curve = signs.training_curve
    if curve.end > 1.5:
        return f"The training loss ended at {curve.end:.3g} times that of the first epoch."
    if curve.peak > 3 and not signs.probes.rival.share < -_WORTH_GAINING:
        return f"The training loss rose to {curve.peak:.3g} times that of the first epoch."
    if _is_noise(signs) or signs.batch_size <= _SMALL_BATCH:
        return None
    missed, jitter = _missed(signs), math.nan if signs.anneals else signs.curve.jitter
    is_jittery = min(jitter, curve.jitter) > _JITTERY and not signs.validation > 3 * signs.training
    if is_jittery or (missed and jitter > _JITTERY / 2):
        return f"The loss jumps by {jitter:.0%} from epoch to epoch, and does not settle."
    if missed and signs.rate > _FAR:
        return f"The rate is {signs.rate:.3g} times the module's default, and {missed}."
    # Decay kills units too, and large first weights start high too, but neither lets the weights grow.
    if (missed or signs.unexplained > 1) and not (signs.growth < 1.5 or signs.excesses):
        if signs.dead > _MOSTLY_DEAD:
            return f"{signs.dead:.0%} of a hidden layer's units are off for every row, as after large steps."
        if signs.start > 3 and signs.growth > 1:
            return f"The first epoch's loss was {signs.start:.3g} times that of a model that knows nothing."
    return None


def _crawls(signs: Signs) -> str | None:
    curve, missed = signs.curve, _missed(signs)
    if missed and signs.rate < 1 / _FAR:
        return f"The rate is {signs.rate:.2g} times the module's default, and {missed}."
    is_straight = curve.steadiness > 0.8 and curve.early_share < 0.45 and not signs.anneals
    # A few epochs go in a straight line at any rate.
    is_slow = (
        curve.end > (0.5 if signs.epochs >= 3 * FEWEST_EPOCHS else 0.9) and signs.training_curve.end > 0.5
    )
    if is_straight and is_slow and not (signs.unexplained < 0.5 or _is_noise(signs) or _fits(signs)):
        return f"The loss fell in an almost straight line, and by only {1 - curve.end:.1%} in all."
    return None


def _lacks_a_column(signs: Signs) -> str | None:
    lost = None if _drifts(signs) else signs.lost_column  # an id that counts up tells the time too
    if lost is None or min(lost.share, signs.unexplained) < 2 * _NEARLY_ALL_LEARNED:
        return None
    if lost.share < min(1 - signs.unexplained, signs.unexplained) / 5:  # small beside both gain and loss
        return None
    return (
        f"The model makes no full use of {lost.name!r} ({lost.why}), "
        f"and what it misses there explains about {lost.share:.0%} of the target."
    )


def _noisy(signs: Signs) -> str | None:
    jitter = signs.curve.jitter
    if signs.batch_size <= _SMALL_BATCH and jitter > _JITTERY / 2 and not _fits(signs):
        return f"The loss jumps by {jitter:.0%} from epoch to epoch, with batches of {signs.batch_size:g}."
    return None


def _overfits(signs: Signs) -> str | None:
    training, validation = signs.training, signs.validation
    if (
        not validation > training * (1 + signs.chance_gap)
        or _missed(signs)
        or _drifts(signs)
        or _is_noise(signs)
    ):
        return None
    if signs.dead > _MOSTLY_DEAD:  # such a net is no longer too large
        return None
    if signs.blends and signs.unexplained < 0.25:  # its shares already favour the variants that generalise
        return None
    if signs.rebounds:
        rise = signs.validation_curve.rebound - 1
        return f"The validation loss rose by {rise:.0%} while the training loss fell: {_losses(signs)}."
    # A flexible model always fits its own rows better. That is a fault once it costs something.
    gap = signs.unexplained - signs.unfitted
    is_costly = _is_beaten(signs) and signs.unexplained > _NEARLY_ALL_LEARNED
    if (validation > 1.5 * training and is_costly) or (validation > 20 * training and not gap < 0.05):
        return f"The {_losses(signs)}."
    return None


def _improves(signs: Signs) -> str | None:
    if not signs.is_iterative or signs.unexplained < _NEARLY_ALL_LEARNED or _is_noise(signs):
        return None
    curve, missed = signs.curve, _missed(signs)
    if missed and (signs.epochs < FEWEST_EPOCHS or (signs.length < 1 / 3 and signs.anneals)):
        return f"Training ended after epoch {signs.epochs}, and {missed}."
    # A rate that is lowered to zero always brings a late fall, which more epochs would not continue.
    if signs.kept > 0.9 and not signs.anneals:
        is_steep = min(curve.late_fall, signs.training_curve.late_fall) > max(0.05, 2 * curve.jitter)
        is_steady = curve.steadiness > 0.8 and curve.late_fall > 0.02
        if (is_steep and (is_steady or math.isnan(signs.unexplained))) or (
            missed and (is_steep or is_steady)
        ):
            return f"The loss fell by {curve.late_fall:.0%} over the last quarter of {signs.epochs} epochs."
    return None


def _underfits(signs: Signs) -> str | None:
    if missed := _missed(signs):
        return (
            f"The model misses a pattern: {missed}. "
            f"Its {signs.loss} is {signs.unexplained:.0%} of a constant prediction's."
        )
    return None


def _doubt(signs: Signs) -> str | None:
    if math.isnan(signs.validation):
        return "There are no validation rows to compare the training rows with."
    if math.isnan(signs.unexplained):
        return "The target never varies, or there is no constant prediction to hold the loss against."
    if _drifts(signs):
        return (
            f"The {_losses(signs)}, but those differ from the training rows, as when data drifts in time. "
            "No restraint mends that; recent rows, or a column that explains the change, may."
        )
    if signs.leaning > _MOVED:
        return f"The {_losses(signs)}, but that rests on a change over time, and holds only while it goes on."
    share = f"The {signs.loss} is {signs.unexplained:.0%} of a constant prediction's"
    if signs.unexplained > _LITTLE_LEARNED:
        hint = ", and a ridge finds no more: the features may say little about the target" * _is_noise(signs)
        return f"{share}{hint}."
    if not signs.learned.exceeds(0, 2.5):
        return f"{share}, which on {signs.rows[1]:,} rows may be luck."
    for part, score in signs.scores.items():
        if part != "baseline" and signs.lead(part) < max(signs.lead("val") / 2, _LEAST_LEAD):
            return (
                f"{part}/{signs.metric} is {number(score)}, and a constant prediction's is "
                f"{number(signs.scores['baseline'])}: little of what was learned shows in that score."
            )
    if signs.is_iterative and math.isnan(signs.training_curve.end):
        return f"It takes {FEWEST_EPOCHS} epochs to show a trend, and there were {signs.epochs}."
    if signs.probes.rival.exceeds(1.5 * _WORTH_GAINING, 1.5) and signs.unexplained > _NEARLY_ALL_LEARNED:
        return (
            f"A kernel ridge has a {signs.probes.rival.share:.0%} lower {signs.loss}, and no sign says why."
        )
    if signs.training_curve.peak > 3:
        return (
            f"The scores show no fault, but the loss rose {signs.training_curve.peak:,.0f}-fold on the way."
        )
    return None


_RULES: list[tuple[str, Callable[[Signs], str | None]]] = [
    ("learning_rate_too_high", _unstable),
    ("learning_rate_too_low", _crawls),
    ("column_left_out", _lacks_a_column),
    ("batch_too_small", _noisy),
    ("overfitting", _overfits),
    ("still_improving", _improves),
    ("underfitting", _underfits),
    ("cannot_tell", _doubt),
]


def verdict_on(signs: Signs) -> tuple[str, str]:
    for verdict, rule in _RULES:
        if evidence := rule(signs):
            return verdict, evidence
    return "healthy", (
        f"The {_losses(signs)}, {100 * signs.unexplained:.2g}% of a constant prediction's, "
        f"and the {'curves' if signs.is_iterative else 'errors'} show no fault."
    )


def diagnose(result: Result) -> Diagnosis:
    signs = signs_of(result)
    verdict, evidence = verdict_on(signs)
    return Diagnosis(verdict, evidence, remedies(verdict, signs, result.outcome.recipe))
