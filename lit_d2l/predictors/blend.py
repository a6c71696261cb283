"""What stands around a table's nets: trees beside them, then a calibration or a trend."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.table_scaling import TableScaling
from lit_d2l.data.target_scaling import scaled_target, unscaled_target
from lit_d2l.predictors.calibration import Calibration
from lit_d2l.predictors.forest import Forest
from lit_d2l.predictors.trend import Trend


@dataclass(frozen=True, eq=False)
class Blend:
    """`shares` has the nets' and then each forest's. `statistics` are of the forests' training rows."""

    scaling: TableScaling
    statistics: Statistics
    forests: list[Forest]
    shares: list[float]
    calibration: Calibration | None = None
    trend: Trend | None = None

    def __call__(self, x: Tensor, nets: Callable[[Tensor], Tensor]) -> Tensor:
        """Raw rows to values. `nets` does the same."""
        if self.trend is None:
            return self.mixed([nets(x).to(x.device), *self.of_forests(x)])
        x, rise = self.trend.split(x)
        values, own = self.mixed([nets(x).to(x.device), *self.of_forests(x)]), self._statistics_on(x)
        if "target_scale" not in own:
            return values + rise
        return unscaled_target(scaled_target(values[None], own) + rise, own)[0]

    def of_forests(self, x: Tensor) -> list[Tensor]:
        if not self.forests:
            return []
        own = self._statistics_on(x)
        features = self.scaling.without_ramps(x[None], own)[0]
        return [unscaled_target(forest(features).double()[None], own)[0] for forest in self.forests]

    def mixed(self, values: list[Tensor]) -> Tensor:
        first, *others = (share * each for share, each in zip(self.shares, values, strict=True))
        return sum(others, first) if self.calibration is None else self.calibration(sum(others, first))

    def _statistics_on(self, x: Tensor) -> Statistics:
        return self.statistics if x.is_cpu else {name: t.to(x.device) for name, t in self.statistics.items()}

    def state(self) -> dict[str, Any]:
        plain = {name: dataclasses.asdict(part) for name in _PLAIN if (part := getattr(self, name))}
        forests = [forest.state() for forest in self.forests]
        return {"statistics": self.statistics, "forests": forests, "shares": self.shares, **plain}

    @classmethod
    def of_state(cls, state: dict[str, Any], scaling: TableScaling) -> "Blend":
        parts = {name: kind(**state[name]) for name, kind in _PLAIN.items() if name in state}
        return cls(
            scaling, **{**state, **parts, "forests": [Forest.of_state(each) for each in state["forests"]]}
        )


_PLAIN = {"calibration": Calibration, "trend": Trend}
