"""torch's element-wise optimizers, for parameters whose first axes hold several models."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, optim

#: Their step is proportional to the rate.
LINEAR = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad, optim.RMSprop),
    *(optim.Adamax, optim.NAdam, optim.RAdam, optim.Adadelta),
)
ELEMENT_WISE = (*LINEAR, optim.ASGD, optim.Rprop)
_FUSED = {"cpu": LINEAR[:4], "cuda": LINEAR[:3]}
#: A group's entries that may be tensors.
BY_SLICE = ("lr_scale", "weight_decay", "shrink")


class SlicedOptimizer(optim.Optimizer):
    """Updates each slice of a parameter as `kind` would update it alone, at its own rate and decay.

    In a group, `lr_scale` multiplies `lr`, and `shrink` is a decay by exp(-lr·shrink) at each step. These
    and `weight_decay` may be tensors over the parameters' first axes. Such a group is updated through
    zeroed stand-ins, where `kind` leaves its update, and each slice takes its own multiple of that.
    """

    def __init__(self, kind: type[optim.Optimizer], groups: list[dict[str, Any]], **defaults: Any) -> None:
        self.kind: Any = kind
        self._inner: Any = None
        self._views: dict[tuple[Any, ...], tuple[Any, Tensor]] = {}
        plain = kind([torch.zeros(1)], **defaults).defaults
        super().__init__(groups, {**plain, "lr_scale": None, "shrink": None})

    def _start(self) -> Any:
        """Waits for the first step, by when the parameters are on their device."""
        device = self.param_groups[0]["params"][0].device
        fused = {"fused": True, "foreach": None} if self.kind in _FUSED.get(device.type, ()) else {}
        self._targets: dict[Tensor, Tensor] = {}
        groups: dict[Any, dict[str, Any]] = {}
        keys = []
        for place, own in enumerate(self.param_groups):
            is_direct = own["lr_scale"] is None and not isinstance(own.get("weight_decay"), Tensor)
            self._targets |= {p: p if is_direct else torch.zeros_like(p) for p in own["params"]}
            settings = {name: own[name] for name in self.defaults if name not in BY_SLICE}
            settings |= (
                {"weight_decay": own.get("weight_decay")} if is_direct else {"weight_decay": 0, "lr": 1.0}
            )
            is_one_pass = self.kind is optim.SGD and not own["momentum"] and device.type == "cpu"
            # Stand-ins all step at a rate of 1, so one call serves many groups.
            keys.append(place if is_direct or "max_momentum" in own else repr(settings))
            group = groups.setdefault(keys[-1], {**settings, "params": [], **({} if is_one_pass else fused)})
            group["params"] += [self._targets[p] for p in own["params"]]
        inner = self.kind(list(groups.values()))
        self._inner_groups = [groups[key] for key in keys]
        for own, group in zip(self.param_groups, self._inner_groups, strict=True):
            for parameter in own["params"]:
                state = inner.state[self._targets[parameter]]
                for name, saved in self.state.get(parameter, {}).items():
                    is_counter = isinstance(saved, Tensor) and not saved.ndim and not group.get("fused")
                    state[name] = saved if saved is None else saved.to("cpu" if is_counter else device)
                self.state[parameter] = state
        inner._accelerator_graph_capture_health_check = bool  # none is captured
        self._cycled = [name for name in ("momentum", "betas") if name in inner.defaults]
        self._step = inspect.unwrap(self.kind.step)  # its wrappers cost more than a small model's update
        return inner

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            self.update()
        return loss

    def update(self) -> None:
        """One step with the gradients as they are. Autograd must be off, or have no part in them."""
        inner = self._inner = self._inner or self._start()
        moved = []
        for own, group in zip(self.param_groups, self._inner_groups, strict=True):
            for name in self._cycled:
                group[name] = own[name]
            for parameter in own["params"]:
                if own["shrink"] is not None:
                    parameter.mul_((self._over(own["shrink"], parameter) * -own["lr"]).exp_())
                if (target := self._targets[parameter]) is parameter:
                    group["lr"] = own["lr"]
                    continue
                target.grad = None if parameter.grad is None else self._decayed(parameter, own)
                if target.grad is not None:
                    moved.append((parameter, target.zero_(), own))
        self._step(inner)
        for parameter, update, own in moved:
            scale = 1.0 if own["lr_scale"] is None else own["lr_scale"]
            parameter.addcmul_(update, self._over(scale, parameter), value=own["lr"])

    def _decayed(self, parameter: Any, group: dict[str, Any]) -> Tensor:
        """Apply the group's weight decay, and give the gradient."""
        decay, scale = group["weight_decay"], group["lr_scale"]
        if not (isinstance(decay, Tensor) or decay):
            return parameter.grad
        if group.get("decoupled_weight_decay"):
            pace = self._over(decay, parameter) * (1 if scale is None else self._over(scale, parameter))
            parameter.mul_(1 - group["lr"] * pace)
            return parameter.grad
        return parameter.grad.addcmul_(
            parameter, self._over(decay, parameter), value=-1 if group["maximize"] else 1
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._inner = None

    def _over(self, values: Any, parameter: Tensor) -> Tensor:
        """`values`, shaped to broadcast over the parameter."""
        key = id(values), id(parameter)
        if key not in self._views:
            own = values.to(parameter) if isinstance(values, Tensor) else parameter.new_tensor(values)
            if own.ndim and own.shape[-1] not in (1, length := parameter.shape[own.ndim - 1]):
                own = own.repeat_interleave(length // own.shape[-1], -1)  # as in one batch norm for all
            if len(self._views) > 8 * len(self.state):  # a schedule has replaced many
                self._views.clear()
            self._views[key] = values, own.view(*own.shape, *[1] * (parameter.ndim - own.ndim))
        return self._views[key][1]
