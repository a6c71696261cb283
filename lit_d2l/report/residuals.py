"""Whether errors hold a pattern. Curves cannot tell a model that is too simple from data that is noisy."""

import math

import numpy as np
import torch
from torch import Tensor

_NEIGHBOURS = 5
FEWEST_ROWS = 30


def squared_distances(some: Tensor, others: Tensor) -> Tensor:
    """`(some, others)`, and exactly 0 between copies of a row."""
    centre = others.mean(0)
    some, others = (some - centre).float(), (others - centre).float()
    sums = some.square().sum(1, keepdim=True) + others.square().sum(1)
    distances = torch.addmm(sums, some, others.T, alpha=-2)
    return distances.masked_fill_(distances <= 1e-5 * sums, 0)  # float32's rounding in the line above


def _tamed(residuals: Tensor) -> Tensor:
    bound = residuals.abs().amax(1).quantile(0.95)  # or a few outliers would decide
    return residuals.clamp(-bound, bound)


def _cosine(one: Tensor, other: Tensor) -> float:
    return torch.cosine_similarity(one.flatten(), other.flatten(), 0, 1e-300).item()


def neighbour_correlation(places: Tensor, residuals: Tensor) -> float:
    """How each row's `(rows, outputs)` residual correlates with the mean of its nearest rows' in `places`.

    It is 0 for noise, and NaN for too few rows.
    """
    if len(places) < FEWEST_ROWS:
        return math.nan
    distances = squared_distances(places, places)
    # A row's copies share its error, pattern or not.
    nearest = distances.masked_fill_(distances == 0, math.inf).topk(_NEIGHBOURS, largest=False)
    own = _tamed(residuals)
    own = own - own.mean(0)
    theirs = (own[nearest.indices] * nearest.values.isfinite().unsqueeze(2)).mean(1)
    return _cosine(own, theirs - theirs.mean(0))


def persistence(times: np.ndarray, residuals: Tensor) -> float:
    """How each residual agrees with the next in time. A shift that they all share counts too."""
    if len(times) < FEWEST_ROWS:
        return math.nan
    ordered = _tamed(residuals)[np.argsort(times, kind="stable")]
    return _cosine(ordered[1:], ordered[:-1])
