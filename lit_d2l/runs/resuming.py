"""Whether a command may go on in a run folder."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_d2l.data.scoring_rules import CHOOSING
from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables import Schema
from lit_d2l.errors import UsageError, require
from lit_d2l.models.log_rmse import RATE_FOR_DOLLARS
from lit_d2l.plain_values import flatten
from lit_d2l.recipe import Recipe
from lit_d2l.runs.folders import MODEL
from lit_d2l.storage.checkpoints import read_checkpoint

_MORE_EPOCHS = ("trainer.max_epochs", "trainer.max_steps")
_MORE_TRIALS = ("search.trials", "search.minutes")
# Where the data lies may change, since its content is checked.
_MAY_CHANGE = (
    "data.path",
    "data.root",
    "data.test_path",
    "trainer.enable_progress_bar",
    "search.grace_seconds",
    "cv.stack",
)
_AFTER_FORMAT_1 = (
    *(f"data.{name}" for name in ("header", "junk", "outliers", "texts", "weight", "costs")),
    "model.trees",
)


def _may_grow(config: Mapping[str, Any]) -> tuple[str, ...]:
    """A search gets no more epochs, since its finished trials could not be compared with the new ones."""
    return _MORE_TRIALS if "search" in config else _MORE_EPOCHS


def _settled(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted settings as format 1 spelt them, since a shared search is found by their checksum."""
    settings = {n: value for n, value in flatten(config) if value is not None or n not in _AFTER_FORMAT_1}
    is_plain = (
        not any(n.startswith("data.costs") for n in settings) and settings.get("data.metric") not in CHOOSING
    )
    if is_plain and settings.get("data.cutoff", 0.5) is None:
        settings["data.cutoff"] = 0.5
    if settings.get("model.class_path") == "lit_d2l.LogRMSERegressor" and not settings.get(
        "data.scale_target"
    ):
        settings["model.lr"] = settings.get("model.lr") or RATE_FOR_DOLLARS
    return settings


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted settings that stay the same for as long as a run lasts."""
    return {
        name: value for name, value in _settled(config).items() if name not in _MAY_CHANGE + _may_grow(config)
    }


def as_begun(recipe: Recipe, folder: Path | None, state: Mapping[str, Any]) -> Recipe:
    """The recipe for a run with this journal's `state`."""
    if folder is None or "format_1" not in state or not isinstance(recipe.data, TableDataModule):
        return recipe
    schema = state["format_1"]["schema"]
    if schema is None and (folder / MODEL).exists():  # a search keeps none between its rounds
        schema = read_checkpoint(folder / MODEL)[type(recipe.data).__qualname__]["schema"]
    return dataclasses.replace(recipe, data=recipe.data.as_in_format_1(schema and Schema.from_dict(schema)))


def check_resumable(folder: Path, saved: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """Refuse to go on with other settings or data. Return whether more epochs or trials are asked for."""
    advice = "repeat its settings, or choose another --out"
    require(saved["command"] == wanted["command"], f"{folder} holds a run of {saved['command']}; {advice}")
    before, now = _settled(saved["config"]), _settled(wanted["config"])
    if "details" not in saved:  # format 1 minimised a score of no known direction without being told
        before |= {
            n: "min"
            for n, value in before.items()
            if n.endswith(".mode") and (value, now.get(n)) == (None, "min")
        }
    changed = [
        n for n in dict.fromkeys([*now, *before]) if before.get(n) != now.get(n) and n not in _MAY_CHANGE
    ]
    for name in changed:
        old, new = before.get(name), now.get(name)
        if name not in _may_grow(wanted["config"]) or not _is_more(name, old, new):
            raise UsageError(f"{folder} was run with {name} {old!r}, not {new!r}; {advice}")
    require(
        saved["data"] == wanted["data"], f"the data has changed since {folder} was run; choose another --out"
    )
    require(
        saved.get("details", wanted["details"]) == wanted["details"],  # format 1 has none
        f"the module, the data, a callback or the splitter has changed since {folder} was run; "
        "choose another --out",
    )
    return bool(changed)


def _is_more(name: str, old: float | None, new: float | None) -> bool:
    if name in _MORE_TRIALS and None in (old, new):
        return True  # one kind of budget takes the place of another
    return _as_limit(new) > _as_limit(old)


def _as_limit(value: float | None) -> float:
    return math.inf if value is None or value == -1 else value
