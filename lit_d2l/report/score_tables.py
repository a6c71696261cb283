"""Scores laid out as rows under a row of heads, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from lit_d2l.selection.result import Result
from lit_d2l.selection.search.space import varied_settings

Table = list[list[Any]]
_MOST_FOLDS_SHOWN = 25
_CLASS_SCORES = ("precision", "recall")


def fold_table(result: Result) -> Table:
    """Empty for a single split, and for more folds than anyone would read."""
    if result.command == "fit" or len(result.folds) > _MOST_FOLDS_SHOWN:
        return []
    objective = result.scores.objective
    names = [name for name in (objective.training_name, objective.name) if name in result.mean]
    return [
        ["fold", *names, "epochs"],
        *([fold, *map(scores.get, [*names, "epochs"])] for fold, scores in enumerate(result.folds)),
        ["mean", *(result.mean[name] for name in names), None],
        ["std", *(result.std[name] for name in names), None],
    ]


def metric_table(scores: Mapping[str, Any]) -> Table:
    """Metrics against splits, the constant prediction among them."""
    numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
    keys = [name.split("/") for name in numbers if name.count("/") == 1]
    if not keys:
        return [["", "score"], *map(list, numbers.items())]
    parts, names = (list(dict.fromkeys(column)) for column in zip(*keys, strict=True))
    heads = ["constant" if part.endswith("baseline") else part for part in parts]
    return [["", *heads], *([name, *(numbers.get(f"{part}/{name}") for part in parts)] for name in names)]


def leader_table(metrics: Mapping[str, Any]) -> Table:
    if not (rows := metrics.get("leaderboard")):
        return []
    names = ["model", "score", "seconds", "share"][: 3 + any(row["share"] is not None for row in rows)]
    return [
        ["model", f"val/{rows[0]['metric']}", *names[2:]],
        *([row[name] for name in names] for row in rows),
    ]


def class_table(scores: Mapping[str, Any]) -> Table:
    keys = [name.split("/", 2) for name in scores]
    classes = [(key[0], key[2]) for key in keys if key[1:2] == ["recall"] and len(key) == 3]
    rows = [
        [label, *(scores.get(f"{part}/{name}/{label}") for name in _CLASS_SCORES)] for part, label in classes
    ]
    if len(rows) == 2:
        rows[1][0] = f"{rows[1][0]} (positive)"
    return [["class", *_CLASS_SCORES], *rows] if rows else []


def trial_table(result: Any, count: int) -> Table:
    """A search's best trials, with the settings that were varied."""
    varied = varied_settings(result.space)
    rows = [
        [r.trial, r.score, *(r.settings.get(name, "blend") for name in varied)] for r in result.ranked[:count]
    ]
    return [["trial", result.scores.objective.name, *varied], *rows]
