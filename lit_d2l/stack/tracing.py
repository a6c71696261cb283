"""Records one member's step, and refuses whatever would make another step differ from the record."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_d2l.batches import Unknown
from lit_d2l.errors import Unstackable
from lit_d2l.stack.graph import Node, Recorder, Value, mapped, values_in
from lit_d2l.stack.noise import OwnDropout

aten = torch.ops.aten
_READS = "reads a tensor's value, as an `if` or `.item()` does"
#: Functions that read values without an operation that would show it.
_READERS = {"tolist", "numpy", "data_ptr", "apply_", "map_", "ctc_loss", "tensor_split"}
_READERS |= {"__array__", "__dlpack__", "__bool__", "__int__", "__float__", "__index__", "__contains__"}
_READERS |= {"__repr__", "__format__", "__reduce_ex__", "_pack_padded_sequence"}
_BUILDERS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "full", "new_full"})
#: The operations in whose second argument, a Python number, members may differ.
_LIFTED = {
    getattr(aten, name + suffix)
    for name in ("mul", "div", "add", "sub", "lt", "le", "gt", "ge", "clamp_min", "clamp_max")
    for suffix in ("", "_")
} | {aten.rsub, aten.bernoulli_}


@dataclass(frozen=True)
class Number:
    """Stands in a graph for the scalar at this place in each member's list."""

    place: int


class _Rate(float):
    """A rate of dropout that is the number at some `place` in the module's state."""

    def __new__(cls, place: int) -> "_Rate":
        rate = super().__new__(cls, 0.5)
        rate.place = place
        return rate

    place: int


class Item(Unknown):
    """What `.item()` gives. It may be logged, and nothing else."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(_READS.removeprefix("reads "))
        self.tensor = tensor


def dropout_mask(like: Tensor, rate: float, site: int) -> Tensor:
    """Stands in a graph for the fold's own mask."""
    return torch.ones(like.shape, dtype=like.dtype, device=like.device)


class Tracer(Recorder):
    """Its first inputs are the module's own tensors, which are left as they were.

    Attributes:
        known: The tensors that existed before the step, which it may use as constants.
        has_gradient: The parameters whose gradient is now that of this step alone.
        deferred: The values that calls into torchmetrics gave.
    """

    def __init__(self, inputs: Sequence[Tensor], own: int = 0) -> None:
        super().__init__(inputs)
        self.known: Sequence[Tensor] = ()
        self.has_gradient: set[Tensor] = set()
        self.deferred: set[Value] = set()
        self._own = set(self.graph.inputs[:own])
        self._originals: dict[Value, Tensor] = {}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        try:
            # On a GPU the backward pass would otherwise have a thread of its own, which nobody watches.
            with torch.autograd.set_multithreading_enabled(False), _Functions(self), self:
                yield
        finally:
            for value, original in self._originals.items():
                self.tensors[value].detach().copy_(original)

    def met(self, value: Value, tensor: Tensor) -> None:
        memory = tensor.untyped_storage()._cdata
        if not any(memory == other.untyped_storage()._cdata for other in self.known if not other.is_sparse):
            raise Unstackable("uses a tensor that was made outside torch's operations")
        if value.base is not None and value.base not in self.graph.constants:
            raise Unstackable("uses a tensor that shares its memory with another")
        if tensor.requires_grad:
            raise Unstackable("uses a weight that the stack does not hold")
        super().met(value, tensor)

    def before_writing(self, value: Value) -> None:
        if value.root in self.graph.constants:
            raise Unstackable("writes to a tensor that the module does not hold")
        if value.root in self._own and value.root not in self._originals:
            self._originals[value.root] = self.tensors[value.root].detach().clone()
        super().before_writing(value)

    def record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tags, name = getattr(op, "tags", ()), op.__name__.partition(".")[0]
        if name.startswith("_foreach_"):  # vmap knows only the operations on one tensor
            one = aten.linalg_vector_norm if name == "_foreach_norm" else getattr(aten, name[9:])
            with self:
                each = [[a[n] if isinstance(a, list) else a for a in args] for n in range(len(args[0]))]
                results = [one(*own, **kwargs) for own in each]
            return None if name.endswith("_") else results
        if isinstance(target := kwargs.get("out"), Tensor) and torch.Tag.pointwise in tags:  # nor `out=`
            with self:
                result = op.overloadpacket(*args, **{key: kwargs[key] for key in kwargs.keys() - {"out"}})
                if result.shape != target.shape:
                    raise Unstackable(f"changes a tensor's shape in place ({name})")
                return target.copy_(result)
        if name == "_nested_tensor_from_mask_left_aligned":
            raise Unstackable("pads with nested tensors; give TransformerEncoder enable_nested_tensor=False")
        if op is aten.lift_fresh.default:  # `torch.tensor` has just made it
            constant = args[0].clone()
            self.graph.constants[self._add(constant)] = constant
            op, args = aten.clone.default, (constant,)
        elif torch.Tag.data_dependent_output in tags:
            raise Unstackable(_READS)
        elif torch.Tag.dynamic_output_shape in tags and not _is_plain_index(op, args):
            raise Unstackable(f"makes a tensor whose shape depends on values ({op.overloadpacket.__name__})")
        elif kwargs.get("generator") is not None:
            raise Unstackable("draws from a generator of its own")
        if self.deferred and not self.deferred.isdisjoint(map(self.value, values_in(args, Tensor))):
            raise Unstackable("computes with the value of a torchmetrics call")
        if op is aten.copy_.default and self._fills_new_tensor(*args[:2]):
            # This is how autograd keeps each gradient. As a clone it is no write, and can often be dropped.
            self.graph.nodes[-1] = Node(
                aten.clone.default, (self.value(args[1]),), {}, self.value(args[0]), False
            )
            return op(*args, **kwargs)
        result = super().record(op, args, kwargs)
        if isinstance(result, bool | float) and name != "is_same_size":
            raise Unstackable(_READS)
        if torch.Tag.inplace_view in tags:
            if op.overloadpacket not in (aten.squeeze_, aten.unsqueeze_, aten.t_, aten.transpose_):
                raise Unstackable(f"changes a tensor's shape in place ({op.overloadpacket.__name__})")
            view = getattr(aten, op.overloadpacket.__name__[:-1])
            self.graph.nodes[-1] = self.graph.nodes[-1]._replace(op=view, writes=False)
        return result

    def _fills_new_tensor(self, target: Tensor, source: Tensor) -> bool:
        last = self.graph.nodes[-1] if self.graph.nodes else None
        is_new = (
            last is not None
            and last.op is aten.new_empty_strided.default
            and last.result is self.value(target)
        )
        return is_new and all(getattr(target, a) == getattr(source, a) for a in ("shape", "dtype", "device"))

    def lift_numbers(self) -> list[Any]:
        """Replace the scalars that members may differ in by `Number`s, and give their values."""
        numbers: list[Any] = []
        for place, node in enumerate(self.graph.nodes):
            is_lifted = node.op is dropout_mask or getattr(node.op, "overloadpacket", None) in _LIFTED
            if is_lifted and len(node.args) > 1 and type(node.args[1]) in (int, float, _Rate):
                self.graph.nodes[place] = node._replace(
                    args=(node.args[0], Number(len(numbers)), *node.args[2:])
                )
                numbers.append(node.args[1])
        return numbers

    def bytes_made(self) -> int:
        given = set(self.graph.inputs)
        return sum(
            tensor.nbytes for value, tensor in self.tensors.items() if not value.base and value not in given
        )

    def key(self, outputs: Any) -> Any:
        def spelt(node: Node) -> Any:
            return node.op, mapped(lambda v: (v.number, v.shape, v.dtype), node[1:4], Value)

        constants = [(value.number, value.shape, value.dtype) for value in self.graph.constants]
        return [*map(spelt, self.graph.nodes)], constants, repr(outputs)


