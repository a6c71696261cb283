"""What data hands to a stack: the batches of several folds, side by side."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from lit_d2l.errors import Unstackable


class Part(NamedTuple):
    """The batches of the folds from `first` up to `last`, which have one shape.

    Attributes:
        tensors: Each is `(folds, rows, ...)`.
        build: Makes one fold's batch of its slices of `tensors`.
    """

    first: int
    last: int
    tensors: Sequence[Tensor]
    build: Callable[[Sequence[Any]], Any]


class Feed(Protocol):
    def epoch(self, number: int) -> Iterator[list[Part]]:
        """Each step's batches: one part, or several where the folds' last batches differ in size."""


class Unknown:
    """A tripwire: it stands in a recorded step for a value that another step would not share."""

    def __init__(self, name: str, place: int | None = None) -> None:
        self._name, self.place = name, place

    def _refuse(self, *_: Any) -> Any:
        raise Unstackable(f"reads {self._name}")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # which `isinstance` asks for
        asker = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        is_library = asker in ("lit_d2l", "torch", "lightning") or asker in sys.stdlib_module_names
        return Unknown if is_library else self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or", "xor")
_OTHER_USES = "eq ne lt le gt ge bool int float index hash neg len iter getitem contains str repr format"
for _use in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_USES.split()):
    setattr(Unknown, f"__{_use}__", Unknown._refuse)
