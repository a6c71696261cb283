"""`compare`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from lit_d2l.errors import require
from lit_d2l.runs.scored_files import entrant, read_entrant
from lit_d2l.selection.comparison import Entrant, comparison
from lit_d2l.selection.result import Result
from lit_d2l.selection.scored_rows import ScoredRows


def compare(*runs: str | Path | Result, metric: str | Callable[..., Any] | None = None) -> pd.DataFrame:
    """Rank runs on the same data, and test whether each is worse than the best by more than noise.

    Args:
        runs: Run folders, or the results of `fit`, `cross_validate` and `tune`.
        metric: What to rank by, as `data.metric`; by default the runs' own, or else rmse or log_loss.

    Returns:
        A row for each run, the best first: its `run`, `model`, `score` on the rows that all held out,
        `difference` from the best, `standard_error`, `p_value`, `verdict`, and the score that it `reported`.
        `attrs` has the `metric` and the `notes`.
    """
    require(len(runs) > 1, "compare needs two runs or more, each as an argument of its own")
    return comparison([_entrant(run, place) for place, run in enumerate(runs, 1)], metric)


def _entrant(run: str | Path | Result, place: int) -> Entrant:
    if isinstance(run, Result):
        name = str(run.out or f"run {place}")
        return entrant(name, run.outcome.recipe.config(), run.metrics, ScoredRows.of(run))
    require(isinstance(run, str | os.PathLike), f"a run is a folder or a result, not a {type(run).__name__}")
    return read_entrant(Path(run).expanduser())
