"""Whether the first advice of a run, followed to the letter, gives a better model.

    python benchmarks/advice.py shaping     the runs that the rules were shaped on
    python benchmarks/advice.py checking    other tables, sizes of fault and seeds

Both models are scored on rows that neither run saw, by the squared error or the log-loss.
"""

import argparse
import dataclasses
import re
import shlex
from typing import Any

import advice_data
import numpy as np
import pandas as pd
import yaml
from advice_cases import Case, cases

from lit_d2l.api.fitting import run_cv, run_fit
from lit_d2l.api.tuning import run_tune
from lit_d2l.errors import DivergedError
from lit_d2l.metrics import constant_prediction, score
from lit_d2l.recipe import EarlyStopping, Recipe
from lit_d2l.report.predictions import loss_name
from lit_d2l.selection.result import Result
from lit_d2l.selection.search_settings import Search
from lit_d2l.selection.settings import CrossValidation

SETS = {"shaping": (advice_data.SHAPING, [0, 1]), "checking": (advice_data.CHECKING, [6, 7])}
FOLDS, TRIALS = 3, 4


def run(case: Case) -> Result:
    recipe = Recipe.of(case.model, case.data, {"enable_progress_bar": False}, seed=case.seed)
    recipe = recipe.varied(case.settings)
    if case.command == "tune":
        space = recipe.preferences.search_space() or {"model.lr": {"low": 1e-3, "high": 0.02, "log": True}}
        return run_tune(recipe, Search(space, trials=TRIALS), CrossValidation(FOLDS), None)
    return run_fit(recipe, None) if case.command == "fit" else run_cv(recipe, CrossValidation(FOLDS), None)


def losses(case: Case, result: Result, unseen: Any) -> tuple[float, float]:
    """The delivered model's loss on the unseen rows, and that of a constant from the rows that it saw."""
    data, task = result.outcome.recipe.data, result.outcome.task
    if data.task is None:
        (x, target), seen = unseen, case.data.tensors[1]
        values = result.model.predict(x)
        values = values.softmax(1) if task.classify else values
    else:
        rows = data.draw(2000, stream=9) if unseen is None else next(data.read_input(unseen, labelled=True))
        target, seen = rows.targets, data.rows.targets
        values = result.model.values(rows.x)
    constant = constant_prediction(seen, task).expand(len(target), -1)
    return score(loss_name(task), values, target, task), score(loss_name(task), constant, target, task)


def with_columns(frame: pd.DataFrame, advice: str) -> pd.DataFrame:
    """Follow advice to take something out of a text: the first name is the column, and the rest are words."""
    column, *words = re.findall("'(.+?)'", advice)
    texts = frame[column].astype(str).str.lower()
    taken = {f"has {word}": texts.str.contains(word, regex=False) for word in words}
    return frame.assign(**taken or {"number": texts.str.extract(r"(\d+\.?\d*)")[0].astype(float)})


def loss_after(case: Case, result: Result, advice: str) -> float:
    """NaN if the advice cannot be followed to the letter, or if the run then diverges."""
    recipe, unseen = result.outcome.recipe, case.unseen
    if advice.startswith("--"):
        words = shlex.split(advice)
        flags = {name[2:]: yaml.safe_load(value) for name, value in zip(words[::2], words[1::2], strict=True)}
        flags = {k: float(v) if re.fullmatch(r"[\d.]+e-?\d+", str(v)) else v for k, v in flags.items()}
        if patience := flags.pop("early_stopping.patience", None):
            recipe = dataclasses.replace(recipe, early_stopping=EarlyStopping(patience))
        recipe = recipe.varied(flags)
    elif case.fault == "dropped column":
        recipe = recipe.varied({"data.path": with_columns(recipe.data.source(), advice)})
        unseen = with_columns(unseen, advice)
    else:
        return np.nan
    final = "refit" if case.command == "tune" and recipe.preferences.refit_copies > 1 else "auto"
    cv = CrossValidation(FOLDS, final=final)
    try:
        return losses(
            case, run_fit(recipe, None) if case.command == "fit" else run_cv(recipe, cv, None), unseen
        )[0]
    except DivergedError:
        return np.nan


def measure(case: Case) -> dict[str, Any]:
    row = {"fault": case.fault, "table": case.table, "command": case.command}
    try:
        result = run(case)
    except DivergedError:
        return {**row, "verdict": "diverged", "advice": ""}
    metrics, (loss, constant) = result.metrics, losses(case, result, case.unseen)
    advice = next(iter(metrics["advice"]), "")
    return row | {
        "verdict": metrics["diagnosis"],
        "leak": "likely_leaks" in metrics,
        "of constant": loss / constant,
        "after": loss_after(case, result, advice) / loss if advice else np.nan,
        "advice": advice,
    }


def summarise(runs: pd.DataFrame) -> None:
    advised, healthy = runs["advice"] != "", runs["verdict"] == "healthy"
    counts = pd.DataFrame({"runs": 1, "advised": advised, "improved": runs["after"] < 1})
    counts = counts.assign(healthy=healthy, cannot_tell=runs["verdict"] == "cannot_tell")
    print(counts.groupby(runs["fault"], sort=False).sum().to_string(), "\n")
    improved, ratios = counts["improved"].sum(), runs.loc[advised, "after"].fillna(np.inf)
    print(f"{len(runs)} runs; the first advice improved {improved} of the {advised.sum()} that got any")
    print(f"by over 5% in {(ratios < 0.95).sum()}; the median loss falls to {ratios.median():.2f}")
    print("healthy, and no better than a constant:", (healthy & (runs["of constant"] >= 1)).sum())
    print("healthy, with its best column dropped:", (healthy & (runs["fault"] == "dropped column")).sum())
    is_leak, is_named = runs["fault"] == "leak", runs["leak"].eq(True)
    print(f"leaks named: {is_named[is_leak].sum()} of {is_leak.sum()}; wrongly: {is_named[~is_leak].sum()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", help="draw other runs on the set's tables")
    args = parser.parse_args()
    makers, seeds = SETS[args.set]
    rows = []
    for seed in args.seeds or seeds:
        for case in cases(makers, seed):
            rows.append(measure(case))
            print(
                *(f"{v:.3f}" if isinstance(v, float) else v for v in rows[-1].values()), sep=" | ", flush=True
            )
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
