"""The page of a `fit`, `cv` or `tune` run."""

from typing import Any

from lit_d2l.metrics import Scored
from lit_d2l.report import decision_plots, mistakes, plots
from lit_d2l.report.columns import permutation_importances
from lit_d2l.report.curves import losses_by_fold
from lit_d2l.report.effects import effects_of
from lit_d2l.report.page import drawn, filled
from lit_d2l.report.predictions import out_of_fold
from lit_d2l.report.score_tables import class_table, fold_table, leader_table, metric_table, trial_table
from lit_d2l.selection.result import Result
from lit_d2l.selection.scoring import scored_folds

_TRIALS_SHOWN, _COLUMNS_BESIDE_ROWS = 10, 4


def run_page(result: Result, command: str | None) -> str:
    outcome, data = result.outcome, result.outcome.recipe.data
    losses, held = losses_by_fold(outcome), out_of_fold(outcome)
    importances = permutation_importances(outcome)
    has_curves = any(len(fold.training) > 1 for fold in losses)
    content: dict[str, Any] = dict.fromkeys(
        ["scatter", "confusion", "images", "worst", "search", "ranking", "effects"]
    )
    if held is not None:
        leading = list(importances.by_column)[:_COLUMNS_BESIDE_ROWS] if importances else []
        content["images"] = mistakes.worst_images(held, data)
        content["worst"] = mistakes.worst_rows(held, data, leading)
        shown = {}
        if held.classes:
            scored = Scored.pooled(scored_folds(outcome))
            shown = {label: held.classes[label] for label in decision_plots.shown_classes(scored)}
            content["confusion"] = mistakes.confusion(held)
            content["ranking"] = drawn(decision_plots.class_curves(scored, held.task, held.classes))
        else:
            content["scatter"] = drawn(plots.predicted_against_true(held, data.target_name))
        if effects := effects_of(result, held, leading):
            content["effects"] = drawn(decision_plots.effect_shapes(effects, data.target_name, shown))
    if result.command == "tune":
        content["search"] = _search(result)
    return filled(
        "run.html",
        title=f"{result.command} of {outcome.recipe.model_name}",
        metrics=result.metrics,
        data_notes=data.notes,
        scores=metric_table(result.mean),
        classes=class_table(result.mean),
        leaders=leader_table(result.metrics),
        folds=fold_table(result),
        curves=drawn(plots.loss_curves(losses)) if has_curves else None,
        importances=importances,
        command=command,
        **content,
    )


def _search(result: Any) -> dict[str, Any]:
    return {
        "history": drawn(plots.search_history(result.records, result.scores.objective.name)),
        "best": trial_table(result, _TRIALS_SHOWN),
        "importances": result.importances,
    }
