"""The errors that a user is meant to read."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec

SEVERAL_TARGETS = (
    "a model predicts one target: train one for each, or in Python use scikit-learn's "
    "MultiOutputRegressor(TableRegressor()) or MultiOutputClassifier(TableClassifier())"
)


class UsageError(ValueError):
    """A mistake of the user's. The message is one line that names the cause and the fix."""


class DivergedError(RuntimeError):
    """Training gave a loss that is not a finite number."""


class RangeWarning(UserWarning):
    """Columns of the rows to predict have left the range that they had in training."""


class Unstackable(BaseException):
    """Why a module must train one member at a time. It is no `Exception`, which a step might swallow.

    Attributes:
        latest: By which a bare `except` is found out too.
    """

    latest: "Unstackable | None" = None

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        Unstackable.latest = self.__class__.__new__(self.__class__, cause)  # a copy, which holds no frames


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest choice, or the first few."""
    names = list(choices)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return "choose from " + ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def require_extra(module: str, extra: str, purpose: str) -> None:
    require(
        find_spec(module),
        f"{purpose} needs the {extra!r} extra: run pip install '.[{extra}]' in a clone of lit-d2l",
    )
