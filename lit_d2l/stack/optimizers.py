"""One optimizer for a stack, which follows each member's own optimizer and schedulers."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch.core import optimizer as parsing
from torch import Tensor
from torch.optim import lr_scheduler
from torch.overrides import TorchFunctionMode

from lit_d2l.errors import Unstackable
from lit_d2l.sliced_optimizer import BY_SLICE, ELEMENT_WISE, LINEAR, SlicedOptimizer
from lit_d2l.stack.python_state import State, Watch

#: The entries of a parameter group that may differ between members, or that say nothing of the update.
_FREE = {"params", "param_names", "name", "fused", "foreach"}
_FREE |= {"lr", "initial_lr", "max_lr", "min_lr", *BY_SLICE}
#: The entries of a group or a scheduler that are always a member's own.
_OWNED = ("params", "optimizer")
_is_close = partial(math.isclose, rel_tol=1e-14)


class _NoTensors(TorchFunctionMode):
    """A member's own tensors do not change while it is in a stack, so a schedule must not read them."""

    def __torch_function__(self, *_: Any, **__: Any) -> Any:
        raise Unstackable("reads a tensor to set the learning rate")


class Optimization:
    """A member's own optimizer, which never steps, and its schedulers, which do.

    Attributes:
        epochs: How many its schedulers have been through.
    """

    def __init__(self, module: Any) -> None:
        optimizers, schedulers, monitor = parsing._configure_optimizers(module.configure_optimizers() or [])
        if len(optimizers) != 1:
            raise Unstackable(f"has {len(optimizers)} optimizers")
        self.optimizer: Any = optimizers[0]
        self.configs: list[Any] = parsing._configure_schedulers_automatic_opt(schedulers, monitor)
        self.configs.sort(key=lambda config: config.reduce_on_plateau)
        self.epochs, self._schedulers = 0, [config.scheduler for config in self.configs]
        for scheduler in self._schedulers:
            self._schedulers += getattr(scheduler, "_schedulers", [])  # those that it chains
        self.kind = self.optimizer.kind if type(self.optimizer) is SlicedOptimizer else type(self.optimizer)
        hooks = self.optimizer._optimizer_step_pre_hooks or self.optimizer._optimizer_step_post_hooks
        is_patched = "step" in vars(self.optimizer) and not hasattr(
            self.optimizer.step, "_wrapped_by_lr_sched"
        )
        if self.kind not in ELEMENT_WISE or hooks or is_patched:
            raise Unstackable(f"uses {self.kind.__name__}, which is not known to update each weight alone")
        self.optimizer._opt_called = True  # or a scheduler warns that it has not stepped
        self.watches = any(config.reduce_on_plateau for config in self.configs)
        if self.watches and self.kind not in LINEAR:
            raise Unstackable(f"uses {self.kind.__name__}, which cannot take a rate for each member")

    def check_schedulers(self, module: Any) -> None:
        """A rate may depend on the step, but on no weight and no chance."""
        for scheduler in self._schedulers:
            if type(scheduler).__module__ != lr_scheduler.__name__:
                raise Unstackable(f"uses {type(scheduler).__name__}, which is not one of torch's schedulers")
            functions = [*getattr(scheduler, "lr_lambdas", []), getattr(scheduler, "_scale_fn_custom", None)]
            for function in filter(None, dict.fromkeys(functions)):
                watch = Watch(module, lambda _: None)
                watch.state.add(function, "the schedule")
                try:
                    with _NoTensors(), watch.watching():
                        function(1)
                except Unstackable as cause:
                    raise Unstackable(f"has a schedule that {cause}") from None
        if any(config.reduce_on_plateau and config.interval == "step" for config in self.configs):
            raise Unstackable("has a scheduler that watches a score at each step")

    @cached_property
    def course(self) -> Any:
        """Equal for members whose rates and decays will always agree."""
        parts = [
            {k: v.tolist() if isinstance(v, Tensor) else v for k, v in part.items() if k not in _OWNED}
            for part in (*self.optimizer.param_groups, *map(vars, self._schedulers))
        ]
        state = State(parts)
        return state.key, [number for number, *_ in state.numbers]

    @cached_property
    def key(self) -> Any:
        """Equal for members that one optimizer can serve."""
        free = _FREE if self.kind in LINEAR else {"params"}
        groups = [{k: v for k, v in group.items() if k not in free} for group in self.optimizer.param_groups]
        timing = [(c.interval, c.frequency, c.reduce_on_plateau, c.monitor) for c in self.configs]
        return self.kind, groups, timing, [len(group["params"]) for group in self.optimizer.param_groups]

    def advance(self, interval: str, count: int, scores: Mapping[str, np.ndarray], member: int) -> None:
        """After the `count`th step of an epoch, or the `count`th epoch, as Lightning does."""
        for config in self.configs:
            if config.interval != interval or count % config.frequency:
                continue
            if type(scheduler := config.scheduler) is lr_scheduler.LambdaLR:  # in a tenth of its own time
                scheduler.last_epoch += 1
                factors = {function: function(scheduler.last_epoch) for function in set(scheduler.lr_lambdas)}
                for place, group in enumerate(self.optimizer.param_groups):
                    group["lr"] = scheduler.base_lrs[place] * factors[scheduler.lr_lambdas[place]]
            elif not config.reduce_on_plateau:
                scheduler.step()
            elif config.monitor in scores:
                scheduler.step(scores[config.monitor][member])
            elif config.strict:
                raise Unstackable(f"its scheduler watches {config.monitor!r}, which no step logs")


