"""How to make a fresh module, data module or Trainer, as many times as there are folds and trials."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.plain_values import class_path, describe

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_ATOMS = (bool, int, float, str, type(None))


def require_lightning(instance: Any) -> None:
    require(
        not any(cls.__module__.startswith("pytorch_lightning") for cls in type(instance).__mro__),
        f"{type(instance).__name__} comes from pytorch_lightning, whose classes do not mix with lightning's; "
        "write `import lightning.pytorch as pl` in place of `import pytorch_lightning as pl`",
    )


@dataclass(frozen=True)
class Blueprint:
    """A constructor and its arguments.

    Attributes:
        spelling: The arguments as a configuration file gave them, for those that are objects here.
        finish: Gives the object to use, from the one that was made.
    """

    factory: Callable[..., Any]
    settings: Mapping[str, Any] = field(default_factory=dict)
    spelling: Mapping[str, Any] = field(default_factory=dict)
    finish: Callable[[Any], Any] = lambda made: made

    @classmethod
    def of(cls, factory: Callable[..., Any]) -> "Blueprint":
        if isinstance(factory, partial) and not factory.args:
            return cls(factory.func, factory.keywords)
        return cls(factory)

    @classmethod
    def recorded_in(cls, instance: Any) -> "Blueprint | None":
        """The call that made `instance`, if its saved hyper-parameters hold all of it."""
        settings = {name: value for name, value in instance.hparams.items() if not name.startswith("_")}
        parameters = inspect.signature(type(instance)).parameters.values()
        named = {p.name for p in parameters if p.kind not in _VARIADIC}
        takes_more = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters)
        if named <= settings.keys() and (takes_more or settings.keys() <= named):
            return cls(type(instance), settings)
        return None

    def build(self) -> Any:
        # Copies, so that nothing learned by one fold, in a backbone or a callback, reaches the next.
        settings = {k: v if type(v) in _ATOMS else copy.deepcopy(v) for k, v in self.settings.items()}
        return self.finish(self.factory(**settings))

    def varied(self, section: str, /, **changes: Any) -> "Blueprint":
        parameters = inspect.signature(self.factory).parameters
        known = {name for name, p in parameters.items() if p.kind not in _VARIADIC} | self.settings.keys()
        is_open = not self.settings and len(known) < len(parameters)
        require(
            known or is_open or not changes,
            f"the {section}'s arguments are not known; pass its class, or call save_hyperparameters() in it",
        )
        for name in changes:
            if not (is_open or name in known):
                raise UsageError(f"there is no setting {section}.{name}; {suggest(name, sorted(known))}")
        spelling = {name: value for name, value in self.spelling.items() if name not in changes}
        return replace(self, settings={**self.settings, **changes}, spelling=spelling)

    def with_defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.factory).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty} | {**self.settings}

    def arguments(self) -> dict[str, Any]:
        return {**describe(self.settings), **self.spelling}

    def config(self) -> dict[str, Any]:
        named = self.factory if hasattr(self.factory, "__qualname__") else type(self.factory)
        return {"class_path": class_path(named), "init_args": self.arguments()}
