"""What a checkpoint may name without being trusted."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import lit_d2l
from lit_d2l.errors import require
from lit_d2l.estimator_blueprint import EstimatorBlueprint, public_name
from lit_d2l.metrics import BUILT_IN_METRICS
from lit_d2l.models.estimator import PICKLED, EstimatorModule
from lit_d2l.plain_values import flatten
from lit_d2l.storage.checkpoints import HEADER

BUILT_IN = frozenset(f"lit_d2l.{name}" for name in lit_d2l.BUILT_IN_CLASSES)
_HARMLESS_CALLBACKS = frozenset(
    f"lightning.pytorch.callbacks.{name}"
    for name in ("EarlyStopping", "LearningRateMonitor", "GradientAccumulationScheduler", "Timer")
)
_SECTIONS = {"seed_everything", "model", "data", "trainer", "early_stopping", "cv", "search", "study"}
_TAKE_CLASSES = ("trainer.callbacks", "trainer.logger", "trainer.plugins")
_ADVICE = "if you trust the file, add --trust (in Python, trust=True)"
#: The one model that unpickles.
_TRUSTING = EstimatorBlueprint(EstimatorModule, {"is_trusted": True})


def stored_estimator(checkpoint: Mapping[str, Any], path: str | Path, trust: bool, given: Any = None) -> Any:
    """The model that opens the checkpoint's estimator, or else `given`, the user's own."""
    if PICKLED not in checkpoint:
        return given
    require(trust, f"{path} holds a pickled estimator, which can run any code when opened; {_ADVICE}")
    stored = checkpoint[HEADER]["config"]["model"]["class_path"]
    require(
        given is None
        or given is _TRUSTING
        or (public_name(given) if isinstance(given, type) else given) == stored,
        f"{path} holds a fitted {stored}, which cannot be changed; leave out the model and its settings",
    )
    return _TRUSTING


def require_harmless(config: Mapping[str, Any], path: str | Path, named: Collection[Any] = ()) -> None:
    """Refuse a stored configuration that would import any class but ours and those that the user `named`."""
    require(config.keys() <= _SECTIONS, f"{path} holds settings that lit-d2l does not write")
    for name, value in flatten(config):
        section = name.partition(".")[0]
        require(name != "search.storage" or not value, f"{path} names the database {value!r}; {_ADVICE}")
        # Only a run that goes on has a trainer here. An opened model does without such a metric.
        is_own_metric = name == "data.metric" and value not in (None, *BUILT_IN_METRICS)
        require(not (is_own_metric and "trainer" in config), f"{path} names the metric {value!r}; {_ADVICE}")
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Mapping):
                if item:
                    require_harmless({section: item}, path)
                continue
            # The parser takes a bare string for a class or a file wherever an object is expected.
            is_class = name.endswith("class_path") or name in _SECTIONS - {"seed_everything"}
            is_class |= name in _TAKE_CLASSES and isinstance(item, str)
            may_be_class = section == "trainer" and isinstance(item, str) and bool({".", "/"} & set(item))
            require(
                item is None
                or not (is_class or may_be_class)
                or item in (*BUILT_IN, *_HARMLESS_CALLBACKS, *named),
                f"{path} names {item!r}, which would have to be imported and run; {_ADVICE}",
            )
