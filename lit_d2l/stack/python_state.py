"""Checks that a step does nothing in Python that a record of its tensor operations would leave out."""

import contextlib
import dis
import enum
import gc
import itertools
import re
import sys
import types
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from lit_d2l.errors import Unstackable
from lit_d2l.seeding import host_state

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, range})
_UNCHANGING = (
    *(int, float, str, enum.Enum, PurePath, re.Pattern, np.generic, np.dtype, np.ufunc, slice),
    *(types.ModuleType, types.EllipsisType, torch.memory_format, torch.layout, torch._ops.OperatorBase),
)
_WRAPPED = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinFunctionType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_TORCH = frozenset(
    {"torch", "lightning", "lightning_utilities", "torchmetrics", "packaging", "typing_extensions"}
)
_LIBRARIES = _TORCH | sys.stdlib_module_names | {"numpy", "pandas"}
#: Whose compiled functions give the same for the same arguments, and touch nothing else.
_PURE = _TORCH | {"builtins", "math", "numpy", "itertools", "collections"}
_PURE |= {"_operator", "_functools", "_abc", "_thread", "re", "_sre"}
_IMPURE = frozenset({"print", "open", "input", "id", "exec", "eval", "globals", "breakpoint"})
_LONGEST = 10_000
#: Each layer has a dozen of these, which are nearly always empty.
_HOOKS = frozenset(name for name in vars(nn.Module()) if "hook" in name or "persistent" in name)
#: The code that does the watching, and its objects.
_OURS = ("lit_d2l.stack", "lit_d2l.errors", "lit_d2l.batches", "lit_d2l.stand_in", "lit_d2l.predictors")


def _package(name: str | None) -> str:
    return str(name or "builtins").partition(".")[0]


class State:
    """All that can be reached from some objects, as it is now.

    Args:
        may_put_back: Whether to keep copies for `put_back`, and to look into classes too.

    Attributes:
        key: Equal for two modules that differ only in the values of their tensors and `numbers`.
        numbers: Each number in a dict, as attributes and hyper-parameters are, with that dict and its key.
        hidden: What cannot be looked into, such as a generator, by the name that it goes by.
    """

    def __init__(self, root: Any, may_put_back: bool = False) -> None:
        self.key: list[Any] = []
        self.tensors: list[Tensor] = []
        self.metrics: list[Any] = []
        self.numbers: list[tuple[float, dict[Any, Any], Any]] = []
        self.hidden: dict[str, str] = {}
        self._may_put_back = may_put_back
        self._seen: dict[int, tuple[int, Any]] = {}
        self._copies: list[tuple[str, Any, Any]] = []
        self.add(root, "self")

    def add(self, root: Any, root_name: str) -> None:
        waiting, key, seen = [(root_name, root)], self.key, self._seen
        while waiting:
            name, value = waiting.pop()
            if type(value) in _PLAIN:
                key.append(value)
            elif id(value) in seen:
                key.append((Ellipsis, seen[id(value)][0]))
            else:
                seen[id(value)] = len(seen), value
                waiting += self._inside(name, value)

    def _entries(self, name: str, entries: dict[Any, Any]) -> list[tuple[str, Any]]:
        inner, key = [], self.key
        for label, value in entries.items():
            kind = type(value)
            if kind is float or kind is int:
                self.numbers.append((value, entries, label))
                key.append((label, float))
            elif kind in _PLAIN:
                key.append((label, value))
            elif label in _HOOKS:  # by a number that counts all hooks ever made
                inner += [(label, hook) for hook in (value.values() if isinstance(value, dict) else ())]
            else:
                key.append(label)
                inner.append((label if type(label) is str else name, value))
        return inner

    def add_attributes(self, module: types.ModuleType, names: tuple[str, ...]) -> None:
        self._copies.append((module.__name__, vars(module), _contents(vars(module))))
        for name in filter(vars(module).__contains__, names):
            self.add(getattr(module, name), name)

    def _inside(self, name: str, value: Any) -> Any:
        kind = type(value)
        self.key.append(kind)
        if str(kind.__module__).startswith(_OURS):
            return ()
        if type(value) is dict and "params" in value and "lr" in value:  # a scheduler changes it
            self.hidden[name] = "parameter group"
            return ()
        if isinstance(value, dict | list | set | deque | tuple | frozenset) and len(value) <= _LONGEST:
            if self._may_put_back and not isinstance(value, tuple | frozenset):
                self._copies.append((name, value, _contents(value)))
            if isinstance(value, dict):
                return self._entries(name, value)
            is_plain = _PLAIN.issuperset(map(type, value))
            self.key.append(tuple(value) if is_plain else len(value))
            return () if is_plain else [(name, item) for item in value]
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self.key.append(
                None if nn.parameter.is_lazy(value) else (value.shape, value.dtype, value.requires_grad)
            )
            hooks = value._backward_hooks or {}, value._post_accumulate_grad_hooks or {}
            return [(name, vars(value)), *((name, hook) for some in hooks for hook in some.values())]
        if isinstance(value, Metric):  # its state is replayed for each member, and not recorded
            self.metrics.append(value)
            self.key.append(metric_key(value))
        elif isinstance(value, MetricCollection):
            self.metrics.append(value)
            return list(value.named_children())
        elif isinstance(value, np.ndarray) and value.size <= _LONGEST and value.dtype != object:
            self._copies.append((name, value, value.copy()))
            self.key.append(value.tobytes())
        elif kind in _WRAPPED:
            self.key.append(getattr(value, "__name__", None))
            return [(name, getattr(value, part)) for part in _WRAPPED[kind]]
        elif isinstance(value, types.FunctionType):
            self.key.append(value.__code__)
            return () if _package(value.__module__) in _LIBRARIES else _closure(value)
        elif isinstance(value, type):
            self.key.append(value)
            if self._may_put_back and _package(value.__module__) not in _LIBRARIES:
                self._copies.append((name, value, _contents(value)))
                own = [item for item in vars(value).items() if _is_own(*item)]
                return [*own, *((name, base) for base in value.__bases__)]
        elif isinstance(value, _UNCHANGING):
            self.key.append(repr(value))
        elif hasattr(value, "__dict__") and _is_transparent(value):
            return [(name, kind), (".", vars(value))]
        else:
            self.hidden[name] = kind.__name__
            self.key.append(id(value) if _package(kind.__module__) != "torch" else None)
        return ()

    def put_back(self) -> str | None:
        """Undo any change since it was looked at, and give the name of the first."""
        names = []
        for name, value, before in self._copies:
            if isinstance(value, np.ndarray):
                if value.tobytes() != before.tobytes():
                    names.append(name)
                    value[...] = before
            elif len(now := _contents(value)) != len(before) or any(map(_differ, now, before)):
                names.append(_restore(value, before, now) or name)
        return names[0] if names else None


