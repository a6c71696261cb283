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
        self.kind, self._inner = kind, None
        plain = kind([torch.zeros(1)], **defaults).defaults
        super().__init__(groups, {**plain, "lr_scale": None, "shrink": None})

    def _start(self) -> Any:
        """Waits for the first step, by when the parameters are on their device."""
        device, groups = self.param_groups[0]["params"][0].device, []
        fused = {"fused": True, "foreach": None} if self.kind in _FUSED.get(device.type, ()) else {}
        for group in self.param_groups:
            is_direct = group["lr_scale"] is None and not isinstance(
                group["weight_decay"] if "weight_decay" in group else 0, Tensor
            )
            targets = group["params"] if is_direct else [torch.zeros_like(p) for p in group["params"]]
            is_one_pass = self.kind is optim.SGD and not group["momentum"] and device.type == "cpu"
            groups.append({**group, "params": targets, **({"fused": False} if is_one_pass else fused)})
            if not is_direct:
                groups[-1]["weight_decay"] = 0.0
        inner = self.kind(groups)
        for group, own in zip(inner.param_groups, self.param_groups, strict=True):
            for target, parameter in zip(group["params"], own["params"], strict=True):
                state = inner.state[target]
                for name, saved in self.state.get(parameter, {}).items():
                    is_counter = isinstance(saved, Tensor) and not saved.ndim and not group.get("fused")
                    state[name] = saved if saved is None else saved.to("cpu" if is_counter else device)
                self.state[parameter] = state
        inner._accelerator_graph_capture_health_check = bool  # type: ignore[assignment]  # no graph is captured
        self._shared = [name for name in ("lr", "momentum", "betas") if name in inner.defaults]
        self._step = inspect.unwrap(self.kind.step)  # its wrappers cost more than a small model's update
        return inner

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            self.update()
        return loss

    def update(self) -> None:
        """One step with the gradients as they are. The caller turns autograd off."""
        inner = self._inner = self._inner or self._start()
        moved = []
        for group, own in zip(inner.param_groups, self.param_groups, strict=True):
            for name in self._shared:
                group[name] = own[name]
            if own["shrink"] is not None:
                factor = (own["shrink"] * -own["lr"]).exp_()
                for parameter in own["params"]:
                    parameter.mul_(_over(factor, parameter))
            if group["params"][0] is not own["params"][0]:
                for target, parameter in zip(group["params"], own["params"], strict=True):
                    target.grad = None if parameter.grad is None else self._decayed(parameter, own)
                    if target.grad is not None:
                        moved.append((parameter, target.zero_(), own["lr_scale"]))
        self._step(inner)
        for parameter, update, scale in moved:
            parameter.add_(update) if scale is None else parameter.addcmul_(update, _over(scale, parameter))

    def _decayed(self, parameter: Any, group: dict[str, Any]) -> Tensor:
        """Apply the group's weight decay, and give the gradient."""
        decay, scale = group["weight_decay"], group["lr_scale"]
        if not isinstance(decay, Tensor):
            if not decay:
                return parameter.grad
            decay = parameter.new_tensor(decay)
        if group.get("decoupled_weight_decay"):
            pace = _over(decay, parameter) * (1 if scale is None else _over(scale, parameter))
            parameter.mul_(1 - group["lr"] * pace)
            return parameter.grad
        return parameter.grad.addcmul_(
            parameter, _over(decay, parameter), value=-1 if group["maximize"] else 1
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._inner = None


def _over(values: Tensor, parameter: Tensor) -> Tensor:
    if values.ndim and values.shape[-1] not in (1, length := parameter.shape[values.ndim - 1]):
        values = values.repeat_interleave(length // values.shape[-1], -1)  # as in one batch norm for all
    return values.to(parameter).view(*values.shape, *[1] * (parameter.ndim - values.ndim))
