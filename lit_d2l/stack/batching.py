"""Runs the recorded steps of many members side by side.

`torch.vmap` batches each operation, but for a few that have a faster rule here. A tensor gains a first axis
of members, or only of folds for as long as a fold's trials agree on it.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lit_d2l.errors import Unstackable
from lit_d2l.stack import images
from lit_d2l.stack.graph import Node, Recorder, Value, is_random, mapped, values_in, written_by
from lit_d2l.stack.noise import Noise, Rates
from lit_d2l.stack.tracing import Number, aten, dropout_mask

_RESHAPES = (aten.view.default, aten._unsafe_view.default)
#: They read nothing of their first argument but its shape.
_BY_SHAPE = {aten.ones_like, aten.zeros_like, aten.empty_like, aten.full_like, aten.new_zeros, aten.new_ones}
_BY_SHAPE |= {aten.new_empty, aten.new_full, aten.rand_like, aten.randn_like, aten.randint_like}
_PRODUCTS = (aten.mm.default, aten.addmm.default)
_FILLS = {aten.bernoulli_, aten.normal_, aten.uniform_, aten.exponential_, aten.random_}
_NO_MASK = object()


@dataclass(eq=False)
class Many:
    """A tensor whose first axis has an entry for each member, or for each fold."""

    tensor: Tensor


def _bare(value: Any) -> Any:
    return value.tensor if isinstance(value, Many) else value


class Batcher:
    """Runs one graph for the members of `folds` × `trials`, each with its own `steps` entry.

    Args:
        steps: They differ only in their numbers and constants.
    """

    def __init__(self, steps: Sequence[Any], folds: range, noise: Noise | None, recorder: Recorder) -> None:
        self._steps, self._folds, self._noise, self._recorder = steps, folds, noise, recorder
        self._graph, self.count, self._trials = steps[0].graph, len(steps), len(steps) // len(folds)
        self.values: dict[Value, Any] = {}

    def of(self, tensor: Tensor) -> Any:
        """A stack of one needs no axis."""
        return Many(tensor) if self.count > 1 else tensor[0]

    def by_member(self, value: Any) -> Tensor:
        """`(members, ...)`, whatever it is shared by."""
        if not isinstance(value, Many):
            return value.expand(self.count, *value.shape)
        tensor = value.tensor
        if len(tensor) == self.count:
            return tensor
        return tensor.unsqueeze(1).expand(-1, self._trials, *tensor.shape[1:]).flatten(0, 1)

    def run(self, inputs: Sequence[Any], own: int) -> None:
        """The first `own` inputs are the stack's tensors, and may be written to."""
        for place, (value, given) in enumerate(zip(self._graph.inputs, inputs, strict=True)):
            is_written = value in self._graph.written
            if is_written and place < own and not isinstance(given, Many) and self.count > 1:
                raise Unstackable("a step writes to a tensor that the first step did not")
            self.values[value] = self._own_copy(given, value) if is_written and place >= own else given
        by_step = [list(step.graph.constants.values()) for step in self._steps]
        for value, tensors in zip(self._graph.constants, zip(*by_step, strict=True), strict=True):
            with self._recorder.paused():
                self.values[value] = tensors[0] if are_equal(tensors) else Many(torch.stack(tensors))
        with _without_warnings_of_loops():
            for node in self._graph.nodes:
                self._keep(node, self._apply(node, *mapped(self._given, node[1:3], Value | Number)))

    def _given(self, argument: Value | Number) -> Any:
        if isinstance(argument, Value):
            return self.values[argument]
        numbers = [step.numbers[argument.place] for step in self._steps]
        return numbers[0] if len(set(numbers)) == 1 else _Numbers(numbers)

    def _keep(self, node: Node, result: Any) -> None:
        is_list = isinstance(node.result, list | tuple)
        for value, made in zip(node.result, result, strict=True) if is_list else [(node.result, result)]:
            if not isinstance(value, Value) or value in self.values:
                continue
            if made is not _NO_MASK and (tensor := _bare(made)).dtype != value.dtype:
                made = Many(tensor.to(value.dtype)) if isinstance(made, Many) else tensor.to(value.dtype)
            self.values[value] = self._own_copy(made, value) if value in self._graph.written else made

    def _own_copy(self, made: Any, value: Value) -> Any:
        """What will be written to needs memory for each member, laid out as its views expect."""
        tensor = self.by_member(made)
        size = 1 + sum((length - 1) * step for length, step in zip(value.shape, value.stride, strict=True))
        return self.of(tensor.new_empty_strided(tensor.shape, (max(size, 1), *value.stride)).copy_(tensor))

    def _apply(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op, packet = node.op, getattr(node.op, "overloadpacket", None)
        if op is dropout_mask:
            return self._mask(node, *args)
        if not values_in(node.args) and isinstance(node.result, Value) and kwargs.get("dtype") is None:
            kwargs = {**kwargs, "dtype": node.result.dtype}  # the default was another while it was recorded
        if any(argument is _NO_MASK for argument in args):
            return args[0]
        if packet in _BY_SHAPE:
            args = (self._blank(args[0], node.args[0]), *args[1:])
        if is_random(op):
            return self._drawn(node, args, kwargs)
        if len(args) > 1 and isinstance(args[1], _Numbers):
            op, args = packet, (args[0], self._as_tensor(args[1], args[0], node.args[0].dtype), *args[2:])
        op = aten.reshape.default if op in _RESHAPES else op
        many = values_in([args, kwargs], Many)
        has_rule = packet in images.RULES and len(node.args[0].shape) == 4 and not kwargs
        if (
            has_rule
            and (many or self.count == 1)
            and (result := images.RULES[packet](self, op, *args)) is not None
        ):
            return result
        if not many:
            return op(*args, **kwargs)
        if op in _PRODUCTS and not kwargs and all(isinstance(factor, Many) for factor in args[-2:]):
            return self._product(*args)
        if torch.Tag.pointwise in getattr(node.op, "tags", ()) and not (kwargs or node.writes):
            dtypes = {_bare(t).dtype for t in values_in(args, Many | Tensor)}
            if isinstance(node.result, Value) and len(dtypes) == 1:
                return self._pointwise(op, args, len(node.result.shape))
        return self._vmapped(op, args, kwargs, many)

    def _vmapped(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], many: list[Many]) -> Any:
        def call(*tensors: Tensor) -> Any:
            given = dict(zip(many, tensors, strict=True))
            own_args, own_kwargs = mapped(given.__getitem__, (args, kwargs), Many)
            results.append(op(*own_args, **own_kwargs))
            return values_in(results, Tensor)

        results: list[Any] = []
        is_by_member = any(len(one.tensor) == self.count for one in many)
        try:
            tensors = iter(torch.vmap(call)(*(self.by_member(a) if is_by_member else a.tensor for a in many)))
        except RuntimeError as error:
            name = getattr(op, "__name__", "").partition(".")[0]
            raise Unstackable(f"a step uses {name} in a way that torch cannot run side by side") from error
        return mapped(lambda _: Many(next(tensors)), results[0], Tensor)

    def _pointwise(self, op: Any, args: tuple[Any, ...], rank: int) -> Many:
        """Beside a tensor of members, one of folds is `(folds, 1, ...)`, which broadcasts without a copy."""
        is_mixed = len({len(one.tensor) for one in values_in(args, Many)}) > 1

        def aligned(one: Many) -> Tensor:
            tensor = one.tensor[(slice(None), *[None] * (rank + 1 - one.tensor.ndim))]
            return tensor.unflatten(0, (len(self._folds), -1)) if is_mixed else tensor

        result = op(*mapped(aligned, args, Many))
        return Many(result.flatten(0, 1) if is_mixed else result)

    def _as_tensor(self, numbers: "_Numbers", beside: Any, dtype: torch.dtype) -> Many:
        is_whole = all(type(number) is int for number in numbers.each)
        dtype = dtype if dtype.is_floating_point else torch.int64 if is_whole else torch.get_default_dtype()
        with self._recorder.paused():
            return Many(torch.tensor(numbers.each, dtype=dtype, device=_bare(beside).device))

    def _product(self, *args: Any) -> Many:
        """Where a fold's trials share one factor, the others go end to end into a single matmul."""
        a, b, folds, trials = args[-2].tensor, args[-1].tensor, len(self._folds), self._trials
        bias = self.by_member(args[0]) if len(args) == 3 else None
        if bias is not None:
            bias = bias[(slice(None), *[None] * (3 - bias.ndim))]
        if len(a) == len(b) == self.count and bias is not None:
            return Many(torch.baddbmm(bias, a, b))
        if len(a) == len(b):
            product = torch.bmm(a, b)
        elif len(a) == folds:
            product = torch.bmm(a, _end_to_end(b.mT, folds).mT).unflatten(2, (trials, -1)).transpose(1, 2)
            product = product.contiguous().flatten(0, 1)
        else:
            product = torch.bmm(_end_to_end(a, folds), b).view(self.count, a.shape[1], -1)
        return Many(product if bias is None else self.by_member(Many(product)).contiguous().add_(bias))

    def _is_changed_later(self, mask: Node) -> bool:
        """Whether what goes into a dropout, or comes out of it, is written to afterwards."""
        later = list(itertools.dropwhile(lambda node: node is not mask, self._graph.nodes))[1:]
        product = next((node for node in later if any(a is mask.result for a in node.args)), mask)
        roots = {mask.args[0].root, product.result.root}
        writes = (written_by(n.op, n.args, n.kwargs) for n in later if n.writes and n is not product)
        return not product.writes and any(value.root in roots for value in values_in(list(writes)))

    def _mask(self, node: Node, like: Any, rate: Any, site: int) -> Any:
        rates = rate.each if isinstance(rate, _Numbers) else [rate]
        if not all(rates) and self._is_changed_later(node):
            raise Unstackable("a tensor is changed in place after a dropout of 0, which gives no copy")
        if not any(rates):
            return _NO_MASK
        if not all(0 <= rate <= 1 for rate in rates):
            raise Unstackable("a rate of dropout is not from 0 to 1")
        if rates != rates[: self._trials] * len(self._folds) and rates[1:]:
            raise Unstackable("its dropout differs from fold to fold")
        tensor, noise = _bare(like), self._noise
        assert noise is not None
        with self._recorder.paused():
            own = Rates(rates[: self._trials], tensor.dtype, tensor.device)
        shape = tensor.shape[isinstance(like, Many) :]
        masks = self._recorder.call(noise.masks, self._folds, site, shape, tensor.dtype, own)
        return self.of(masks.flatten(0, 1))

    def _drawn(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Each fold draws from its own generator, and only once if its trials would all get the same."""
        noise, name, is_fill = self._noise, node.op.overloadpacket.__name__, node.op.overloadpacket in _FILLS
        if noise is None or (node.writes and not is_fill):
            raise Unstackable(f"draws random numbers with {name}")
        target, args = args[:1], (self._blank(args[0], node.args[0]), *args[1:]) if is_fill else args
        own = values_in([args, kwargs], Many | _Numbers)
        is_by_member = any(isinstance(one, _Numbers) or len(one.tensor) == self.count for one in own)
        copies, folds = self._trials if is_by_member else 1, self._folds
        leaves = values_in([args, kwargs], Many | _Numbers | Tensor)
        given = [self.by_member(x) if is_by_member and isinstance(x, Many) else _bare(x) for x in leaves]
        are_own = [not isinstance(leaf, Tensor) for leaf in leaves]
        form = mapped(lambda _: ..., (args, kwargs), Many | _Numbers | Tensor)

        def draw_one(given: Sequence[Any], member: int) -> list[Tensor]:
            if not (own or is_fill or given):
                return values_in([node.op(*args, **kwargs)], Tensor)
            picked = (leaf[member] if is_own else leaf for leaf, is_own in zip(given, are_own, strict=True))
            own_args, own_kwargs = mapped(lambda _: next(picked), form, type(...))
            own_args = (torch.empty_like(own_args[0]), *own_args[1:]) if is_fill else own_args
            return values_in([node.op(*own_args, **own_kwargs)], Tensor)

        def draw(*given: Any) -> list[Tensor]:
            results = []
            for place, fold in enumerate(folds):
                with noise.turn(fold, torch_only=True):
                    if copies == 1:
                        results.append(draw_one(given, place))
                        continue
                    start, ends = noise.torch_state(), []
                    for member in range(place * copies, (place + 1) * copies):
                        noise.set_torch_state(start)
                        results.append(draw_one(given, member))
                        ends.append(noise.torch_state()[-1])
                if not are_equal(ends):
                    raise Unstackable(f"{name} draws more numbers for some trials than for others")
            return [torch.stack(same) for same in zip(*results, strict=True)]

        drawn = iter(map(self.of, self._recorder.call(draw, *given)))
        if is_fill:
            return self.by_member(target[0]).copy_(self.by_member(next(drawn)))
        return mapped(lambda _: next(drawn), node.result, Value)

    def _blank(self, given: Any, like: Value) -> Tensor:
        """One member's tensor as it was laid out, which decides where each random number lands."""
        with self._recorder.paused():
            if 0 in like.stride:
                return _bare(given).new_empty(like.shape)
            return _bare(given).new_empty_strided(like.shape, like.stride)


@dataclass(eq=False)
class _Numbers:
    each: list[Any]

    def __getitem__(self, member: int) -> Any:
        return self.each[member]


@contextlib.contextmanager
def _without_warnings_of_loops() -> Iterator[None]:
    """Where vmap has no rule it loops over the members, which is right, and asks for a bug report."""
    warn = torch._C._functorch._set_vmap_fallback_warning_enabled  # type: ignore[attr-defined]
    warn(False)
    try:
        yield
    finally:
        warn(True)


def _end_to_end(matrices: Tensor, folds: int) -> Tensor:
    """`(members, n, k)` to `(folds, trials·n, k)`, by the cheapest copy if it takes one."""
    if matrices.stride(1) == 1 != matrices.shape[1]:
        return matrices.mT.unflatten(0, (folds, -1)).transpose(1, 2).flatten(2).mT
    return matrices.reshape(folds, -1, matrices.shape[2])


def are_equal(tensors: Sequence[Tensor]) -> bool:
    return all(tensor is tensors[0] or torch.equal(tensor, tensors[0]) for tensor in tensors)
