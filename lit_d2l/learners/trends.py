"""Finds the numbers whose effect is a straight line, right up to an end of their range."""

import numpy as np

from lit_d2l.data.tails import wild_targets
from lit_d2l.predictors.trend import Trend

_FEWEST_ROWS, _FEWEST_VALUES, _BINS, _EDGE_BINS = 50, 12, 10, 3
#: The inner rows' line must remove this share of the error that a flat end would make on the outer rows,
#: and the bins' means must lie this close to a line, as those of a random walk seldom do.
_BORNE_OUT, _STRAIGHT = 0.8, 0.97
_SIGNIFICANT = 4.0
_RIDGE = 1.0
_MOST_COLUMNS = 32
#: Over fewer days than this, a part of a date has not come round often enough to be told from the trend.
_TIED_WITHIN = {"month": 550, "day": 45}


def find_trend(
    raw: np.ndarray, features: np.ndarray, y: np.ndarray, columns: dict[int, dict[str, int]]
) -> Trend | None:
    """`features` begin with one for each raw number. `columns` has each number, and a date's parts."""
    if len(y) < _FEWEST_ROWS or not columns:
        return None
    features, y = features - features.mean(0), (y - y.mean()).astype(features.dtype)
    gram = (features.T @ features).astype(float) + _RIDGE * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, features.T @ y)
    residuals, found = y - features @ weights.astype(features.dtype), []
    for n in sorted(columns, key=lambda n: -abs(weights[n]))[:_MOST_COLUMNS]:
        rows = np.argsort(raw[:, n], kind="stable")[: np.count_nonzero(~np.isnan(raw[:, n]))]
        if len(rows) < _FEWEST_ROWS or np.count_nonzero(np.diff(raw[rows, n])) < _FEWEST_VALUES:
            continue
        if (wild := wild_targets(raw[rows, n], raw[rows, :0])) is not None:
            rows = rows[~wild]
        low, high = raw[rows[[0, -1]], n].tolist()
        tied = [n, *(own for part, own in columns[n].items() if high - low < _TIED_WITHIN.get(part, 0))]
        x, own = (raw[rows, n] - low) / (high - low), (residuals + features[:, tied] @ weights[tied])[rows]
        slopes = [-_slope_at_end(-x[::-1], own[::-1]) / (high - low), _slope_at_end(x, own) / (high - low)]
        found += [
            (each, n, [low, high], raw[rows[[0, -1]], each].tolist(), slopes) for each in tied if any(slopes)
        ]
    return Trend(*map(list, zip(*found, strict=True))) if found else None


def _slope_at_end(x: np.ndarray, y: np.ndarray) -> float:
    """Of sorted rows; 0 unless the last ones, held out, lie on the line of the others."""
    means = np.array([[part.mean() for part in np.array_split(each, _BINS)] for each in (x, y)])
    inner = len(x) - len(x) * _EDGE_BINS // _BINS
    if not (np.ptp(x[:inner]) and np.ptp(x[inner:]) and np.ptp(means[1])):
        return 0.0
    slope, outer = (
        np.cov(x[part], y[part])[0, 1] / x[part].var(ddof=1) for part in (slice(inner), slice(inner, None))
    )
    start = y[:inner].mean() + slope * (x[inner] - x[:inner].mean())
    flat = y[inner:] - start
    missed, noise = flat - slope * (x[inner:] - x[inner]), np.diff(y[inner:]).var() / 2
    gain = np.square(flat) - np.square(missed)
    is_borne_out = gain.mean() > max(
        _BORNE_OUT * (np.square(flat).mean() - noise), _SIGNIFICANT * gain.std() / np.sqrt(len(gain))
    )
    is_straight = np.corrcoef(means)[0, 1] ** 2 > _STRAIGHT and outer * slope > slope**2 / 2
    return (
        float((slope + outer) / 2 if abs(outer) < abs(slope) else slope)
        if is_borne_out and is_straight
        else 0.0
    )
