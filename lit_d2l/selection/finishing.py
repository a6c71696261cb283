"""What is fitted to a trial's predictions after training.

A scored member gets it from its watch rows. A delivered one is scored on no row, and gets it from all folds.
"""

import copy
import dataclasses

from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.predictors.calibration import Calibration
from lit_d2l.selection.plans import has_repeated_id
from lit_d2l.selection.scoring import pooled, predicted

_MOST_ROWS = 20_000


def _calibrates(outcome: Outcome) -> bool:
    recipe, task = outcome.recipe, outcome.task
    is_wanted = recipe.preferences.calibrates and recipe.task is not None and not recipe.data.of_format_1
    # What makes the rows of a known id surer would make those of a new one far too sure.
    return is_wanted and task is not None and task.classify and not has_repeated_id(recipe)


def finished(outcome: Outcome) -> Outcome:
    """The outcome as it is scored."""
    if not (_calibrates(outcome) and outcome.recipe.preferences.fits_blend):
        return outcome
    members = [
        _calibrated(member, Calibration.fit(*predicted(outcome, member, member.split.watch)))
        if len(member.split.watch)
        else member
        for member in outcome.members
    ]
    return dataclasses.replace(outcome, members=members)


def for_delivery(delivered: Outcome, folds: Outcome) -> Outcome:
    """`folds` are trained as `delivered` is, and have rows that they have not seen."""
    if not _calibrates(folds):
        return delivered
    stride = 1 + sum(len(member.split.scored) for member in folds.members) // _MOST_ROWS
    held = [predicted(folds, member, member.split.scored[::stride]) for member in folds.members]
    calibration = Calibration.fit(*pooled(held))
    return dataclasses.replace(delivered, members=[_calibrated(m, calibration) for m in delivered.members])


def _calibrated(member: Trained, calibration: Calibration) -> Trained:
    model, held = copy.copy(member.model), member.held_out
    model.calibration = calibration
    return dataclasses.replace(
        member, model=model, held_out=held and held._replace(values=model.values(held.outputs))
    )
