"""Results, as text on standard output."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lit_d2l.commands.run import Run, is_main_process
from lit_d2l.selection.result import Result

_MOST_FOLDS_SHOWN = 25
_CLASS_SCORES = ("precision", "recall")


def say(text: str = "") -> None:
    if is_main_process():
        print(text, flush=True)


def number(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "" if value is None else str(value)


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    cells = [[number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        say("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())
    say()


def print_data_notes(run: Run) -> None:
    """What was inferred about the data, before the wait for training."""
    if notes := run.job.data.notes:
        say("\n".join(notes) + "\n")


def print_result(result: Result) -> None:
    objective = result.scores.objective
    if result.command != "fit" and len(result.folds) <= _MOST_FOLDS_SHOWN:
        names = [name for name in (objective.training_name, objective.name, "epochs") if name in result.mean]
        print_table(
            [
                ["fold", *names],
                *([fold, *(scores.get(name) for name in names)] for fold, scores in enumerate(result.folds)),
                ["mean", *(result.mean[name] for name in names[:-1]), None],
                ["std", *(result.std[name] for name in names[:-1]), None],
            ]
        )
    _print_weights(result)
    print_scores({**result.mean, "notes": result.notes})
    facts = {name: result.metrics.get(name) for name in ("weight_norm", "epochs", "best_epoch", "seconds")}
    say("  ".join(f"{name} {number(value)}" for name, value in facts.items() if value is not None))
    say(f"Run folder: {result.out}")


def print_scores(scores: Mapping[str, Any]) -> None:
    """A table of metrics against splits, one of classes, and the notes."""
    numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
    keys = [name.split("/", 2) for name in numbers if "/" in name]
    parts = list(dict.fromkeys(part for part, *_ in keys))
    names = list(dict.fromkeys(rest[0] for _, *rest in keys if len(rest) == 1))
    if not names:
        print_table(numbers.items())
    else:
        heads = ["constant" if part.endswith("baseline") else part for part in parts]
        print_table([["", *heads], *([name, *(numbers.get(f"{p}/{name}") for p in parts)] for name in names)])
    classes = [(part, rest[1]) for part, *rest in keys if rest[0] == "recall" and len(rest) == 2]
    if classes:
        rows = [
            [label, *(numbers[f"{part}/{name}/{label}"] for name in _CLASS_SCORES)] for part, label in classes
        ]
        if len(rows) == 2:
            rows[1][0] += " (positive)"
        print_table([["class", *_CLASS_SCORES], *rows])
    for note in scores["notes"]:
        say(note)


def _print_weights(result: Result) -> None:
    truth = getattr(result.outcome.job.data, "true_weights", None)
    if truth is None or not result.outcome.job.is_stacked or len(result.model.module.weights) > 1:
        return
    learned = result.model.module.weights[0].mean(0)[0].tolist()
    rows = ([f"x^{n}/{n}!", learned[n] if n < len(learned) else None, true] for n, true in enumerate(truth))
    print_table([["weight", "learned", "true"], *rows])
