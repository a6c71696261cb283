"""Results, as text on standard output."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lit_d2l.models.layers import weights_of
from lit_d2l.report.score_tables import class_table, fold_table, leader_table, metric_table
from lit_d2l.report.style import number
from lit_d2l.runs.run import Run
from lit_d2l.selection.result import Result

#: Set for DDP's other ranks.
is_silent = False


def say(text: str = "") -> None:
    if not is_silent:
        print(text, flush=True)


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    cells = [[number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        say("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())
    if cells:
        say()


def print_data_notes(run: Run) -> None:
    """What was inferred about the data, before the wait for training."""
    if notes := run.recipe.data.notes:
        say("\n".join(notes) + "\n")


def print_result(result: Result) -> None:
    metrics = result.metrics
    print_table(fold_table(result))
    _print_weights(result)
    print_table(leader_table(metrics))
    print_scores({**result.mean, "notes": result.notes})
    say(f"Verdict: {metrics['diagnosis'].replace('_', ' ')}. {metrics['evidence']}")
    for step in metrics["advice"]:
        say(f"  try {step}" if step.startswith(("--", "study", "tune")) else f"  {step}")
    facts = {name: metrics.get(name) for name in ("weight_norm", "epochs", "best_epoch", "seconds")}
    say("\n" + "  ".join(f"{name} {number(value)}" for name, value in facts.items() if value is not None))
    say(f"Run folder: {result.out}")


def print_scores(scores: Mapping[str, Any]) -> None:
    print_table(metric_table(scores))
    print_table(class_table(scores))
    for note in scores["notes"]:
        say(note)


def _print_weights(result: Result) -> None:
    truth = getattr(result.outcome.recipe.data, "true_weights", None)
    weights = [weights_of(member.model.module) for member in result.delivered.members]
    if truth is None or len(weights[0]) != 1 or weights[0][0].ndim != 2:
        return
    learned = (sum(own for (own,) in weights) / len(weights))[0].tolist()  # type: ignore[index]
    rows = ([f"x^{n}/{n}!", learned[n] if n < len(learned) else None, true] for n, true in enumerate(truth))
    print_table([["weight", "learned", "true"], *rows])
