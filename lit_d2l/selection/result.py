"""What `fit`, `cross_validate` and `tune` return."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lit_d2l.selection.outcome import Outcome
from lit_d2l.selection.predictor import Predictor
from lit_d2l.selection.scoring import Scores, held_out


class Average(nn.Module):
    """The mean output of several modules."""

    def __init__(self, modules: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(modules)
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack([member(*args, **kwargs) for member in self.members]).mean(0)


@dataclass
class Result:
    """Scores, and the model that they describe.

    Attributes:
        command: "fit", "cv" or "tune".
        outcome: The fits that were scored.
        delivered: The fits that make up `model`: the same, or a refit on all rows.
        notes: What a reader of the scores must know, a sentence each.
        extras: Further entries of `metrics`.
        out: The run folder, if there is one.
    """

    command: str
    outcome: Outcome
    delivered: Outcome
    scores: Scores
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    out: Path | None = None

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
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        folds = {} if self.command == "fit" else {"folds": self.folds}
        return {
            **self.mean,
            "metric": self.scores.objective.name,
            **self.extras,
            "notes": self.notes,
            **folds,
        }

    @cached_property
    def model(self) -> Any:
        """A `Predictor`; for a module of your own, that module, or the `Average` of one for each fold."""
        job, fits = self.delivered.job, self.delivered.fits
        if job.is_stacked:
            return Predictor.of(job, fits)
        modules = [job.model.build().eval() for _ in fits]
        for module, fit in zip(modules, fits, strict=True):
            module.load_state_dict({name: tensor[0] for name, tensor in fit.weights.items()})
        return modules[0] if len(modules) == 1 else Average(modules)

    @cached_property
    def oof(self) -> pd.DataFrame:
        """Each scored row's prediction, by the fold that did not train on it."""
        scored = [(bags[0].split.fold, bags[0].split.scored) for bags in self.outcome.by_fold()]
        rows = np.concatenate([numbers for _, numbers in scored])
        folds = np.concatenate([np.full(len(numbers), fold) for fold, numbers in scored])
        data = self.outcome.job.data
        source_rows = data.rows.source_rows[rows] if hasattr(data, "rows") else rows
        places = pd.DataFrame({"row": source_rows, "fold": folds})
        values = (
            self._built_in_values(rows) if self.outcome.job.is_stacked else self._custom_values(len(rows))
        )
        frame = pd.concat([places, values], axis=1)
        return frame.iloc[np.argsort(source_rows, kind="stable")].reset_index(drop=True)

    def _built_in_values(self, rows: np.ndarray) -> pd.DataFrame:
        data = self.outcome.job.data
        predictions = torch.cat([prediction for _, prediction in held_out(self.outcome)])
        ids, targets = data.rows.ids, data.rows.targets[rows].numpy()
        frame = data.describe_predictions(predictions, None if ids is None else ids[rows], "prediction")
        frame = frame.rename(columns={name: f"id:{name}" for name in ("row", "fold", "target")})
        labels = np.array(data.classes, dtype=object)[targets] if data.classes else targets[:, 0]
        frame.insert(int(ids is not None), "target", labels)
        return frame

    def _custom_values(self, count: int) -> pd.DataFrame:
        columns = {}
        for name in ("target", "prediction"):
            parts = [getattr(fit, name) for fit in self.outcome.fits]
            if any(part is None for part in parts) or sum(map(len, parts)) != count:
                return pd.DataFrame(index=range(count))
            columns[name] = torch.cat(parts)
        target, output = columns["target"], columns["prediction"]
        if not target.is_floating_point() and target.shape[1] == 1 < output.shape[1]:
            columns = {"target": target, "prediction": output.argmax(1, keepdim=True), "output": output}
        return pd.concat([numbered_columns(name, values) for name, values in columns.items()], axis=1)


def numbered_columns(name: str, values: Tensor) -> pd.DataFrame:
    names = [name] if values.shape[1] == 1 else [f"{name}_{n}" for n in range(values.shape[1])]
    return pd.DataFrame(values.numpy(), columns=names)
