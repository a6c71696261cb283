"""Features that let a small net cope with skew, outliers, gaps and sharp steps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.feature_layout import FeatureLayout
from lit_d2l.data.level_effects import PARTS, LevelEffects, linear_fit
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Statistics
from lit_d2l.data.table_scaling import TableScaling, TargetScale, sample_of
from lit_d2l.data.tables.levels import UNSEEN
from lit_d2l.data.target_scaling import mean_and_scale, measure_target, scaled_target
from lit_d2l.seeding import Purpose, numpy_generator

_SKEWED = 1.0
#: A skewed number is linear up to about this share of its median, and logarithmic beyond.
_KNEE = 0.25
#: Standardised numbers bend towards this bound.
_SOFT_LIMIT = 3.0
#: Values this many times the middle nine tenths' range away do not count in full towards the scale.
_WILD = 10.0
_MOST_HIDDEN = 0.2
_FAR = 1e6  # its square fits a float32


class RobustScaling(TableScaling):
    """Yields the numbers, a flag for each that has gaps, the categories' levels, and ramps; all centred.

    A number gets its median where it is missing and a logarithm if it is skewed, and is standardised and
    softly clipped. Each of its ramps rises from 0 to 1 between two of its quantiles. A level that the
    training rows never had gives 0 throughout, which is the average row. Where a number proves to be
    a code, its effect on the target takes its place, and for several classes that of its first ramps too.

    Attributes:
        category: For each indicator, its place among the categories.
        ramped: For each ramp, its number.
        effect_slots: The features that effects may replace.
    """

    def __init__(
        self, levels: Sequence[int], layout: FeatureLayout, target_scale: TargetScale, outputs: int
    ) -> None:
        numbers = len(layout.ramps)
        super().__init__(numbers, levels, target_scale)
        self.levels = list(levels)
        self._ramp_counts, self._id, self._by_fold = layout.ramps, layout.repeated_id, layout.levels_by_fold
        self._flagged = torch.tensor(layout.gaps[:numbers], dtype=torch.bool).nonzero()[:, 0]
        widths = [count + has_gaps for count, has_gaps in zip(levels, layout.gaps[numbers:], strict=True)]
        # Of two levels, one says it all.
        shown = [(n, level) for n, width in enumerate(widths) for level in range(width == 2, width)]
        self.category, self._level = torch.tensor(shown, dtype=torch.int64).view(-1, 2).T.contiguous()
        self._widths = torch.tensor(widths)
        self.ramped = torch.repeat_interleave(torch.tensor(layout.ramps, dtype=torch.int64))
        self.ramps = len(self.ramped)
        parts = (torch.arange(numbers), self._flagged, self.category + numbers, self.ramped)
        self.columns = torch.cat(parts).tolist()
        outputs = min(outputs, 1 + min((layout.ramps[n] for n in layout.codes), default=0))
        self._effects = LevelEffects(layout.codes, numbers, outputs) if layout.codes else None
        first_ramps = (self.inputs - self.ramps + np.cumsum([0, *layout.ramps])).tolist()
        slots = [[n, *range(first_ramps[n], first_ramps[n] + outputs - 1)] for n in layout.codes]
        self.effect_slots = torch.tensor(slots, dtype=torch.int64).flatten()

    def measure(self, rows: Rows, train: np.ndarray) -> Statistics:
        statistics = super().measure(rows, train)
        if self._effects is None or (marks := self.marks(rows, train)) is None:
            return statistics
        own, y = {name: values[None] for name, values in statistics.items()}, rows.targets[train]

        def linear(some: np.ndarray) -> Tensor:
            return torch.cat(self._leading(rows.x[train[some]][None], own), dim=2)[0]

        if rows.labels is None:
            y = self.standard_target(y)
        else:
            y = (y[:, None] == torch.arange(self._effects.outputs)).float()
        y, raw = y - y.mean(0), rows.x[:, self._effects.columns][train]
        fitted, numbers, weights = linear_fit(y, linear, self._effects.columns)
        return statistics | self._effects.measure(
            raw, lambda n: y - fitted + numbers[:, n, None] * weights[n], marks[train, 0]
        )

    def standard_target(self, y: Tensor) -> Tensor:
        return scaled_target(y, measure_target(y, log=self._target_scale == "log")).float()

    def marks(self, rows: Rows, train: np.ndarray) -> Tensor | None:
        return None if self._effects is None and self._id is None else self.drawn_marks(rows, train)

    def drawn_marks(self, rows: Rows, train: np.ndarray) -> Tensor:
        """Each row's part among those that effects are measured on, and whether its id is hidden.

        A net that always sees the id learns nothing else, so about one row of each id goes without it.
        """
        units = next(each for each in (rows.groups, rows.copies, rows.source_rows) if each is not None)
        marks, draws = np.tile([PARTS, 0], (len(rows), 1)), numpy_generator(0, Purpose.SPLIT, 6)
        marks[train, 0] = draws.integers(PARTS, size=units.max() + 1)[units[train]]
        if self._id is not None and rows.repeated_ids is not None:
            share = min(len(np.unique(rows.repeated_ids[train])) / len(train), _MOST_HIDDEN)
            marks[train, 1] = draws.random(len(train)) < share
        return torch.from_numpy(marks)

    def measure_features(self, x: Tensor, train: np.ndarray) -> Statistics:
        counts = self.level_counts(x, train)
        shares = counts[self._first_columns[self.category] + self._level] / len(train)
        statistics = {"level_mean": shares, "level_varies": ((shares > 0) & (shares < 1)).float()}
        if self._by_fold and len(shares):
            statistics["level_seen"] = counts > 0
        if self.numbers:
            raw = x[sample_of(train, x.shape[1]), : self.numbers]
            ordered = np.sort(raw.numpy().T.copy())  # a row for each number, with its gaps last
            statistics |= _measure_numbers(ordered)
            statistics["gap_mean"] = raw[:, self._flagged].isnan().float().mean(0)
            statistics |= self._measure_ramps(_softened(torch.from_numpy(ordered).T, statistics))
        return {name: values[None] for name, values in statistics.items()}

    def _measure_ramps(self, numbers: Tensor) -> Statistics:
        lows, slopes, means = ([np.empty(0, np.float32)] for _ in range(3))
        for column, count in enumerate(self._ramp_counts):
            if count:
                values = np.sort(numbers[:, column].numpy())
                edges = _edges(values, count)
                widths = np.diff(edges)
                lows.append(edges[:-1])
                slopes.append(np.divide(1, widths, out=np.zeros_like(widths), where=widths > 1e-12))
                means.append(((values - edges[:-1, None]) * slopes[-1][:, None]).clip(0, 1).mean(1))
        parts = {"ramp_low": lows, "ramp_slope": slopes, "ramp_mean": means}
        return {name: torch.from_numpy(np.concatenate(part)) for name, part in parts.items()}

    def features(self, x: Tensor, statistics: Statistics) -> Tensor:
        return self.training_features(x, statistics, None)

    def without_ramps(self, x: Tensor, statistics: Statistics) -> Tensor:
        features = torch.cat(self._leading(x, statistics), dim=2)
        return self._with_effects(
            features, x, statistics, None, self._effects.outputs if self._effects else 1
        )

    def training_features(self, x: Tensor, statistics: Statistics, marks: Tensor | None) -> Tensor:
        return self.encoded(self.hidden(x, marks), statistics, None if marks is None else marks[..., 0])

    def hidden(self, x: Tensor, marks: Tensor | None) -> Tensor:
        """The rows, with a new id where the marks hide theirs."""
        if marks is None or self._id is None:
            return x
        is_hidden = (marks[..., 1:] > 0) & (torch.arange(x.shape[2], device=x.device) == self._id)
        return x.masked_fill(is_hidden, torch.nan if self._id < self.numbers else UNSEEN)

    def encoded(self, x: Tensor, statistics: Statistics, parts: Tensor | None) -> Tensor:
        found = self._leading(x, statistics)
        if self.ramps:
            rises = _take(found[0], self.ramped).sub_(statistics["ramp_low"]).mul_(statistics["ramp_slope"])
            found.append(rises.clamp_(0, 1).sub_(statistics["ramp_mean"]))
        return self._with_effects(torch.cat(found, dim=2), x, statistics, parts)

    def _with_effects(
        self, features: Tensor, x: Tensor, statistics: Statistics, parts: Tensor | None, step: int = 1
    ) -> Tensor:
        """Puts in every `step`th effect. Only a code's first has its slot before the ramps."""
        if self._effects is None or not (torch.compiler.is_compiling() or statistics["is_code"].any()):
            return features
        slots, effects = self.effect_slots[::step], self.effects(x, statistics, parts)[..., ::step]
        chosen = torch.where(statistics["is_code"][..., ::step], effects, _take(features, slots))
        return features.scatter_(2, slots.to(x.device).expand_as(chosen), chosen)

    def effects(self, x: Tensor, statistics: Statistics, parts: Tensor | None) -> Tensor:
        assert self._effects is not None
        return self._effects.features(x, statistics["effects"], parts)

    def _leading(self, x: Tensor, statistics: Statistics) -> list[Tensor]:
        levels = [self.indicators(x[..., self.numbers :], statistics)] if len(self._level) else []
        return self.of_numbers(x, statistics) + levels

    def of_numbers(self, x: Tensor, statistics: Statistics) -> list[Tensor]:
        """The softened numbers and the flags of their gaps, where there are any."""
        raw, parts = x[..., : self.numbers], []
        if self.numbers:
            parts.append(_softened(raw, statistics))
        if len(self._flagged):
            gaps, mean = _take(raw, self._flagged).isnan().float(), statistics["gap_mean"]
            parts.append((gaps - mean) * (mean > 0))
        return parts

    def indicators(self, codes: Tensor, statistics: Statistics) -> Tensor:
        codes = codes.float()
        if self._by_fold:
            places = (codes.long().clamp(min=0) + self._first_columns.to(codes.device)).flatten(1)
            codes = torch.where(statistics["level_seen"][:, 0].gather(1, places).view_as(codes), codes, -1)
        codes = _take(torch.where(codes < self._widths.to(codes.device), codes, -1), self.category)
        centred = (codes == self._level.to(codes)).float() - statistics["level_mean"]
        return centred.mul_(statistics["level_varies"]).mul_((codes + 1).clamp_(max=1))  # 0 if unseen


