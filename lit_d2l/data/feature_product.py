"""A table's features times a matrix, without making most of the features.

Of a category's indicators only one is set, and of a number's ramps only one is neither 0 nor 1. So their
part of the product is a row or two of a table, which is made once.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lit_d2l.data.rich_scaling import RichScaling
from lit_d2l.data.robust_scaling import RobustScaling
from lit_d2l.data.scaling import Statistics


class FeatureProduct:
    """`scaling.features(x, statistics) @ weight + bias` for each fold, on the CPU.

    `weight` is `(folds, features, outputs)`, and `bias` is `(folds, 1, outputs)`.
    """

    def __init__(
        self, scaling: RobustScaling | RichScaling, statistics: Statistics, weight: Tensor, bias: Tensor
    ) -> None:
        self._rich = scaling if isinstance(scaling, RichScaling) else None
        self._robust = robust = scaling.robust if isinstance(scaling, RichScaling) else scaling
        self._statistics, self._folds = statistics, len(weight)
        leading, added = robust.inputs - robust.ramps, scaling.inputs - robust.inputs
        dense = [weight[:, leading : leading + added]]
        weight = torch.cat([weight[:, :leading], weight[:, leading + added :]], dim=1)
        self._has_codes = "is_code" in statistics and bool(statistics["is_code"].any())
        if self._has_codes:  # in the folds that take a number for a code, its effect has these weights
            dense.insert(0, weight[:, robust.effect_slots] * statistics["is_code"].mT)
            weight[:, robust.effect_slots] -= dense[0]
        widths = [leading - len(robust.category), len(robust.category), robust.ramps]
        of_numbers, of_levels, of_ramps = weight.split(widths, dim=1)
        self._dense = torch.cat([of_numbers, *dense], dim=1)
        # The table has the bias, each category's codes from -1, and the ends of each number's ramps.
        by_code = self._by_code(of_levels)
        parts = [bias, *by_code, *self._by_ramp(of_ramps)]
        starts = self._starts([part.shape[1] for part in parts])
        self._table = torch.cat(parts, dim=1).flatten(0, 1)
        self._bias_rows, self._code_rows, self._ramp_rows = np.split(starts, [1, 1 + len(by_code)], axis=1)

    def _starts(self, lengths: list[int]) -> np.ndarray:
        """Where each part begins, as `(folds, parts, 1)`, if all folds' parts lie end to end."""
        every = np.tile(lengths, self._folds)
        return (every.cumsum() - every).reshape(self._folds, -1, 1).astype(np.int32)

    def _by_code(self, weight: Tensor) -> list[Tensor]:
        robust = self._robust
        self._last_codes = np.array(robust.levels, np.int32)[:, None]
        if not weight.shape[1]:
            self._last_codes = self._last_codes[:0]
            return []
        codes = torch.arange(-1, max(robust.levels) + 1)[:, None].minimum(torch.tensor(robust.levels))
        indicators = robust.indicators(codes.expand(self._folds, -1, -1), self._statistics)
        owns = (robust.category == n for n in range(len(robust.levels)))
        return [
            indicators[:, : count + 2, own] @ weight[:, own]
            for own, count in zip(owns, robust.levels, strict=True)
        ]

    def _by_ramp(self, weight: Tensor) -> list[Tensor]:
        self._ramped, counts = (each.tolist() for each in self._robust.ramped.unique(return_counts=True))
        if not counts:
            return []
        low, slope, mean = (self._statistics[f"ramp_{name}"][:, 0] for name in ("low", "slope", "mean"))
        self._low, self._slope = low.numpy().ravel(), slope.numpy().ravel()
        self._first_ramps = self._starts(counts)
        lows = [own.T for own in low.split(counts, dim=1)]
        padded = torch.nn.utils.rnn.pad_sequence(lows, padding_value=torch.inf)
        self._bends = padded[1:].permute(0, 2, 1)[..., None].contiguous().numpy()
        rises, centres = (weight * (slope > 0)[..., None]).double(), (weight * mean[..., None]).double()
        return [
            (F.pad(rise.cumsum(1), (0, 0, 1, 0)) - centre.sum(1, keepdim=True)).float()
            for rise, centre in zip(rises.split(counts, dim=1), centres.split(counts, dim=1), strict=True)
        ]

    def __call__(self, x: Tensor, groups: Iterable[slice]) -> Iterator[Tensor]:
        """Raw `(rows, columns)` to `(folds, rows, outputs)`, for each group of folds in turn."""
        robust, own, rows = self._robust, self._statistics, len(x)
        x, added = x.expand(self._folds, -1, -1), []
        if self._rich is not None:
            x, added = self._rich.narrowed(x), self._rich.added(x, own, None, x)
        numbers = robust.of_numbers(x, own)
        effects = [robust.effects(x[:1], own, None)] if self._has_codes else []

        # These have their rows last, where NumPy's loops are fast.
        codes = x[0, :, robust.numbers :].numpy().T[: len(self._last_codes)].astype(np.int32)
        places = [self._bias_rows.repeat(rows, 2), self._code_rows + (codes.clip(-1, self._last_codes) + 1)]
        shares = [np.ones((self._folds, 1 + len(codes), rows), np.float32)]
        if self._ramped:
            values = np.ascontiguousarray(numbers[0].numpy().swapaxes(1, 2)[:, self._ramped])
            passed = (values >= self._bends).sum(0, np.min_scalar_type(len(self._bends)))
            ramp, foot = (self._first_ramps + passed).astype(np.intp), self._ramp_rows + passed
            risen = ((values - self._low.take(ramp)) * self._slope.take(ramp)).clip(0, 1)
            places, shares = [*places, foot, foot + 1], [*shares, 1 - risen, risen]
        dense = torch.cat(parts, dim=2) if (parts := [*numbers, *effects, *added]) else None
        index, weights = np.concatenate(places, axis=1), np.concatenate(shares, axis=1)
        for folds in groups:
            bags, own_weights = _by_row(index[folds]), _by_row(weights[folds])
            product = F.embedding_bag(bags, self._table, mode="sum", per_sample_weights=own_weights)
            product = product.unflatten(0, (len(index[folds]), rows))
            yield product if dense is None else product.baddbmm_(dense[folds], self._dense[folds])


def _by_row(values: np.ndarray) -> Tensor:
    """`(folds, width, rows)` to `(folds × rows, width)`."""
    return torch.from_numpy(values.swapaxes(1, 2).reshape(-1, values.shape[1]))
