"""A table's target on a scale that trains well, and back."""

import torch
from torch import Tensor

from lit_d2l.data.scaling import Statistics

#: An end of the range that this share of the targets sit on is a limit, such as full marks.
_PILED_UP = 0.01


def mean_and_scale(columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and 1/std as `(1, columns)`, ignoring NaN. A constant column's scale is 0."""
    mean = columns.nanmean(0, keepdim=True).nan_to_num()
    deviations = columns - mean
    largest = deviations.nan_to_num().abs().amax(0, keepdim=True)  # squares of 1e±200 do not fit a float
    std = (deviations / largest).square().nanmean(0, keepdim=True).sqrt() * largest
    varies = std > mean.abs() * 1e-14  # more than the rounding error of the mean
    return mean, torch.where(varies, 1 / std, 0)


def measure_target(y: Tensor, log: bool) -> Statistics:
    """The statistics of `(rows, 1)` training targets. Their names say which scale they are on."""
    mean, scale = mean_and_scale(y.log() if log else y)
    limits = {"target_low": -_upper_limit(-y), "target_high": _upper_limit(y)}
    return {"target_log_mean" if log else "target_mean": mean, "target_scale": scale, **limits}


def _upper_limit(y: Tensor) -> Tensor:
    """Predictions may follow a trend past the training range, but not past a limit, nor change its sign."""
    highest = y.max()
    if (y == highest).sum() > max(_PILED_UP * len(y), 2):
        return highest.view(1, 1)
    return y.new_full((1, 1), 0 if highest <= 0 else torch.inf)


def scaled_target(y: Tensor, statistics: Statistics) -> Tensor:
    if "target_log_mean" in statistics:
        return (y.log() - statistics["target_log_mean"]) * statistics["target_scale"]
    return (y - statistics["target_mean"]) * statistics["target_scale"]


def unscaled_target(values: Tensor, own: Statistics) -> Tensor:
    """The inverse of `scaled_target`, within the target's limits."""
    if "target_scale" not in own:
        return values
    values = values * torch.where(own["target_scale"] > 0, 1 / own["target_scale"], 0)
    values = (
        (values + own["target_log_mean"]).exp() if "target_log_mean" in own else values + own["target_mean"]
    )
    return values.clamp(own["target_low"], own["target_high"])
