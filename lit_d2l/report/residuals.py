"""Whether errors hold a pattern. Curves cannot tell a model that is too simple from data that is noisy."""

import math

import torch
from torch import Tensor

from lit_d2l.learners.outcome import Outcome
from lit_d2l.report.predictions import Predictions, evenly
from lit_d2l.selection.scoring import predicted
from lit_d2l.task import Task

_NEIGHBOURS = 5
# Comparing all pairs costs rows² × features, and this much takes about 10 ms.
MOST_ROWS, _MOST_PRODUCTS = 800, 2e8
FEWEST_ROWS = 30


def training_sample(outcome: Outcome, task: Task) -> tuple[Tensor, Predictions]:
    """Some of the first member's training rows as `(rows, features)`, and its predictions for them.

    The rows of a user's Dataset may be anything, so they count as near if their predictions are.
    """
    member, data = outcome.members[0], outcome.recipe.data
    count = min(MOST_ROWS, math.isqrt(int(_MOST_PRODUCTS) // max(task.inputs, 1)))
    rows = member.split.train[evenly(len(member.split.train), count)]
    sample = Predictions(rows, *predicted(outcome, member, rows), task, outcome.classes)
    return member.model.finished((data.rows.x[rows],))[0].flatten(1) if data.task else sample.values, sample


def neighbour_correlation(places: Tensor, residuals: Tensor) -> float:
    """How each row's `(rows, outputs)` residual correlates with the mean of its nearest rows' in `places`.

    It is 0 for noise, and NaN for too few rows.
    """
    if len(places) < FEWEST_ROWS:
        return math.nan
    places = (places - places.mean(0)).float()
    lengths = places.square().sum(1)
    sums = lengths[:, None] + lengths
    distances = torch.addmm(sums, places, places.T, alpha=-2)
    # A row's copies share its error, pattern or not. The bound is float32's rounding in the line above.
    distances.masked_fill_(distances <= 1e-5 * sums, math.inf)
    nearest = distances.topk(_NEIGHBOURS, largest=False)
    bound = residuals.abs().amax(1).quantile(0.95)  # or a few outliers would decide
    own = residuals.clamp(-bound, bound)
    own = own - own.mean(0)
    theirs = (own[nearest.indices] * nearest.values.isfinite().unsqueeze(2)).mean(1)
    return torch.cosine_similarity(own.flatten(), (theirs - theirs.mean(0)).flatten(), 0, 1e-300).item()
