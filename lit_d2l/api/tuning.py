"""`tune`."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lit_d2l.api.fitting import cv_settings, monitoring
from lit_d2l.data.tables import write_csv
from lit_d2l.errors import require
from lit_d2l.plain_values import describe
from lit_d2l.recipe import OWN_PATIENCE, EarlyStopping, Recipe
from lit_d2l.runs.folders import BEST, TRIALS
from lit_d2l.runs.resuming import identity
from lit_d2l.runs.run import OnStart, Run, open_run, write_config
from lit_d2l.selection.search.records import Ledger, Record
from lit_d2l.selection.search.search_result import SearchResult, trials_table
from lit_d2l.selection.search.searching import Searcher
from lit_d2l.selection.search.space import Space, parse_space, written
from lit_d2l.selection.search_settings import Search, without_password
from lit_d2l.selection.settings import CrossValidation

_OPTIMISTIC = (
    "# These settings were chosen on this data, so any validation score of theirs on it is optimistic.\n"
)


def tune(
    model: Any,
    data: Any = None,
    space: Mapping[str, Any] | None = None,
    *,
    sampler: Literal["bayes", "random", "grid"] = "bayes",
    trials: int | None = None,
    minutes: float | None = None,
    prune: bool = True,
    storage: str | None = None,
    grace_seconds: int = Search.grace_seconds,
    groups: Any = None,
    batch_size: int | None = None,
    trainer: Mapping[str, Any] | None = None,
    early_stopping: EarlyStopping | int | None = OWN_PATIENCE,
    seed: int | None = None,
    out: str | Path | None = None,
    **cv: Any,
) -> SearchResult:
    """Search for the settings with the best K-fold score. The other arguments are `cross_validate`'s.

    Args:
        model: A LightningModule, its class, or a function that makes one from the searched arguments;
            or a scikit-learn estimator, whose nested settings are named as in `model.svc__C`.
        data: A LightningDataModule, its class, or a map-style Dataset.
        space: Dotted settings, each with a list or a range: `{"model.lr": {"low": 1e-4, "high": 0.1,
            "log": True}, "data.batch_size": [32, 64]}`. By default a built-in module's own, less the
            settings that `model` was given.
        sampler: How trials are chosen.
        trials: How many to run; by default the whole grid, or the module's own number.
        minutes: Start no more trials than fit in this time.
        prune: Stop hopeless trials early.
        storage: A database URL, through which several workers share the search.
        grace_seconds: A worker that is silent for this long counts as dead.
    """
    recipe = Recipe.of(model, data, trainer, early_stopping, seed, batch_size, groups)
    if space is None and (own := recipe.preferences.search_space()):
        given, usual = recipe.settings(), Recipe.of(type(recipe.prototype), recipe.data).settings()
        space = {k: v for k, v in own.items() if usual[k] == given[k]}
    search = Search(dict(space or {}), sampler, trials, minutes, prune, storage, grace_seconds)
    return run_tune(recipe, search, cv_settings(**cv), out)


def run_tune(
    recipe: Recipe, search: Search, cv: CrossValidation, out: str | Path | None, on_start: OnStart = None
) -> SearchResult:
    recipe = monitoring(recipe, cv)
    require(
        recipe.flags.get("devices", 1) == 1 and "num_nodes" not in recipe.flags,
        "tune uses one device; start a worker on each, and give them all the same --search.storage",
    )
    space = parse_space(search.space or {}, recipe)
    public = dataclasses.replace(
        search, space=written(space), storage=search.storage and without_password(search.storage)
    )
    with open_run(out, "tune", recipe, on_start, cv=cv, search=public) as run:

        def write_trials(records: list[Record]) -> None:
            if run.writes_to is not None:
                write_csv(run.writes_to / TRIALS, [trials_table(records)])

        searcher = Searcher(run.recipe, search, space, cv, run.journal)
        with contextlib.closing(_ledger(run, search, searcher.proposals.space)) as ledger:
            result = searcher.run(ledger, write_trials)
        write_trials(result.records)
        if run.writes_to is not None:
            write_config(
                run.writes_to / BEST,
                {**result.outcome.recipe.config(), "cv": describe(searcher.cv)},
                _OPTIMISTIC,
            )
        run.deliver(result)
        return result


def _ledger(run: Run, search: Search, space: Space) -> Ledger:
    if search.storage is None:
        return Ledger(run.journal)
    from lit_d2l.selection.search.shared import SharedLedger  # SQLAlchemy is slow to import

    # Only workers with the same settings and data meet, so that one database can hold many searches.
    same = sorted(item for item in identity(run.config).items() if item[0] != "search.storage")
    digest = hashlib.sha256(repr([same, run.recipe.data.fingerprint()]).encode()).hexdigest()
    return SharedLedger(
        search.storage, (f"lit-d2l-{digest[:12]}", run.recipe.details()), space, search.grace_seconds
    )