class StackOptimizer:
    """Steps the stacked `parameters`, given in the order of the optimizer's groups.

    Args:
        members: Each member's `Optimization`. Members whose rates always agree share one.
    """

    def __init__(self, members: Sequence[Optimization], parameters: Sequence[Tensor]) -> None:
        self._distinct = {member: place for place, member in enumerate(members)}
        if any(member.key != members[0].key for member in self._distinct):
            raise Unstackable("the optimizer's settings differ from fold to fold")
        self._intervals = {config.interval for config in members[0].configs}
        kind, waiting = members[0].kind, iter(parameters)
        by_group = zip(*(member.optimizer.param_groups for member in members), strict=True)
        self._groups = [
            _Group(own, [next(waiting) for _ in own[0]["params"]], kind in LINEAR, bool(self._intervals))
            for own in by_group
            if own[0]["params"]
        ]
        self.optimizer = SlicedOptimizer(kind, [group.entries for group in self._groups])

    def advance(self, interval: str, count: int, scores: Mapping[str, np.ndarray] | None = None) -> None:
        for optimization in self._distinct if interval == "epoch" else ():
            optimization.epochs = count
        if interval in self._intervals:
            with _NoTensors():
                for optimization, member in self._distinct.items():
                    optimization.advance(interval, count, scores or {}, member)
            for group in self._groups:
                group.follow()


class _Group:
    """A parameter group of the stack, which follows the `members`' own.

    Attributes:
        entries: As the stack's optimizer has them.
    """

    def __init__(
        self, members: Sequence[dict[str, Any]], parameters: list[Tensor], is_linear: bool, is_scheduled: bool
    ) -> None:
        self._members, self._distinct = members, list({id(own): own for own in members}.values())
        by_slice = {name: _stacked([own.get(name) for own in members], parameters[0]) for name in BY_SLICE}
        self.entries = {**members[0], **by_slice, "params": parameters}
        self.entries.pop("param_names", None)
        self._scale, self._shrink = by_slice["lr_scale"], by_slice["shrink"]
        may_differ = len(self._distinct) > 1 if is_scheduled else len({float(g["lr"]) for g in members}) > 1
        self._has_shares, self._shares = is_linear and may_differ, [math.nan]
        is_cycled = "max_momentum" in self.entries
        self._cycled = [name for name in ("momentum", "betas") if is_cycled and name in self.entries]
        self.follow()

    def follow(self) -> None:
        """The stack takes the highest rate, and each member its own share of that."""
        entries, rates = self.entries, [float(own["lr"]) for own in self._distinct]
        for name in self._cycled:
            entries[name] = self._members[0][name]
            if any(own[name] != entries[name] for own in self._distinct):
                raise Unstackable("the schedule gives each trial another momentum")
        if not self._has_shares:
            entries["lr"], *others = set(rates)
            if others:
                raise Unstackable("the optimizer cannot take a rate for each member")
            return
        # Capped, or one trial's absurd rate would round the others' shares of it to nothing.
        top = entries["lr"] = min(max(rates), 1.0)
        shares = [rate / top if top else 1.0 for rate in rates]
        if not all(map(_is_close, shares, self._shares)):  # most schedules keep the ratios
            self._shares = shares
            own = entries["params"][0].new_tensor([g["lr"] / top if top else 1.0 for g in self._members])
            entries["lr_scale"] = own if self._scale is None else self._scale * own[:, None]
            entries["shrink"] = None if self._shrink is None else self._shrink * own[:, None]


def _stacked(values: list[Any], like: Tensor) -> Any:
    """The members' values of a group's entry: one number if they agree, else `(members, ...)`."""
    if not any(isinstance(value, Tensor) for value in values):
        return values[0] if len(set(values)) == 1 else like.new_tensor(values)
    return torch.stack(torch.broadcast_tensors(*(torch.as_tensor(value).to(like) for value in values)))
