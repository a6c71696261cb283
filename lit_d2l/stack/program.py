"""A function of tensors, recorded once and then run as a flat list of calls, with no autograd and no vmap."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from lit_d2l.stack.graph import Node, Recorder, Value, is_random, mapped, values_in
from lit_d2l.stack.matmul import fastest


class Program:
    """Runs `function(recorder, *inputs)`, which must do the same for all inputs of one shape and layout.

    Args:
        changing: The tensors besides the inputs whose values change from call to call.
    """

    def __init__(self, function: Callable[..., list[Any]], changing: Sequence[Tensor] = ()) -> None:
        self._function, self._changing = function, list(changing)
        self.run: Callable[..., list[Any]] = self._record

    def _record(self, *inputs: Tensor) -> list[Any]:
        recorder = _Choosing([*inputs, *self._changing])
        with recorder:
            result = self._function(recorder, *inputs)
        self.run = _Writer(recorder, len(inputs), mapped(recorder.value, result, Tensor)).compiled()
        return result


class _Choosing(Recorder):
    """Even the first run takes the fastest kernels, so that a resumed run rounds as an unbroken one does."""

    def record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return super().record(fastest(op, args), args, kwargs)


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def _targets(result: Any, made: list[Value]) -> str:
    if isinstance(result, list | tuple):
        return f"[{', '.join(_targets(item, made) for item in result)}]"
    return repr(result) if result in made else "_"


class _Writer:
    """Writes a graph as Python. What depends only on constants is kept, a chain of views becomes one, and
    a tensor that is not used again stands in for its copy.

    torch.fx would write the same, in ten times the time, which is longer than a small model trains.
    """

    def __init__(self, recorder: Recorder, arguments: int, outputs: list[Any]) -> None:
        self._graph, self._tensors, self._outputs = recorder.graph, recorder.tensors, outputs
        self._arguments = self._graph.inputs[:arguments]
        self._held = {*self._graph.inputs[arguments:], *self._graph.constants}
        self._returned = {value.root for value in values_in(outputs)}
        self._names: dict[str, Any] = {}

    def _bound(self, thing: Any) -> _Source:
        name = f"k{len(self._names)}"
        self._names[name] = thing
        return _Source(name)

    def _spelt(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._spelt(item) for item in value]
        if not isinstance(value, Value):
            return value if value is None or type(value) in (int, bool) else self._bound(value)
        if value.root in self._held:
            return self._bound(self._tensors[value])
        if value.base is None:
            return value
        shift = value.offset - value.base.offset
        offset = f", {value.base}.storage_offset() + {shift}" if shift else ""
        return _Source(f"{value.base}.as_strided({value.shape}, {value.stride}{offset})")

    def _calls(self) -> list[tuple[Node, list[Value], set[Value]]]:
        """The nodes that each run needs, with the tensors that they make and those that they use."""
        self._graph.prune(self._outputs)
        fixed = {value.root for value in self._graph.constants} - self._graph.written
        changed, known, calls = self._graph.written | self._returned, {*self._arguments, *self._held}, []
        for node in self._graph.nodes:
            made = [value for value in values_in(node.result) if value.base is None and value not in known]
            known.update(made)
            used = {value.root for value in values_in([node.args, node.kwargs])}
            is_pure = isinstance(node.op, OpOverload) and not (node.writes or is_random(node.op))
            if is_pure and used <= fixed and changed.isdisjoint(made):
                fixed.update(made)
                self._held.update(made)
            elif made or node.writes:  # any other is a view
                calls.append((node, made, used))
        return calls

    def _line(self, node: Node, made: list[Value], spare: set[Value]) -> str:
        source = node.args[0] if node.op is torch.ops.aten.clone.default else None
        if source and source.root in spare and source.stride == node.result.stride:
            return f"{node.result} = {self._spelt(source)}"
        arguments = [*map(repr, self._spelt(node.args))]
        arguments += [f"{name}={self._spelt(value)!r}" for name, value in node.kwargs.items()]
        function = getattr(node.op, "_op", node.op)  # without its wrapper in Python
        call = f"{self._bound(function)}({', '.join(arguments)})"
        return f"{_targets(node.result, made)} = {call}" if made else call

    def compiled(self) -> Callable[..., list[Any]]:
        calls = self._calls()
        last_use = {value: node for node, made, used in calls for value in (*made, *used)}
        lines: list[str] = []
        own: set[Value] = set()
        for node, made, used in calls:
            # A view as another dtype counts as a new tensor, but shares its memory.
            own = own - used if getattr(node.op, "is_view", False) else own.union(made)
            ended = [v for v in (*made, *used) if last_use[v] is node and v not in self._returned]
            lines.append(self._line(node, made, own.intersection(ended)))
            lines += [f"del {v}" for v in ended if v in own]  # so that its memory is used again while cached
            own.difference_update(ended)
        lines.append(f"return {self._spelt(self._outputs)}")
        exec(f"def run({', '.join(map(repr, self._arguments))}):\n    " + "\n    ".join(lines), self._names)
        return self._names.pop("run")
