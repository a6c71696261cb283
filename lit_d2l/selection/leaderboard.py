"""A table's model beside its parts, a linear model and the constant, all on the same held-out rows."""

import dataclasses
import time
import warnings
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from lit_d2l.data.table import TableDataModule
from lit_d2l.data.target_scaling import unscaled_target
from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.learners.table_rows import TableRows
from lit_d2l.metrics import Scored, predicted_class
from lit_d2l.selection.blending import Blended
from lit_d2l.selection.cutoffs import best_cutoff
from lit_d2l.selection.scoring import Scores, mean_score, scored_folds
from lit_d2l.task import Task

#: With more, as in leave-one-out, the linear model would take longer than the run.
_MOST_FOLDS = 50
_RIDGE, _LOGISTIC_STEPS, _BLOCK = 3.0, 100, 65_536


def leaderboard(
    nets: Outcome, seconds: float, blend: Blended, shares: dict[str, float], scores: Scores
) -> list[dict[str, Any]]:
    """The best first, if that is known. `seconds` are those of `nets`, and `shares` the delivered ones."""
    task, data = nets.task, nets.recipe.data
    if not isinstance(data, TableDataModule) or task is None or not len(nets.members[0].split.scored):
        return []
    metric = task.metric or ("log_loss" if task.classify else "rmse")

    def row(name: str, outcome: Outcome, values: list[Tensor], took: float) -> dict[str, Any]:
        members = [
            dataclasses.replace(member, held_out=member.held_out and member.held_out._replace(values=own))
            for member, own in zip(outcome.members, values, strict=True)
        ]
        folds = scored_folds(dataclasses.replace(outcome, members=members))
        if nets.recipe.chooses_cutoff and outcome is not blend.outcome and len(folds) > 1:
            folds = (
                [_cut_by_others(folds, n, task) for n in range(len(folds))]
                if len(folds) <= _MOST_FOLDS
                else folds
            )
        found = mean_score(metric, folds, task)[0]
        return {
            "model": name,
            "metric": metric,
            "score": found,
            "seconds": float(took),
            "share": shares.get(name),
        }

    def held(outcome: Outcome) -> list[Any]:
        return [member.held_out and member.held_out.values for member in outcome.members]

    rows = [row(kind, nets, values, blend.seconds[kind]) for kind, values in blend.held_out.items()]
    if rows:
        whole = row("blend", blend.outcome, held(blend.outcome), seconds + sum(blend.seconds.values()))
        rows = [whole, row("nets", nets, held(nets), seconds), *rows]
    else:
        rows = [
            row(
                nets.recipe.model.config()["class_path"].rpartition(".")[2],
                blend.outcome,
                held(blend.outcome),
                seconds,
            )
        ]
    firsts = dataclasses.replace(nets, members=[bags[0] for bags in nets.by_fold()])
    if len(firsts.members) <= _MOST_FOLDS:
        began = time.perf_counter()
        # NumPy's idle threads spin, and would take the cores from torch's as the two alternate.
        with threadpool_limits(1, "blas"):
            values = [_linear(data, member) for member in firsts.members]
        rows.append(row("linear", firsts, values, time.perf_counter() - began))
    rows.append({**rows[0], "model": "constant", "score": scores.mean[f"baseline/{metric}"], "seconds": 0.0})
    rows[-1]["share"] = None
    if task.metric and scores.objective.maximise is None:
        return rows
    sign = -1 if task.metric and scores.objective.maximise else 1
    return sorted(rows, key=lambda row: np.nan_to_num(row["score"] * sign, nan=np.inf))


def _cut_by_others(folds: list[Scored], fold: int, task: Task) -> Scored:
    """A part of the blend, or the linear model, has no predictions for watch rows to choose a cut-off by."""
    cutoff = best_cutoff(Scored.pooled(folds[:fold] + folds[fold + 1 :]), task)
    return dataclasses.replace(folds[fold], chosen=predicted_class(folds[fold].values, cutoff))


def _linear(data: TableDataModule, member: Trained) -> Tensor:
    """Ridge or logistic regression, for the member's scored rows."""
    from sklearn.linear_model import LogisticRegression, Ridge

    rows = TableRows(data, member.model.statistics or {}, member.split.train)
    (x, y, weights), scored = rows.arrays(rows.sample), member.split.scored
    blocks = (rows.arrays(some)[0] for some in np.array_split(scored, 1 + len(scored) // _BLOCK))
    with warnings.catch_warnings(action="ignore"):  # a yardstick need not converge to the last digit
        if not data.classes:
            values = torch.from_numpy(
                np.concatenate(list(map(Ridge(_RIDGE).fit(x, y, weights).predict, blocks)))
            )
            return unscaled_target(values.double()[None, :, None], rows.statistics)[0]
        values = torch.zeros(len(scored), len(data.classes), dtype=torch.float64)
        present = np.unique(y).tolist()
        values[:, present] = 1.0
        if len(present) > 1:
            model = LogisticRegression(max_iter=_LOGISTIC_STEPS).fit(x, y, weights)
            values[:, present] = torch.from_numpy(
                np.concatenate(list(map(model.predict_proba, blocks)))
            ).double()
        return values
