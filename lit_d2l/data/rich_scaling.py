"""Robust features, joined by those of the columns that indicators cannot hold: many levels, and free text."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.feature_layout import FeatureLayout
from lit_d2l.data.level_effects import LevelEffects, linear_fit
from lit_d2l.data.narrowing import Narrowing
from lit_d2l.data.robust_scaling import RobustScaling
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics
from lit_d2l.data.tables import Schema
from lit_d2l.data.text_effects import TextEffects

#: Only the commonest classes get an effect: this many, or as many as keep levels × classes within the bound.
_MOST_OUTPUTS, _MOST_LEVEL_EFFECTS = 32, 2**19
#: With fewer, a linear model does without the ramps, or it would explain the noise too.
_ROWS_FOR_A_WEIGHT = 10


def effect_outputs(schema: Schema) -> int:
    """Of two classes, one says it all."""
    return len(schema.classes) if len(schema.classes) > 2 else 1


class RichScaling(Scaling):
    """Yields the features of `robust`, with the effects of the levels and the texts before its ramps."""

    is_costly = True

    def __init__(self, robust: RobustScaling, schema: Schema, layout: FeatureLayout) -> None:
        self.robust, self.narrowed = robust, Narrowing(schema)
        self.numbers, self.ramps = robust.numbers, robust.ramps
        self._leading, self._outputs = (
            robust.inputs - robust.ramps,
            min(effect_outputs(schema), _MOST_OUTPUTS),
        )
        self._levels, added = None, []
        if counts := self.narrowed.many_levels:
            outputs = min(self._outputs, max(_MOST_LEVEL_EFFECTS // sum(counts.values()), 1))
            self._levels = LevelEffects({n: range(count) for n, count in counts.items()}, 0, outputs)
            added = [n for n in counts for _ in range(outputs)]
        texts = zip(schema.places("text").values(), layout.vocabularies, strict=True)
        self._texts = [TextEffects(places, vocabulary, self._outputs) for places, vocabulary in texts]
        added += [n for text in self._texts for n in text.columns]
        self.columns = [*robust.columns[: self._leading], *added, *robust.columns[self._leading :]]
        self.inputs = len(self.columns)

    def measure(self, rows: Rows, train: np.ndarray) -> Statistics:
        narrow = replace(rows, x=self.narrowed(rows.x))
        statistics, marks = self.robust.measure(narrow, train), self.marks(rows, train)[train]
        if rows.labels is None:
            y = self.robust.standard_target(rows.targets[train])
            target = y[:, 0]
        else:
            classes = rows.targets[train]
            ranks = classes.bincount().argsort(descending=True, stable=True).argsort()
            target = ranks[classes].clamp(max=self._outputs)
            y = (target[:, None] == torch.arange(self._outputs)).float()
        y = y - y.mean(0)
        known = self._known(narrow.x[train], y, statistics, marks[:, 0])
        if (levels := self._levels) is not None:
            raw, residuals = rows.x[:, levels.columns][train], (y - known)[:, : levels.outputs]
            statistics["effects_of_levels"] = levels.measure(raw, lambda _: residuals, marks[:, 0])["effects"]
        for text in self._texts:
            statistics |= text.measure(rows.x, train, target, known, marks[:, 0])
        return statistics

    def _known(self, x: Tensor, y: Tensor, statistics: Statistics, parts: Tensor) -> Tensor:
        """What a linear model on the other columns says of the centred `y`."""
        others = [n for n, raw in enumerate(self.robust.columns) if raw not in self.narrowed.many_levels]
        if len(x) < _ROWS_FOR_A_WEIGHT * len(others):
            others = [n for n in others if n < self._leading]
        own = {name: values[None] for name, values in statistics.items()}

        def linear(some: np.ndarray) -> Tensor:
            return self.robust.encoded(x[some][None], own, parts[some][None])[0][:, others]

        return linear_fit(y, linear)[0] if others else torch.zeros_like(y)

    def marks(self, rows: Rows, train: np.ndarray) -> Tensor:
        return self.robust.drawn_marks(rows, train)

    def features(self, x: Tensor, statistics: Statistics) -> Tensor:
        return self.training_features(x, statistics, None)

    def without_ramps(self, x: Tensor, statistics: Statistics) -> Tensor:
        leading = [self.robust.without_ramps(self.narrowed(x), statistics)] if self._leading else []
        return torch.cat([*leading, *self.added(x, statistics, None, x)], dim=2)

    def training_features(self, x: Tensor, statistics: Statistics, marks: Tensor | None) -> Tensor:
        parts = None if marks is None else marks[..., 0]
        narrow = self.robust.hidden(x[..., : self.narrowed.width], marks)
        found = self.added(x, statistics, parts, narrow)
        if not self._leading:
            return torch.cat(found, dim=2)
        robust = self.robust.encoded(self.narrowed(narrow), statistics, parts)
        ramps = [robust[..., self._leading :]] if self.ramps else []
        return torch.cat([robust[..., : self._leading], *found, *ramps], dim=2)

    def added(self, x: Tensor, statistics: Statistics, parts: Tensor | None, hidden: Tensor) -> list[Tensor]:
        """The effects of the levels in `hidden`, which is `x` without some ids, and those of its texts."""
        texts = [text.features(x, statistics, parts) for text in self._texts]
        if self._levels is None:
            return texts
        return [self._levels.features(hidden, statistics["effects_of_levels"], parts), *texts]

    def target(self, y: Tensor, statistics: Statistics) -> Tensor:
        return self.robust.target(y, statistics)