def _is_plain_index(op: Any, args: Any) -> bool:
    masks = (torch.bool, torch.uint8)
    return op is aten.index.Tensor and all(index is None or index.dtype not in masks for index in args[1])


class _Functions(OwnDropout):
    """What must be caught before torch breaks a function into its operations."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(lambda site, x, rate: tracer.call(dropout_mask, x, rate, site))
        self._tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if self._tracer.is_paused:
            return function(*args, **kwargs or {})
        if name == "item":
            return Item(args[0])
        if name == "_is_all_true":  # by which torch.distributions checks its arguments, and does no more
            return True
        if name in ("__get__", "__set__"):
            self._check_attribute(function.__self__.__name__, args[0], is_set=name == "__set__")
        lists = [argument for argument in args if type(argument) in (list, tuple)]
        if name in _READERS or (name in _BUILDERS and values_in(lists, Tensor | Unknown)):
            raise Unstackable(_READS)
        if name.startswith("as_strided"):
            raise Unstackable("relies on a tensor's layout in memory")
        if function is F.dropout and type(rate := kwargs["p"]) is Unknown and rate.place is not None:
            # Any rate gives the same record, so each member can fill in its own.
            return super().__torch_function__(function, types, args, {**kwargs, "p": _Rate(rate.place)})
        if function is F.one_hot and (classes := [*args[1:], *(kwargs or {}).values(), -1][0]) > 0:
            return args[0].new_zeros(*args[0].shape, classes).scatter(-1, args[0].unsqueeze(-1), 1)
        return super().__torch_function__(function, types, args, kwargs)

    def _check_attribute(self, name: str, tensor: Tensor, is_set: bool) -> None:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        is_trained = is_parameter and name == "grad" and tensor.requires_grad
        if is_trained and tensor not in self._tracer.has_gradient:
            raise Unstackable("reads a gradient that an earlier step has left")
        if is_set and (name == "data" or (is_parameter and name != "grad")):
            raise Unstackable(f"sets a tensor's {name}")