def outer_key(module: nn.Module, names: list[tuple[dict[str, Any], str]]) -> Any:
    """What these globals and the module's class hold now."""
    attributes = [value for value in vars(type(module)).values() if type(value) in _PLAIN]
    state = State([attributes, *(scope.get(name) for scope, name in names)])
    return state.key, [number for number, *_ in state.numbers], [(id(t), t._version) for t in state.tensors]


def metric_key(metric: nn.Module) -> list[Any]:
    """A metric's kind and settings."""
    settings = [
        [(k, v) for k, v in vars(m).items() if type(v) in _PLAIN and k[0] != "_"] for m in metric.modules()
    ]
    return [type(metric), settings]


def _is_own(name: str, value: Any) -> bool:
    """Whether a class got this attribute from its author, and not from Python."""
    if name.startswith("__annotate"):  # since Python 3.14, a function that closes over the whole class
        return False
    return isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc"))


def _is_transparent(value: Any) -> bool:
    home = str(type(value).__module__)
    is_record = isinstance(value, nn.Module | types.SimpleNamespace | Namespace)
    return is_record or _package(home) not in _LIBRARIES or home.startswith("torch.distributions")


def _closure(function: types.FunctionType) -> list[tuple[str, Any]]:
    parts = [(".", vars(function)), (function.__name__, (function.__defaults__, function.__kwdefaults__))]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is still empty
            parts.append((name, cell.cell_contents))
    return parts


def _contents(container: Any) -> list[Any]:
    if isinstance(container, type):
        container = dict(vars(container))
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _differ(one: Any, other: Any) -> bool:
    return one is not other and not (type(one) is type(other) in _PLAIN and one == other)


