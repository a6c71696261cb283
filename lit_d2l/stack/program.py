"""A function of tensors, recorded once and then run as a flat list of calls, with no autograd and no vmap."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_d2l.stack.graph import Recorder, Value, is_random, mapped, values_in


class Program:
    """Runs `function(recorder, *inputs)`, which must do the same for all inputs of one shape and layout.

    Args:
        changing: The tensors besides the inputs whose values change from call to call.
    """

    def __init__(self, function: Callable[..., list[Any]], changing: Sequence[Tensor] = ()) -> None:
        self._function, self._changing = function, list(changing)
        self.run: Callable[..., list[Any]] = self._record

    def _record(self, *inputs: Tensor) -> list[Any]:
        recorder = Recorder([*inputs, *self._changing])
        with recorder:
            result = self._function(recorder, *inputs)
        self.run = _Writer(recorder, len(inputs), mapped(recorder.value, result, Tensor)).compiled()
        return result


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


class _Writer:
    """Writes a graph as Python. What depends only on constants is kept, and a chain of views becomes one.

    torch.fx would write the same, in ten times the time, which is longer than a small model trains.
    """

    def __init__(self, recorder: Recorder, arguments: int, outputs: list[Any]) -> None:
        self._graph, self._tensors, self._outputs = recorder.graph, recorder.tensors, outputs
        self._arguments = self._graph.inputs[:arguments]
        self._held = {*self._graph.inputs[arguments:], *self._graph.constants}
        self._fixed = {value.root for value in self._graph.constants} - self._graph.written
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

    def compiled(self) -> Callable[..., list[Any]]:
        self._graph.prune(self._outputs)
        returned = {value.root for value in values_in(self._outputs)}
        calls: list[list[str]] = []
        last_use: dict[Value, int] = {}
        known = set(self._arguments)
        for node in self._graph.nodes:
            made = [
                v for v in values_in(node.result) if v.base is None and v not in known and v not in self._held
            ]
            if not (made or node.writes):
                continue  # a view
            used = {value.root for value in values_in([node.args, node.kwargs])}
            is_pure = isinstance(node.op, torch._ops.OpOverload) and not (node.writes or is_random(node.op))
            if is_pure and used <= self._fixed and all(v not in self._graph.written | returned for v in made):
                self._fixed.update(made)
                self._held.update(made)
                continue
            known.update(made)
            last_use |= dict.fromkeys([*(used - self._held), *made], len(calls))
            arguments = [*map(repr, self._spelt(node.args))]
            arguments += [f"{name}={self._spelt(value)!r}" for name, value in node.kwargs.items()]
            results = node.result if isinstance(node.result, list | tuple) else None
            names = (
                "".join(f"{v if v in made else '_'}, " for v in results) if results else repr(*made or "_")
            )
            calls.append([f"{names} = " * bool(made) + f"{self._bound(node.op)}({', '.join(arguments)})"])
        for value, place in last_use.items():
            if value not in returned:
                calls[place].append(f"del {value}")  # so that its memory is used again while it is cached
        body = [*(line for lines in calls for line in lines), f"return {self._spelt(self._outputs)}"]
        exec(f"def run({', '.join(map(repr, self._arguments))}):\n    " + "\n    ".join(body), self._names)
        return self._names.pop("run")
