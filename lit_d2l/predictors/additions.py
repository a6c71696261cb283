"""The columns that a table's predictions get on request: a range, and reasons."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from lit_d2l.errors import require
from lit_d2l.metrics import predicted_class
from lit_d2l.predictors.explanation import Explainer
from lit_d2l.predictors.interval import Interval


@dataclass(frozen=True, eq=False)
class Additions:
    """What they take beside the model. Only the delivered model of a run on a table has it."""

    interval: Interval | None = None
    background: Tensor | None = None

    def check(self, data: Any, level: float | None, explain: bool) -> None:
        for name, is_asked, part in (
            ("interval", level is not None, self.interval),
            ("explain", explain, self.background),
        ):
            if not is_asked:
                continue
            require(
                getattr(data, "reads_tables", False), f"{name} is for a model that was trained on a table"
            )
            require(
                name == "explain" or not data.classes,
                "interval is for numbers; for classes, the probabilities say how sure the model is",
            )
            require(
                part is not None,
                f"this model holds nothing for {name}: use a run's own model.ckpt, not a fold's, "
                "and if it is from 0.1.0 or had no validation rows, train it again with cv",
            )
        require(
            level is None or 0 < level < 1, f"interval is a share between 0 and 1, such as 0.9, not {level}"
        )

    def joined(
        self,
        frame: pd.DataFrame,
        predictor: Any,
        x: Tensor,
        values: Tensor,
        level: float | None,
        explain: bool,
    ) -> pd.DataFrame:
        """The frame of these raw rows' `values`, with the columns that were asked for."""
        if level is None and not explain:
            return frame
        data, columns = predictor.data, dict[str, Tensor]()
        if level is not None and self.interval is not None:
            ends = self.interval.around(x, values, level, data.scaling, predictor.models[0].statistics)
            columns |= dict(zip(("lower", "upper"), ends, strict=True))
        if explain and self.background is not None:
            places = {column.name: n for n, column in enumerate(data.schema.columns)}
            explainer = Explainer(
                predictor.values, self.background, torch.tensor([places[n] for n in data.schema.sources])
            )
            # A number has one output, and that is the first class's place too.
            columns["base"], shares = explainer(x, values, predicted_class(values, data.task.cutoff))
            columns |= {f"contribution_{name}": shares[:, n] for name, n in places.items()}
        for name in columns:
            require(
                name not in frame,
                f"the table's own {name!r} would clash with that column; rename it and train again",
            )
        return pd.concat([frame, pd.DataFrame({name: own.numpy() for name, own in columns.items()})], axis=1)

    def state(self) -> dict[str, Any]:
        return {"interval": self.interval and self.interval.state(), "background": self.background}

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "Additions":
        return cls(state.get("interval") and Interval.of_state(state["interval"]), state.get("background"))
