"""What simple changes to the held-out predictions would gain. They show whether a fault costs anything."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lit_d2l.report.predictions import Predictions
from lit_d2l.report.residuals import squared_distances
from lit_d2l.report.samples import Sample

#: Ridge penalties, for a kernel whose diagonal is about 1. The last leaves little but the mean.
_PENALTIES = torch.logspace(-3, 4, 15).double()
#: A ridge knows nothing of the bounds of a probability.
_LEAST_PROBABILITY = 0.01
#: How far predictions are pulled toward the constant. The last is the constant itself.
_PULLS = (0.02, 0.1, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Gain:
    """The share of a loss that other predictions save on the same rows, and that in standard errors."""

    share: float = math.nan
    certainty: float = math.nan

    @classmethod
    def of(cls, before: Tensor, after: Tensor) -> "Gain":
        if len(saved := before - after) < 2:
            return cls()
        error = saved.std() / len(saved) ** 0.5
        return cls((saved.mean() / before.mean()).item(), (saved.mean() / error).item())

    def exceeds(self, share: float, certainty: float = 2) -> bool:
        """With heavy tails a few rows hold the whole loss, and even saving nearly all of it looks unsure."""
        return self.share > share and (self.certainty > certainty or self.share > 0.9)


@dataclass(frozen=True)
class Probes:
    """Each ridge is fitted to a fold's training rows, and each gain is on its held-out rows.

    Attributes:
        signal: Of a kernel ridge over a constant.
        rival: Of that ridge over the model.
        corrected: Of adding to the model a kernel ridge of its own errors.
        straightened: The same, for a ridge that is only linear.
        tempered: Of pulling the model's predictions toward the constant.
        shift: The ridge's median error on the held-out rows, over that on training rows left out in turn.
    """

    signal: Gain = Gain()
    rival: Gain = Gain()
    corrected: Gain = Gain()
    straightened: Gain = Gain()
    tempered: Gain = Gain()
    shift: float = math.nan


class _Ridge(NamedTuple):
    """Its held-out predictions, and its squared error on each training row when that is left out."""

    values: Tensor
    errors: Tensor


def probe(folds: Sequence[tuple[Sample, Sample]]) -> Probes:
    model, rival, corrected, straightened, errors, own_errors, *pulled = (
        torch.cat(parts) for parts in zip(*(_losses(*fold) for fold in folds), strict=True)
    )
    return Probes(
        signal=Gain.of(pulled[-1], rival),
        rival=Gain.of(model, rival),
        corrected=Gain.of(model, corrected),
        straightened=Gain.of(model, straightened),
        tempered=Gain.of(model, min(pulled, key=lambda losses: losses.mean().item())),
        shift=(errors.median() / own_errors.median()).item(),
    )


def _losses(training: Sample, held_out: Sample) -> list[Tensor]:
    """Row by row, in the order in which `probe` names them."""
    seen, unseen = training.predictions, held_out.predictions
    count, target = len(seen.values), seen.values + seen.residuals
    x = torch.cat([training.features, held_out.features]) - training.features.mean(0)
    distances = squared_distances(x, x[:count])
    spread = distances[:count].mean().clamp(min=1e-30)
    linear = 2 * x @ x[:count].T / spread
    straight, curved = (
        _ridges(kernel, [target, seen.residuals])
        for kernel in (linear, linear / 4 + (-2 * distances / spread).exp())
    )
    rival, correction = (
        min(pair, key=lambda ridge: ridge.errors.mean().item()) for pair in zip(straight, curved, strict=True)
    )
    return [
        unseen.losses,
        _losses_of(rival.values, unseen),
        _losses_of(unseen.values + correction.values, unseen),
        _losses_of(unseen.values + straight[1].values, unseen),
        (unseen.values + unseen.residuals - rival.values).square().mean(1),
        rival.errors,
        *(_losses_of(unseen.values.lerp(target.mean(0), pull), unseen) for pull in _PULLS),
    ]


def _losses_of(values: Tensor, rows: Predictions) -> Tensor:
    if rows.classes:
        values = values.maximum(rows.values.clamp(max=_LEAST_PROBABILITY))
        values = values / values.sum(1, keepdim=True)
    return replace(rows, values=values).losses


def _ridges(kernel: Tensor, targets: Sequence[Tensor]) -> list[_Ridge]:
    """`kernel` is `(training + held-out, training)`. Each target takes the penalty that suits it best."""
    count = kernel.shape[1]
    kernel = kernel.nan_to_num(0, 0, 0) + 1  # the 1 is a bias
    scales, axes = (part.double() for part in torch.linalg.eigh(kernel[:count]))
    inverses = 1 / (scales.clamp(min=0) + _PENALTIES[:, None])
    diagonals = inverses @ axes.square().T
    ridges = []
    for target in targets:
        weights = axes @ (inverses[:, :, None] * (axes.T @ (target - target.mean(0))))
        errors = (weights / diagonals[:, :, None]).square().mean(2)
        best = errors.mean(1).argmin()
        ridges.append(_Ridge(target.mean(0) + kernel[count:].double() @ weights[best], errors[best]))
    return ridges
