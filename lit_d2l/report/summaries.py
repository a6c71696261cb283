"""Results, models and studies as text, for the command line and `repr` alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lit_d2l.data.table import TableDataModule
from lit_d2l.models.estimator import EstimatorModule
from lit_d2l.models.layers import weights_of
from lit_d2l.predictors.average import Predictor, RowsPredictor
from lit_d2l.report.page import table_of
from lit_d2l.report.score_tables import (
    Table,
    class_table,
    fold_table,
    leader_table,
    metric_table,
    trial_table,
)
from lit_d2l.report.style import number
from lit_d2l.selection.result import Result
from lit_d2l.selection.search.search_result import SearchResult
from lit_d2l.selection.studies.findings import Findings

_TRIALS_SHOWN, _MOST_STUDY_ROWS, _MOST_NAMES = 5, 25, 12


def table_text(rows: Iterable[Sequence[Any]]) -> str:
    cells = [[number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    )


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _lines(*lines: str | None) -> str:
    return "\n".join(filter(None, lines))


def _folder(out: object) -> str | None:
    return None if out is None else f"Run folder: {out}"


def score_tables(scores: Mapping[str, Any]) -> list[Table]:
    return [metric_table(scores), class_table(scores)]


def scores_summary(scores: Mapping[str, Any]) -> str:
    """`scores` has its "notes" too."""
    return paragraphs(*map(table_text, score_tables(scores)), _lines(*scores["notes"]))


def result_summary(result: Result) -> str:
    metrics = result.metrics
    tables = [fold_table(result), _weight_table(result), leader_table(metrics), *score_tables(result.mean)]
    facts = {name: metrics.get(name) for name in ("weight_norm", "epochs", "best_epoch", "seconds")}
    return paragraphs(
        *map(table_text, tables),
        _lines(*result.notes, *_verdict(metrics)),
        _lines(
            "  ".join(f"{name} {number(value)}" for name, value in facts.items() if value is not None),
            _folder(result.out),
        ),
    )


def _verdict(metrics: Mapping[str, Any]) -> list[str]:
    if "diagnosis" not in metrics:  # the run has yet to deliver it
        return []
    return [
        f"Verdict: {metrics['diagnosis'].replace('_', ' ')}. {metrics['evidence']}",
        *(f"  try {s}" if s.startswith(("--", "study", "tune")) else f"  {s}" for s in metrics["advice"]),
    ]


def _weight_table(result: Result) -> Table:
    """A linear model's weights, where the data knows the true ones."""
    if (truth := getattr(result.outcome.recipe.data, "true_weights", None)) is None:
        return []
    weights = [weights_of(member.model.module) for member in result.delivered.members]
    if len(weights[0]) != 1 or weights[0][0].ndim != 2:
        return []
    learned = (sum(own for (own,) in weights) / len(weights))[0].tolist()  # type: ignore[index]
    rows = ([f"x^{n}/{n}!", learned[n] if n < len(learned) else None, true] for n, true in enumerate(truth))
    return [["weight", "learned", "true"], *rows]


def search_summary(result: SearchResult) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in result.trials["state"].value_counts().items())
    where = "result.best" if result.out is None else "best.yaml"
    return paragraphs(
        table_text(trial_table(result, _TRIALS_SHOWN)),
        f"Trials: {counts}. The best is trial {result.ranked[0].trial}, and its settings are in {where}.",
        result_summary(result),
    )


def study_summary(findings: Findings, out: object = None) -> str:
    rows = table_of(findings.table) if len(findings.table) <= _MOST_STUDY_ROWS else []
    return paragraphs(table_text(rows), _lines(*findings.notes), _lines(findings.conclusion, _folder(out)))


def model_facts(model: Predictor) -> list[str]:
    """What it is made of, and what it predicts from what: a sentence each."""
    module, count = model.models[0].module, len(model.models)
    name = type(module.estimator if isinstance(module, EstimatorModule) else module).__name__
    made_of = f"One {name}" if count == 1 else f"The average of {count} models of {name}"
    if not isinstance(model, RowsPredictor):
        return [f"{made_of}."]
    data, trees = model.data, len(model.blend.forests) if model.blend else 0
    blended = f", blended with {trees} kind{'s' * (trees > 1)} of trees" if trees else ""
    classes = f" ({_some(data.classes)})" if data.classes else ""
    inputs = f"rows of {tuple(data.blank_row.shape)}"
    if isinstance(data, TableDataModule):
        inputs = _some([column.name for column in data.schema.columns])
    return [f"{made_of}{blended}.", f"It predicts {data.target_name}{classes} from {inputs}."]


def _some(names: Sequence[str]) -> str:
    others = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {others:,} more" if others > 0 else "")


def model_summary(model: Predictor) -> str:
    scores = scores_summary(model.run_scores) if model.run_scores else ""
    return paragraphs(_lines(*model_facts(model)), scores)
