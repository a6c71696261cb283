"""One optimizer for a stack, which follows each member's own optimizer and schedulers."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch.core import optimizer as parsing
from torch import Tensor
from torch.optim import lr_scheduler
from torch.overrides import TorchFunctionMode

from lit_d2l.errors import Unstackable
from lit_d2l.sliced_optimizer import BY_SLICE, ELEMENT_WISE, LINEAR, SlicedOptimizer
from lit_d2l.stack.python_state import Watch

#: The entries of a parameter group that may differ between members, or that say nothing of the update.
_FREE = {
    "params",
    "param_names",
    "name",
    "lr",
    "initial_lr",
    "max_lr",
    "min_lr",
    "fused",
    "foreach",
    *BY_SLICE,
}


class _NoTensors(TorchFunctionMode):
    """A member's own tensors do not change while it is in a stack, so a schedule must not read them."""

    def __torch_function__(self, *_: Any, **__: Any) -> Any:
        raise Unstackable("reads a tensor to set the learning rate")


class Optimization:
    """A member's own optimizer, which never steps, and its schedulers, which do."""

    def __init__(self, module: Any) -> None:
        optimizers, schedulers, monitor = parsing._configure_optimizers(module.configure_optimizers() or [])
        if len(optimizers) != 1:
            raise Unstackable(f"has {len(optimizers)} optimizers")
        self.optimizer: Any = optimizers[0]
        self.configs: list[Any] = parsing._configure_schedulers_automatic_opt(schedulers, monitor)
        self.configs.sort(key=lambda config: config.reduce_on_plateau)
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
        waiting = [config.scheduler for config in self.configs]
        for scheduler in waiting:
            if type(scheduler).__module__ != lr_scheduler.__name__:
                raise Unstackable(f"uses {type(scheduler).__name__}, which is not one of torch's schedulers")
            waiting += getattr(scheduler, "_schedulers", [])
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

    def key(self) -> Any:
        free = _FREE if self.kind in LINEAR else {"params"}
        groups = [{k: v for k, v in group.items() if k not in free} for group in self.optimizer.param_groups]
        timing = [(c.interval, c.frequency, c.reduce_on_plateau, c.monitor) for c in self.configs]
        return self.kind, groups, timing, [len(group["params"]) for group in self.optimizer.param_groups]

    def advance(self, interval: str, count: int, scores: Mapping[str, float]) -> None:
        """After the `count`th step of an epoch, or the `count`th epoch, as Lightning does."""
        for config in self.configs:
            if config.interval != interval or count % config.frequency:
                continue
            if type(scheduler := config.scheduler) is lr_scheduler.LambdaLR:  # in a tenth of its own time
                scheduler.last_epoch += 1
                factors = {function: function(scheduler.last_epoch) for function in set(scheduler.lr_lambdas)}
                for group, rate, function in zip(
                    self.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True
                ):
                    group["lr"] = rate * factors[function]
            elif not config.reduce_on_plateau:
                config.scheduler.step()
            elif config.monitor in scores:
                config.scheduler.step(scores[config.monitor])
            elif config.strict:
                raise Unstackable(f"its scheduler watches {config.monitor!r}, which no step logs")


class StackOptimizer:
    """Steps the stacked `parameters`, given in the order of the optimizer's groups.

    Args:
        members: Each member's `Optimization`. Members whose rates always agree share one.
    """

    def __init__(self, members: Sequence[Optimization], parameters: Sequence[Tensor]) -> None:
        self._members, self._distinct = members, list(dict.fromkeys(members))
        self._places = [self._distinct.index(member) for member in members]
        first, like, waiting = members[0], parameters[0], iter(parameters)
        self._intervals = {config.interval for config in first.configs}
        self._is_one_rate = len(self._distinct) == 1 or first.kind not in LINEAR
        self._is_one_rate |= not first.configs and all(rates == self._rates()[0] for rates in self._rates())
        groups, self._scales = [], []
        for place, group in enumerate(first.optimizer.param_groups):
            own = [member.optimizer.param_groups[place] for member in members]
            by_slice = {name: _stacked([each.get(name) for each in own], like) for name in BY_SLICE}
            known = {name: value for name, value in group.items() if name != "param_names"}
            groups.append({**known, **by_slice, "params": [next(waiting) for _ in group["params"]]})
            self._scales.append((by_slice["lr_scale"], by_slice["shrink"]))
        self._groups = [place for place, group in enumerate(groups) if group["params"]]
        self.optimizer = SlicedOptimizer(first.kind, [groups[place] for place in self._groups])
        self._like = like
        self._shares: np.ndarray | None = None
        self._cycled = [
            name for name in ("momentum", "betas") if name in groups[0] and "max_momentum" in groups[0]
        ]
        self._follow()

    def _rates(self) -> list[list[float]]:
        return [[float(group["lr"]) for group in each.optimizer.param_groups] for each in self._distinct]

    def _follow(self) -> None:
        rates, groups = np.array(self._rates())[:, self._groups], self.optimizer.param_groups
        for name, (group, place) in itertools.product(self._cycled, zip(groups, self._groups, strict=True)):
            group[name], *others = (each.optimizer.param_groups[place][name] for each in self._distinct)
            if any(other != group[name] for other in others):
                raise Unstackable("the schedule gives each trial another momentum")
        # Capped, or one trial's absurd rate would round the others' shares of it to nothing.
        tops = rates.max(0) if self._is_one_rate else rates.max(0).clip(max=1.0)
        for group, top in zip(groups, tops.tolist(), strict=True):
            group["lr"] = top
        if self._is_one_rate:
            if (rates != tops).any():
                raise Unstackable("the optimizer cannot take a rate for each member")
            return
        shares = np.divide(rates, tops, out=np.ones_like(rates), where=tops > 0)
        # Most schedules keep the ratios.
        if self._shares is None or (abs(shares - self._shares) > 1e-14 * shares).any():
            self._shares = shares
            for group, place, own in zip(
                groups, self._groups, self._like.new_tensor(shares[self._places].T), strict=True
            ):
                scale, shrink = self._scales[place]
                group["lr_scale"] = own if scale is None else scale * own[:, None]
                group["shrink"] = None if shrink is None else shrink * own[:, None]

    def advance(self, interval: str, count: int, scores: Mapping[str, np.ndarray] | None = None) -> None:
        if interval in self._intervals:
            for each in self._distinct:
                place = self._members.index(each) if each.watches else None
                own = (
                    {} if place is None else {name: values[place] for name, values in (scores or {}).items()}
                )
                with _NoTensors():
                    each.advance(interval, count, own)
            self._follow()


def _stacked(values: list[Any], like: Tensor) -> Any:
    """The members' values of a group's entry: one number if they agree, else `(members, ...)`."""
    if not any(isinstance(value, Tensor) for value in values):
        return values[0] if len(set(values)) == 1 else like.new_tensor(values)
    return torch.stack(torch.broadcast_tensors(*(torch.as_tensor(value).to(like) for value in values)))