def _take(values: Tensor, columns: Tensor) -> Tensor:
    return values.gather(2, columns.to(values.device).expand(*values.shape[:2], -1))


def _unskewed(raw: Tensor, median: Tensor, per_knee: Tensor) -> Tensor:
    filled = torch.where(raw.isnan(), median, raw)
    return torch.where(per_knee > 0, (filled.clamp(min=0) * per_knee + 1).log(), filled)


def _softened(raw: Tensor, statistics: Statistics) -> Tensor:
    values = _unskewed(raw, statistics["median"], statistics["per_knee"])
    standard = ((values - statistics["mean"]) * statistics["scale"]).float().clamp(-_FAR, _FAR)
    return standard * (1 + (standard / _SOFT_LIMIT).square()).rsqrt()


def _quantile(ordered: np.ndarray, share: float, skipped: np.ndarray | int = 0) -> np.ndarray:
    """Of each sorted row, past its first `skipped` values and before its gaps; 0 where that leaves none."""
    last = (~np.isnan(ordered)).sum(1) - 1
    places = np.rint(skipped + share * (last - skipped)).astype(int).clip(0, ordered.shape[1] - 1)
    return np.nan_to_num(ordered[np.arange(len(ordered)), places])


def _measure_numbers(ordered: np.ndarray) -> Statistics:
    raw = torch.from_numpy(ordered).T
    low, median, high = (torch.from_numpy(_quantile(ordered, share)) for share in (0.05, 0.5, 0.95))
    mean, scale = mean_and_scale(raw)
    is_skewed = (raw[0] >= 0) & (((raw - mean) * scale).pow(3).nanmean(0) > _SKEWED)
    knee = _KNEE * torch.from_numpy(_quantile(ordered, 0.5, skipped=(ordered <= 0).sum(1)))
    per_knee = torch.where(is_skewed, 1 / knee, 0)
    values, low, high = (_unskewed(part, median, per_knee) for part in (raw, low, high))
    reach = torch.where(high > low, _WILD * (high - low), torch.inf)
    mean, scale = mean_and_scale(values.clamp(low - reach, high + reach))
    return {"median": median, "per_knee": per_knee, "mean": mean[0], "scale": scale[0]}


def _edges(ordered: np.ndarray, count: int) -> np.ndarray:
    """Between the quantiles of all values and of the distinct ones, so that a frequent value wastes none."""
    distinct = ordered[np.append(True, np.diff(ordered) > 0)]
    if len(distinct) <= count + 1:
        return np.pad(distinct, (0, count + 1 - len(distinct)), mode="edge")
    both = (
        np.interp(np.linspace(0, len(v) - 1, count + 1), np.arange(len(v)), v) for v in (ordered, distinct)
    )
    return np.mean(list(both), axis=0).astype(np.float32)
