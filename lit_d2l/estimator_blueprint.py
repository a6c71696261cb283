"""A scikit-learn estimator as a recipe's model: its settings, changed, written down and read back."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from sklearn.base import clone

from lit_d2l.blueprint import Blueprint
from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.models.estimator import EstimatorModule
from lit_d2l.plain_values import class_path, describe, to_plain


def is_estimator(model: Any) -> bool:
    """Of an instance, a class, or a class with some of its arguments."""
    model = model.func if isinstance(model, partial) else model
    return hasattr(model, "get_params") and hasattr(model, "fit")


def _defaults(cls: type) -> dict[str, Any]:
    return {p.name: p.default for p in inspect.signature(cls).parameters.values() if p.default is not p.empty}


def parameters_of(estimator: Any) -> dict[str, Any]:
    """Nested ones too. CatBoost's `get_params` has only those that were set."""
    return _defaults(type(estimator)) | estimator.get_params()


class EstimatorBlueprint(Blueprint):
    """Its settings are the estimator's parameters, with scikit-learn's `step__name` for nested ones."""

    @classmethod
    def around(cls, model: Any) -> "EstimatorBlueprint":
        """An instance may have been fitted to these very rows, so only its parameters carry over."""
        try:
            estimator = clone(model() if isinstance(model, type | partial) else model)
        except (TypeError, RuntimeError) as error:
            raise UsageError(f"cannot make a fresh copy of the estimator: {error}") from error
        return cls(EstimatorModule, {"estimator": estimator})

    @property
    def estimator(self) -> Any:
        return self.settings["estimator"]

    def varied(self, section: str, /, **changes: Any) -> "EstimatorBlueprint":
        return self.around(_changed(clone(self.estimator), changes))

    def with_defaults(self) -> dict[str, Any]:
        return parameters_of(self.estimator)

    def config(self) -> dict[str, Any]:
        return _spelt(self.estimator)


def _changed(estimator: Any, changes: Mapping[str, Any]) -> Any:
    for name in sorted(changes, key=lambda name: name.count("__")):  # a step before its own parameters
        known = parameters_of(estimator)
        owner = known.get(name.rpartition("__")[0], estimator)
        require(
            name in known or _takes_any_name(owner) or name.rpartition("__")[2] in _defaults(type(owner)),
            f"there is no setting model.{name}; {suggest(name, sorted(known))}",
        )
        estimator.set_params(**{name: _like(known.get(name), built(changes[name]))})
    return estimator


def _takes_any_name(estimator: Any) -> bool:
    return inspect.getfullargspec(type(estimator).__init__).varkw is not None


def _like(usual: Any, value: Any) -> Any:
    """A configuration has no tuples, and some parameters take no list."""
    return tuple(value) if isinstance(usual, tuple) and isinstance(value, list) else value


def public_name(named: Any) -> str:
    """Without the private modules, such as `_forest`, which move between releases."""
    public = class_path(named).partition("._")[0]
    is_there = getattr(sys.modules.get(public), named.__qualname__, None) is named
    return f"{public}.{named.__qualname__}" if is_there else class_path(named)


def _spelt(value: Any) -> Any:
    """In plain values, and without the parameters that are at their defaults."""
    if hasattr(value, "__qualname__"):
        return {"import": public_name(value)}
    if hasattr(value, "get_params"):
        usual, own = _defaults(type(value)), value.get_params(deep=False)
        given = {name: v for name, v in own.items() if name not in usual or repr(v) != repr(usual[name])}
        return {"class_path": public_name(type(value)), "init_args": _spelt(given)}
    value = to_plain(value)
    if isinstance(value, dict):
        return {str(key): _spelt(item) for key, item in value.items()}
    return [_spelt(item) for item in value] if isinstance(value, list) else describe(value)


def built(spelt: Any) -> Any:
    """The inverse of `_spelt`."""
    if isinstance(spelt, list):
        items = [built(item) for item in spelt]
        is_step = len(items) > 1 and isinstance(items[0], str) and hasattr(items[1], "get_params")
        return tuple(items) if is_step else items
    if not isinstance(spelt, dict):
        return spelt
    if spelt.keys() == {"import"}:
        return imported(spelt["import"])
    if "class_path" not in spelt:
        return {key: built(item) for key, item in spelt.items()}
    cls, given = imported(spelt["class_path"]), spelt.get("init_args") or {}
    require(
        hasattr(cls, "get_params") or "init_args" in spelt,
        f"the arguments of {spelt['class_path']} are not known; give them as its init_args",
    )
    usual, names = _defaults(cls), inspect.signature(cls).parameters
    own = {n: _like(usual.get(n), built(value)) for n, value in given.items() if n in names}
    return _changed(cls(**own), {name: value for name, value in given.items() if name not in own})


def imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot import {name}; make it importable, or pass the class itself") from error
