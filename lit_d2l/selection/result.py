"""What `fit`, `cross_validate` and `tune` return."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lit_d2l.data.table import TableDataModule
from lit_d2l.learners.outcome import Outcome
from lit_d2l.metrics import Scored
from lit_d2l.predictors.additions import Additions
from lit_d2l.predictors.average import Predictor, average_of, numbered_columns
from lit_d2l.predictors.blend import Blend
from lit_d2l.predictors.explanation import background_of
from lit_d2l.selection.intervals import Elsewhere, fit_interval
from lit_d2l.selection.scoring import Scores, mean_over, scored_folds, scores
from lit_d2l.shown import Shown


@dataclass(repr=False)
class Result(Shown):
    """Scores, and the model that they describe.

    Attributes:
        command: "fit", "cv" or "tune".
        outcome: The members that were scored.
        delivered: The members that make up `model`: the same, or a refit on all rows.
        notes: What a reader of the scores must know, a sentence each.
        extras: Further entries of `metrics`.
        out: The run folder, if there is one.
        blend: What stands around the delivered members, for a table.
        nets: Where `outcome` is of a blend with trees, the members on their own.
        elsewhere: The members that were scored on later rows, or on new groups.
    """

    command: str
    outcome: Outcome
    delivered: Outcome
    scores: Scores
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    out: Path | None = None
    blend: Blend | None = None
    nets: Outcome | None = None
    elsewhere: list[Elsewhere] = field(default_factory=list)

    @property
    def mean(self) -> dict[str, float]:
        """Each score's mean over the folds."""
        return self.scores.mean

    @property
    def folds(self) -> list[dict[str, float]]:
        """Each fold's own scores."""
        return self.scores.folds

    @property
    def std(self) -> dict[str, float]:
        """Each score's sample standard deviation over the folds."""
        return pd.DataFrame(self.folds).std().to_dict()

    @property
    def of_nets(self) -> "Result":
        """Without a blend's trees, which fit their training rows by design and have no curves."""
        if self.nets is None:
            return self
        own = scores(self.nets)
        own.mean = self.mean | own.mean
        return replace(self, outcome=self.nets, scores=own, nets=None)

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        folds = {} if self.command == "fit" else {"folds": self.folds}
        return {
            **self.mean,
            "metric": self.scores.objective.name,
            "stacked": self.outcome.stacked,
            **self.extras,
            "notes": self.notes,
            **folds,
        }

    @cached_property
    def model(self) -> Predictor:
        """The average of the delivered members."""
        model = average_of([member.model for member in self.delivered.members], self.blend)
        model.additions = self.additions
        model.run_scores = {**self.mean, "notes": self.notes}
        return model

    @cached_property
    def additions(self) -> Additions:
        """What `model` needs for ranges and reasons."""
        if not isinstance(data := self.outcome.recipe.data, TableDataModule):
            return Additions()
        interval = fit_interval(self.outcome, self.delivered, self.elsewhere)
        return Additions(interval, background_of(data.rows.x, data.schema))

    @cached_property
    def oof(self) -> pd.DataFrame:
        """Each scored row's prediction, by the fold that did not train on it."""
        frame, data = self.written_oof, self.outcome.recipe.data
        return data.typed(frame, "target", "prediction") if data.task and self.outcome.task else frame

    @cached_property
    def written_oof(self) -> pd.DataFrame:
        """`oof`, with the classes as the table spelt them."""
        splits, data = [bags[0].split for bags in self.outcome.by_fold()], self.outcome.recipe.data
        rows = np.concatenate([split.scored for split in splits])
        folds = np.concatenate([np.full(len(split.scored), split.fold) for split in splits])
        values = self._predictions(rows)
        if len(values) != len(rows):  # the data module's own validation loader
            rows, folds = np.arange(len(values)), np.zeros(len(values), dtype=int)
        source_rows = rows if data.task is None else data.rows.source_rows[rows]
        frame = pd.concat([pd.DataFrame({"row": source_rows, "fold": folds}), values], axis=1)
        return frame.iloc[np.argsort(source_rows, kind="stable")].reset_index(drop=True)

    def _predictions(self, rows: np.ndarray) -> pd.DataFrame:
        folds: list[list[Any]] = [[member.held_out for member in bags] for bags in self.outcome.by_fold()]
        if not all(map(all, folds)) or len({bags[0].outputs.shape[1] for bags in folds}) > 1:
            return pd.DataFrame(index=range(len(rows)))
        data, task = self.outcome.recipe.data, self.outcome.task
        outputs, values = (
            torch.cat([mean_over([each[n] for each in bags]) for bags in folds]) for n in (0, 1)
        )
        target = None if folds[0][0].target is None else torch.cat([bags[0].target for bags in folds])
        if data.task is None or task is None or target is None:
            columns = {"prediction": outputs.double()}
            if task is not None and task.classify and outputs.shape[1] > 1:
                classes = values.argmax(1, keepdim=True)
                if values.isnan().any():
                    classes = torch.where(values.isnan().any(1, keepdim=True), torch.nan, classes)
                columns = {"prediction": classes, "output": outputs.double()}
            columns = columns if target is None else {"target": target.reshape(len(target), -1), **columns}
            return pd.concat([numbered_columns(name, part) for name, part in columns.items()], axis=1)
        ids = data.rows.ids
        chosen = Scored.pooled(scored_folds(self.outcome)).chosen
        frame = data.describe_predictions(values, None if ids is None else ids[rows], "prediction", chosen)
        frame = frame.rename(columns={name: f"id:{name}" for name in ("row", "fold", "target")})
        labels = (
            np.array(data.classes, dtype=object)[target.numpy()] if data.classes else target[:, 0].numpy()
        )
        frame.insert(int(ids is not None), "target", labels)
        return frame
