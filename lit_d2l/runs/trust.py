"""What a checkpoint may name without being trusted."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import lit_d2l
from lit_d2l.errors import require
from lit_d2l.plain_values import flatten

BUILT_IN = frozenset(f"lit_d2l.{name}" for name in lit_d2l.BUILT_IN_CLASSES)
_HARMLESS_CALLBACKS = frozenset(
    f"lightning.pytorch.callbacks.{name}"
    for name in ("EarlyStopping", "LearningRateMonitor", "GradientAccumulationScheduler", "Timer")
)
_SECTIONS = {"seed_everything", "model", "data", "trainer", "early_stopping", "cv", "search", "study"}
_TAKE_CLASSES = ("trainer.callbacks", "trainer.logger", "trainer.plugins")
_ADVICE = "if you trust the file, add --trust (in Python, trust=True)"


def require_harmless(config: Mapping[str, Any], path: str | Path, named: Collection[Any] = ()) -> None:
    """Refuse a stored configuration that would import any class but ours and those that the user `named`."""
    require(config.keys() <= _SECTIONS, f"{path} holds settings that lit-d2l does not write")
    for name, value in flatten(config):
        section = name.partition(".")[0]
        require(name != "search.storage" or not value, f"{path} names the database {value!r}; {_ADVICE}")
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
