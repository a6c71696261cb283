"""Makes `help` and a notebook show the settings that a class hands on to its base as `**settings`.

Editors and mypy read them from the `Unpack[...]` annotation. Their defaults and descriptions are written
once, in the constructor that names them.
"""

import inspect
import textwrap
from inspect import Parameter, Signature
from typing import Any, ClassVar, get_args

from lit_d2l.docstrings import arguments_in


class _OfClassOnly:
    """An instance of a module is called with a batch, and not with settings."""

    def __init__(self, signature: Signature | None) -> None:
        self._signature = signature

    def __get__(self, instance: object, owner: type) -> Signature | None:
        return self._signature if instance is None else None


class ListsSettings:
    """Completes the signature and the docstring of a subclass whose `**settings` has one of our types."""

    #: The TypedDict of that annotation.
    _handed_on: ClassVar[Any] = None
    __signature__: ClassVar[Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" not in vars(cls):
            return
        annotations = getattr(cls.__init__, "__annotations__", {})
        hints = get_args(annotations.get("settings"))
        cls._handed_on = next((h for h in hints if getattr(h, "__module__", "").startswith("lit_d2l.")), None)
        if cls._handed_on is None:
            cls.__signature__ = _OfClassOnly(None)
            return
        # A TypedDict has no defaults. Without it, jsonargparse follows the call to the base, which has them.
        annotations["settings"] = Any
        parameters, descriptions = _settings_of(cls)
        cls.__signature__ = _OfClassOnly(Signature(parameters))
        entries = (_entry(each, descriptions.get(each.name, "")) for each in parameters)
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Its settings are:", *entries])


def _settings_of(cls: type) -> tuple[list[Parameter], dict[str, str]]:
    """The class's own first. The nearest constructor gives the default, and the description if it has one."""
    parameters: dict[str, Parameter] = {}
    descriptions: dict[str, str] = {}
    for base in cls.__mro__:
        if issubclass(base, ListsSettings) and (constructor := vars(base).get("__init__")):
            descriptions = arguments_in(constructor.__doc__) | descriptions
            for name, each in list(inspect.signature(constructor).parameters.items())[1:]:
                if each.kind is not Parameter.VAR_KEYWORD:
                    parameters.setdefault(name, each if base is cls else each.replace(kind=each.KEYWORD_ONLY))
    return list(parameters.values()), descriptions


def _entry(parameter: Parameter, description: str) -> str:
    default = "" if parameter.default is Parameter.empty else f" = {parameter.default!r}"
    text = f"{parameter.name}{default}: {description}"
    return textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