def _restore(container: Any, before: list[Any], now: list[Any]) -> Any:
    """Gives the first key that had changed, if there are keys."""
    if not isinstance(container, dict | type):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(before)
        return None
    old, new = (dict(zip(c[: len(c) // 2], c[len(c) // 2 :], strict=True)) for c in (before, now))
    changed = [
        key for key in {**new, **old} if key not in old or key not in new or _differ(old[key], new[key])
    ]
    for key in changed:
        if isinstance(container, type):
            setattr(container, key, old[key]) if key in old else delattr(container, key)
        else:
            container.__setitem__(key, old[key]) if key in old else container.pop(key)
    return changed[0] if changed else None


@cache
def _names_in(code: types.CodeType) -> tuple[list[str], set[str], list[str]]:
    """The global names that the code reads, all by which it may reach objects, and outer ones it sets."""
    steps = list(dis.get_instructions(code))
    read = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    # `x.data` is a tensor's own, and no sign that the module's `self.data` is used.
    own = [step.argval for before, step in itertools.pairwise(steps) if "self" in str(before.argval)]
    texts = [constant for constant in code.co_consts if type(constant) is str]
    attributes = [name for name in code.co_names if name in own or not hasattr(Tensor, name)]
    outer = {"STORE_GLOBAL": code.co_names, "STORE_DEREF": code.co_freevars}
    assigned = [step.argval for step in steps if step.argval in outer.get(step.opname, ())]
    return read, {*read, *code.co_freevars, *texts, *attributes}, assigned


class Watch:
    """Follows each Python call of a step, and stops at the first that would not be repeated truly.

    Args:
        on_metric: Gets the frame of each outermost call into torchmetrics, and says whether it takes it on.
            If so it gets the result later, and nothing in between is watched.
        is_strict: If not, it stops only what it could not undo.
    """

    def __init__(
        self,
        module: nn.Module,
        on_metric: Callable[[Any], Callable[[Any], None] | None],
        is_strict: bool = True,
    ) -> None:
        self.state, self._on_metric = State(module, may_put_back=True), on_metric
        self.globals: list[tuple[dict[str, Any], str]] = []
        self._codes: set[types.CodeType] = set()
        self._unwatched: tuple[Any, Callable[[Any], Any]] | None = None
        self.is_strict = is_strict

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Whatever the step changed in Python is undone, so that looking at it leaves no trace."""
        profiler: Any = sys.getprofile()
        drawn, refusal = host_state(), Unstackable.latest
        settings = [*map(metric_key, self.state.metrics)]
        was_collecting = gc.isenabled()
        gc.disable()  # a collection runs finalisers, which would be taken for the step's own code
        sys.setprofile(self._see)
        try:
            yield
        finally:
            sys.setprofile(None)
            gc.enable() if was_collecting else None
            profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)
            changed = self.state.put_back()
        if Unstackable.latest is not refusal:
            self._refuse(str(Unstackable.latest))
        if settings != [*map(metric_key, self.state.metrics)]:
            self._refuse("changes a metric's settings")
        if changed is not None:
            self._refuse(f"changes {changed!r}, which is Python state")
        if host_state() != drawn:
            self._refuse("draws random numbers outside torch")

    def _refuse(self, cause: str) -> None:
        if self.is_strict:
            raise Unstackable(cause)

    def _see(self, frame: Any, event: str, argument: Any) -> None:
        if self._unwatched is not None:
            if event == "return" and frame is self._unwatched[0]:
                finish, self._unwatched = self._unwatched[1], None
                finish(argument)
        elif event == "call":
            home = frame.f_globals.get("__name__", "")
            if home.startswith(("importlib", "warnings")):
                self._unwatched = frame, id
            elif home.startswith("torchmetrics") and (taker := self._on_metric(frame)):
                self._unwatched = frame, taker
            elif frame.f_code not in self._codes:
                self._codes.add(frame.f_code)
                if _package(home) not in _LIBRARIES and not home.startswith(_OURS):
                    self._enter(frame.f_code, frame.f_globals)
        elif event == "c_call":
            home = frame.f_globals.get("__name__", "")
            if not home.startswith(_OURS):
                self._check_compiled(argument, _package(home))

    def _enter(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        read, used, assigned = _names_in(code)
        if assigned:
            raise Unstackable(f"changes {assigned[0]!r}, which is Python state")
        for name in filter(scope.__contains__, read):
            self.state.add(value := scope[name], name)
            self.globals.append((scope, name))
            if isinstance(value, types.ModuleType) and _package(value.__name__) not in _LIBRARIES:
                self.state.add_attributes(value, code.co_names)
                self.globals += [(vars(value), each) for each in code.co_names if each in vars(value)]
        for name in sorted(used & self.state.hidden.keys()):
            self._refuse(f"reads {name!r}, a {self.state.hidden[name]} whose state cannot be followed")

    def _check_compiled(self, function: Any, caller: str) -> None:
        owner, name = getattr(function, "__self__", None), function.__name__
        if isinstance(owner, torch.Generator) and name != "initial_seed":
            self._refuse("sets or reads the state of a random generator")
        if caller in _TORCH or isinstance(owner, Tensor | nn.Module | torch.autograd.function.FunctionMeta):
            return
        is_free = owner is None or isinstance(owner, types.ModuleType)
        kind = owner if isinstance(owner, type) else type(owner)
        home = _package(function.__module__ if is_free else kind.__module__)
        is_container = isinstance(owner, dict | list | tuple) or name in ("_getframe", "exc_info", "__new__")
        if not is_container and (home not in _PURE or (home == "builtins" and name in _IMPURE)):
            self._refuse(f"calls {name}(), which is no tensor operation")
