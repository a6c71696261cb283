"""One copy of a module, and records of its steps."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor, nn
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from lit_d2l.batches import Part, Unknown
from lit_d2l.errors import Unstackable
from lit_d2l.stack.graph import Graph
from lit_d2l.stack.logs import Logged
from lit_d2l.stack.optimizers import Optimization
from lit_d2l.stack.python_state import State, Watch, outer_key
from lit_d2l.stack.tracing import Tracer

_CALLED = {"setup", "prepare_data", "configure_model", "on_after_backward", "on_before_optimizer_step"}
_CALLED |= {"on_train_batch_end"}
_HOOKS = [
    name
    for name in (*vars(ModelHooks), *vars(DataHooks), *vars(CheckpointHooks))
    if not (name.startswith(("_", "on_test", "on_predict")) or name.endswith("dataloader") or name in _CALLED)
]
_HOOKS += ["backward", "optimizer_step", "optimizer_zero_grad", "lr_scheduler_step", "log", "log_dict"]
_HOOKS += ["configure_gradient_clipping", "clip_gradients"]
_HOOKS += ["training_epoch_end", "validation_epoch_end"]  # which Lightning refuses
#: These hooks give a layer a new attribute at each step.
_OLD_NORMS: dict[type, str] = {SpectralNorm: "spectral_norm", WeightNorm: "weight_norm"}


def overrides(module: Any, name: str) -> bool:
    return name in vars(module) or getattr(type(module), name, None) is not getattr(
        LightningModule, name, None
    )


def call_step(module: Any, hook: str, batch: Any, index: Any) -> Any:
    step = getattr(module, hook)
    return step(batch, index) if is_param_in_hook_signature(step, "batch_idx", min_args=2) else step(batch)


def _check_form(module: Any) -> None:
    """Refuse what shows without running a step."""
    if hook := next((hook for hook in _HOOKS if overrides(module, hook)), None):
        raise Unstackable(f"overrides {hook}")
    if is_param_in_hook_signature(module.training_step, "dataloader_iter", explicit=True):
        raise Unstackable("takes the loader's iterator")
    if not module.automatic_optimization:
        raise Unstackable("does its own optimization")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise Unstackable("has lazy layers")
    for layer in module.modules():
        if vars(layer).get("sparse") is True:
            raise Unstackable("has sparse gradients")
        for hook in layer._forward_pre_hooks.values():
            if name := _OLD_NORMS.get(type(hook)):
                raise Unstackable(f"uses nn.utils.{name}; nn.utils.parametrizations.{name} can be stacked")
    if set(map(type, module.state_dict(keep_vars=True).values())) - {Tensor, nn.Parameter}:
        raise Unstackable("has state that is no plain tensor")


@dataclass
class Step:
    """A record of one step. The graph's inputs are the module's tensors, then the batch's, then any others.

    Attributes:
        numbers: The scalars in it that members may differ in.
        key: Equal for steps that can run side by side.
        size: The bytes that it makes.
        blind_numbers: `numbers` as recorded without some of the module's own; None if it needs those.
        is_current: Whether the globals that it read hold the same, which a later constructor may change.
    """

    graph: Graph
    numbers: list[Any]
    logged: Logged
    outputs: list[Any] = field(default_factory=list)
    key: Any = None
    size: int = 0
    blind_numbers: dict[frozenset[int], list[Any] | None] = field(default_factory=dict)
    is_current: Callable[[], bool] = bool


class Member:
    """A module that has been set up, with its optimizer."""

    def __init__(self, module: Any, trainer: Trainer) -> None:
        """`trainer` is idle, and only tells the precision, the device and the clipping."""
        _check_form(module)
        self.module: Any = trainer.precision_plugin.convert_module(module)
        self._trainer = trainer
        if trainer.strategy.root_device.type != "cpu":
            module.to(trainer.strategy.root_device)
        self.optimization = Optimization(module)
        module.trainer = Unknown("the Trainer, or its epoch, step or logger")
        self._steps: dict[Any, Step] = {}
        self._leader: tuple[Member, frozenset[int]] | None = None
        self.has_finished = False

    @cached_property
    def state(self) -> State:
        return State(self.module)

    def follow(self, other: "Member") -> None:
        """Take `other`'s record of any step that reads none of the numbers in which the two differ."""
        if self.state.key == other.state.key and self.trained == other.trained:
            pairs = enumerate(zip(self.state.numbers, other.state.numbers, strict=True))
            differing = frozenset(n for n, (own, theirs) in pairs if repr(own[0]) != repr(theirs[0]))
            self._leader = other, differing

    def check_schedulers(self) -> None:
        with _blamed_on(type(self.module).__name__):
            self.optimization.check_schedulers(self.module)

    @cached_property
    def trained(self) -> list[int]:
        """The places of the optimizer's parameters among the module's tensors."""
        places = {id(tensor): place for place, tensor in enumerate(self.state.tensors)}
        given = [p for group in self.optimization.optimizer.param_groups for p in group["params"]]
        if not all(id(parameter) in places for parameter in given):
            raise Unstackable("the optimizer has parameters that the module does not hold")
        return [places[id(parameter)] for parameter in given]

    def step(self, hook: str, part: Part | None = None) -> Step:
        """The record of "training_step" with its backward pass, "on_train_batch_end" or "validation_step"."""
        shapes = hook, part and tuple(tensor.shape[1:] for tensor in part.tensors)
        if shapes not in self._steps:
            step = self._leader and self._leader[0]._record_for(self, self._leader[1], hook, part)
            with _blamed_on(f"{type(self.module).__name__}.{hook}"):
                self._steps[shapes] = step or self._record(getattr(self, f"_{hook}"), part)
        return self._steps[shapes]

    def _record_for(
        self, other: "Member", places: frozenset[int], hook: str, part: Part | None
    ) -> Step | None:
        """Its own, if the step comes out the same with tripwires for the numbers in which `other` differs."""
        if self.has_finished:  # and is in evaluation mode, and in a user's hands
            return None
        step = self.step(hook, part)
        if not places:
            return step
        if places not in step.blind_numbers:
            held = {place: self.state.numbers[place] for place in places}
            step.blind_numbers[places] = None
            try:
                for place, (_, entries, name) in held.items():
                    entries[name] = Unknown(name, place)
                blind = self._record(getattr(self, f"_{hook}"), part)
                if blind.key == step.key and self._filled_in(blind.numbers) == step.numbers:
                    step.blind_numbers[places] = blind.numbers
            except (Exception, Unstackable):
                pass  # it reads one
            finally:
                for number, entries, name in held.values():
                    entries[name] = number
        numbers = step.blind_numbers[places]
        return None if numbers is None else replace(step, numbers=other._filled_in(numbers), blind_numbers={})

    def _filled_in(self, numbers: list[Any]) -> list[Any]:
        return [
            self.state.numbers[number.place][0] if hasattr(number, "place") else number for number in numbers
        ]

    def _record(self, run: Callable[[Any, Tracer], list[Any]], part: Part | None) -> Step:
        module, tensors = self.module, self.state.tensors
        batch = [t[0].clone(memory_format=torch.contiguous_format) for t in (part.tensors if part else ())]
        tracer = Tracer([*tensors, *batch], len(tensors))
        logged = Logged(tracer, self.state.metrics, batch, is_training=run != self._validation_step)
        vars(module)["log"] = logged.log
        watch = Watch(module, logged.on_metric)
        tracer.known = watch.state.tensors
        try:
            with tracer.tracing(), watch.watching():
                converted = [*map(self._trainer.precision_plugin.convert_input, batch)]
                outputs = run(part and part.build(converted), tracer)
                step = Step(tracer.graph, [], logged, [t if t is None else tracer.value(t) for t in outputs])
        finally:
            del module.log
            for tensor in tensors:
                tensor.grad = None
        step.graph.prune([step.outputs, logged.values])
        step.numbers, step.size = tracer.lift_numbers(), tracer.bytes_made()
        step.key = tracer.key([step.outputs, logged.key()])
        logged.close()
        names, before = watch.globals, outer_key(module, watch.globals)
        step.is_current = lambda: outer_key(module, names) == before
        return step

    def _training_step(self, batch: Any, tracer: Tracer) -> list[Any]:
        module, trainer = self.module, self._trainer
        with torch.enable_grad():
            with trainer.precision_plugin.train_step_context():
                output = call_step(module, "training_step", batch, Unknown("batch_idx"))
            loss = output.get("loss") if isinstance(output, dict) else output
            if not isinstance(loss, Tensor):
                raise Unstackable("returns no loss")
            tracer.has_gradient = set(parameters := [self.state.tensors[place] for place in self.trained])
            for parameter in parameters:
                parameter.grad = None
            loss.backward()
            module.on_after_backward()
            module.on_before_optimizer_step(Unknown("the optimizer"))
        if limit := trainer.gradient_clip_val:
            by_value = trainer.gradient_clip_algorithm == "value"
            (nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_)(parameters, limit)
        return [loss.detach().sum(), *(parameter.grad for parameter in parameters)]

    def _on_train_batch_end(self, *_: Any) -> list[Any]:
        with torch.enable_grad():
            self.module.on_train_batch_end(
                Unknown("the step's output"), Unknown("the batch"), Unknown("batch_idx")
            )
        return []

    def _validation_step(self, batch: Any, tracer: Tracer) -> list[Any]:
        modes = [(layer, layer.training) for layer in self.module.modules()]
        try:
            with torch.no_grad(), self._trainer.precision_plugin.val_step_context():
                self.module.eval()
                call_step(self.module, "validation_step", batch, Unknown("batch_idx"))
        finally:
            for layer, mode in modes:
                layer.training = mode
        if tracer.graph.written & {*tracer.graph.inputs[: len(self.state.tensors)]}:
            raise Unstackable("changes the module's tensors")
        return []


@contextlib.contextmanager
def _blamed_on(culprit: str) -> Iterator[None]:
    try:
        yield
    except Unstackable as cause:
        raise Unstackable(f"{culprit} {cause}") from None
