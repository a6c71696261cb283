"""Records the tensor operations that some code runs, below autograd, so a backward pass's too."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lit_d2l.errors import Unstackable


@dataclass(eq=False)
class Value:
    """A tensor in a graph. `base` is the first on its memory, if it is a view."""

    number: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    base: "Value | None"

    @property
    def root(self) -> "Value":
        return self.base or self

    def __repr__(self) -> str:
        return f"v{self.number}"


class Node(NamedTuple):
    """A call. Its result is a `Value`, or a list of them."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    writes: bool


@dataclass
class Graph:
    """What was run. A value that no node makes is an input, or one of the `constants`."""

    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    constants: dict[Value, Tensor] = field(default_factory=dict)
    written: set[Value] = field(default_factory=set)

    def prune(self, outputs: Any) -> None:
        """Drop the nodes that neither lead to `outputs`, nor write to an input, nor draw random numbers."""
        needed, kept = {*values_in(outputs)}, []
        roots = {value.root for value in needed} | {*self.inputs, *self.constants}
        for node in reversed(self.nodes):
            written = {value.root for value in values_in(written_by(node.op, node.args, node.kwargs))}
            if not needed.isdisjoint(values_in(node.result)) or written & roots or is_random(node.op):
                kept.append(node)
                needed.update(used := values_in([node.args, node.kwargs]))
                roots.update(value.root for value in used)
        self.nodes = kept[::-1]


def mapped(function: Callable[[Any], Any], tree: Any, kind: Any) -> Any:
    """`tree` with `function` applied to each leaf of a `kind`. torch's `tree_map` takes ten times as long."""
    if isinstance(tree, kind):
        return function(tree)
    if type(tree) is dict:
        return {key: mapped(function, item, kind) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [mapped(function, item, kind) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


def values_in(tree: Any, kind: Any = Value) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree, kind)
    return found


@cache
def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


@cache
def _written_arguments(op: Any, is_training: bool) -> list[tuple[int, str]]:
    arguments = op._schema.arguments if hasattr(op, "_schema") else ()
    # Batch norms write to their running statistics in training, though their schemas do not say so.
    is_norm = is_training and "batch_norm" in str(op) and "backward" not in str(op)
    return [
        (place, argument.name)
        for place, argument in enumerate(arguments)
        if (argument.alias_info and argument.alias_info.is_write) or (is_norm and "running" in argument.name)
    ]


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    written = _written_arguments(op, len(args) > 5 and args[5] is True)  # where a batch norm is told
    return [args[n] if n < len(args) else kwargs.get(name) for n, name in written]


class Recorder(TorchDispatchMode):
    """Tensors are told apart by the memory that they show, so that an alias is the same value.

    Attributes:
        tensors: Each value's tensor, kept so that no other takes its memory.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph, self.is_paused = Graph(), False
        self.tensors: dict[Value, Tensor] = {}
        self._values: dict[Any, Value] = {}
        self._roots: dict[Any, Value] = {}
        self.graph.inputs = [self._add(tensor) for tensor in inputs]
        if len({value.root for value in self.graph.inputs}) < len(inputs):
            raise Unstackable("holds several tensors in one piece of memory")

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # its wrapper would double the cost of each call

    def _add(self, tensor: Tensor, is_result: bool = True) -> Value:
        with torch._C.DisableTorchFunction():
            memory = tensor.untyped_storage()._cdata, tensor.dtype
            place = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        value = self._values.get((memory, place))
        if value is None:
            base = self._roots.get(memory)
            value = self._values[memory, place] = Value(len(self.tensors), *place, memory[1], base)
            self.tensors[value] = tensor
            self._roots.setdefault(memory, value)
            if not is_result:
                self.met(value, tensor)
        return value

    def value(self, tensor: Tensor) -> Value:
        return self._add(tensor, is_result=False)

    def met(self, value: Value, tensor: Tensor) -> None:
        """Called for a tensor that is no input, and that no recorded call has made."""
        if value.base is None or value.base in self.graph.constants:
            self.graph.constants[value] = tensor

    def before_writing(self, value: Value) -> None:
        self.graph.written.add(value.root)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return op(*args, **kwargs or {}) if self.is_paused else self.record(op, args, kwargs or {})

    def record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = mapped(self.value, (args, kwargs), Tensor)
        written = values_in(written_by(op, *given))
        for value in written:
            self.before_writing(value)
        result, known = op(*args, **kwargs), len(self.tensors)
        made = mapped(self._add, result, Tensor)
        if written or len(self.tensors) > known or isinstance(made, list | tuple):
            self.graph.nodes.append(Node(op, given[0], given[1], made, bool(written)))
        return result

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Record a Python function as one node, which is called again at each step."""
        with self.paused():
            return self.record(function, args, {})

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before
