"""Settings as plain values, which YAML holds and `weights_only=True` loads."""

import dataclasses
import enum
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def class_path(cls: Any) -> str:
    """The name to import a class or function by. Ours go by their public name, which stays put."""
    module = "lit_d2l" if cls.__module__.startswith(("lit_d2l.models", "lit_d2l.data")) else cls.__module__
    return f"{module}.{cls.__qualname__}"


def to_plain(value: Any) -> Any:
    """Convert what has a plain form, and leave other objects as they are."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_plain(item) for item in value]
    return value


def describe(value: Any) -> Any:
    """Like `to_plain`, but any other object stands as the name of its class."""
    value = to_plain(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [describe(item) for item in value]
    if hasattr(value, "__qualname__"):
        return class_path(value)
    if dataclasses.is_dataclass(value):
        return describe(vars(value))
    return {"class_path": class_path(type(value))}


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted name, as it is typed on the command line."""
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            yield prefix + key, value
