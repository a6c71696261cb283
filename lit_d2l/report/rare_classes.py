"""Notices a class that the usual cut-off seldom predicts, however sound its probabilities are."""

import numpy as np

from lit_d2l.learners.outcome import Outcome
from lit_d2l.metrics import Scored
from lit_d2l.report.diagnosis import Diagnosis
from lit_d2l.selection.scoring import scored_folds

#: A class is rarely predicted below this recall, and below this many predictions for each of its rows.
_LOW_RECALL, _SELDOM = 0.4, 0.7
_FEWEST_ROWS = 10


def rarely_predicted(outcome: Outcome) -> Diagnosis | None:
    """For a table. None too if the user has said how to decide."""
    recipe, task = outcome.recipe, outcome.task
    if not (task and task.classify and len(outcome.members[0].split.scored)):
        return None
    if recipe.chooses_cutoff or task.costs or (recipe.data.rules.cutoff and task.outputs == 2):
        return None
    scored = Scored.pooled(scored_folds(outcome))
    counts, rows = scored.confusion(task), np.bincount(scored.target, minlength=task.outputs)
    true, predicted = counts.sum(1), counts.sum(0)
    is_rare = (rows >= _FEWEST_ROWS) & (counts.diagonal() < _LOW_RECALL * true) & (predicted < _SELDOM * true)
    if not is_rare.any():
        return None
    n = max(np.flatnonzero(is_rare).tolist(), key=true.__getitem__)
    evidence = (
        f"{outcome.classes[n]!r} is rarely predicted: it is {true[n] / true.sum():.1%} of the rows and "
        f"{predicted[n] / true.sum():.1%} of the predictions (recall {counts[n, n] / true[n]:.2f})."
    )
    costs = "--data.costs '{miss: 5, false_alarm: 1}'" if n else "--data.costs '{miss: 1, false_alarm: 5}'"
    flags = f"{costs} with your own figures, or --data.metric f1" if n == 1 else costs
    flags = "--data.metric balanced_accuracy" if task.outputs > 2 else flags
    return Diagnosis(
        "class_rarely_predicted", evidence, [f"If finding it matters, move the cut-off: set {flags}"]
    )
