"""torch's optimizers, with a learning rate, a decay and a bound for each member."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, optim

from lit_d2l.nn.members import Members, Settings, member_norms
from lit_d2l.nn.schedules import Schedule, step_plateau

OptimizerName = Literal["sgd", "adagrad", "rmsprop", "adam", "adamw"]
_CLIP_EPSILON = 1e-6  # as in torch's clip_grad_norm_


@dataclass(frozen=True)
class Group:
    """Parameters that take the same multiples of a member's learning rate and decay."""

    parameters: Sequence[Tensor]
    lr: float = 1.0
    decay: float = 1.0


def _torch_optimizer(settings: Settings, groups: list[dict[str, Any]], fused: bool) -> optim.Optimizer:
    match settings["optimizer"]:
        case "sgd":
            return optim.SGD(
                groups, momentum=settings["momentum"], nesterov=settings["nesterov"], fused=fused
            )
        case "adagrad":
            return optim.Adagrad(groups, fused=fused and groups[0]["params"][0].is_cpu)
        case "rmsprop":
            return optim.RMSprop(groups, momentum=settings["momentum"])
    adam = optim.AdamW if settings["optimizer"] == "adamw" else optim.Adam
    return adam(groups, betas=tuple(settings["betas"]), fused=fused)


class MemberOptimizer(optim.Optimizer):
    """Updates each member as torch's optimizer would update it alone.

    Where the members share their rate and decay, torch's optimizer works on the weights themselves.
    Otherwise it works on zeroed stand-ins, at the largest rate. What it leaves in them is its update,
    and every one of these optimizers is linear in the rate, so each member takes its own share of that.
    """

    def __init__(
        self, members: Members, groups: Sequence[Group], weights: Sequence[Tensor], schedule: Schedule
    ) -> None:
        settings = members.shared
        self._groups = [group for group in groups if group.parameters]
        self._weights, self._schedule = weights, schedule
        self._normalise = settings["normalize_gradients"]
        self._decoupled = settings["optimizer"] == "adamw"
        self._steps = 0

        like = weights[0].detach()
        rates = members.numbers("lr")
        decays = members.numbers("weight_decay") * (settings["decay"] == "optimizer")
        bounds = members.numbers(lambda trial: trial["max_norm"] or torch.inf)
        self._top_rate = rates.max().item()
        self._shares = self._full_shares = (rates / self._top_rate).to(like)
        self._decays = decays.to(like) if decays.any() else None
        self._bounds = bounds.to(like) if bounds.isfinite().any() else None
        self._plateau = {
            "best": torch.full_like(rates, torch.inf),
            "waited": torch.zeros_like(rates),
            "factor": torch.ones_like(rates),
        }
        self._direct = bool((rates == rates[0]).all() and (decays == decays[0]).all())
        self._direct &= schedule.name != "plateau"

        inner_groups = [
            {
                "params": [p if self._direct else torch.zeros_like(p) for p in group.parameters],
                "weight_decay": decays[0].item() * group.decay * self._direct,
            }
            for group in self._groups
        ]
        self._inner = _torch_optimizer(settings, inner_groups, fused=like.is_cpu or like.is_cuda)
        super().__init__([{"params": g.parameters, "lr": self._top_rate * g.lr} for g in self._groups], {})
        self._follow_schedule()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        loss = None if closure is None else closure()
        self.update()
        return loss

    def update(self) -> None:
        """Take one step with the gradients as they are."""
        with torch.no_grad():
            if self._normalise:
                self._rescale_gradients(lambda norms: 1 / norms.clamp(min=torch.finfo(norms.dtype).tiny))
            for inner, outer in zip(self._inner.param_groups, self.param_groups, strict=True):
                inner["lr"] = outer["lr"]
            if self._direct:
                self._inner.step()
            else:
                self._step_through_stand_ins()
            if self._bounds is not None:
                shrink = (self._bounds / member_norms(self._weights)).clamp(max=1)
                for weight in self._weights:
                    weight.mul_(shrink)
        self._steps += 1
        self._follow_schedule()

    def _step_through_stand_ins(self) -> None:
        moves = []
        for group, inner in zip(self._groups, self._inner.param_groups, strict=True):
            for parameter, stand_in in zip(group.parameters, inner["params"], strict=True):
                stand_in.grad = parameter.grad
                if parameter.grad is None:
                    continue
                moves.append((parameter, stand_in))
                if self._decays is None or not group.decay:
                    continue
                if self._decoupled:
                    parameter.mul_(1 - self._decays * self._shares * (inner["lr"] * group.decay))
                else:
                    parameter.grad.addcmul_(parameter, self._decays, value=group.decay)
        self._inner.step()
        for parameter, stand_in in moves:
            parameter.addcmul_(stand_in, self._shares)
            stand_in.zero_()

    def _follow_schedule(self) -> None:
        if self._schedule.name != "constant":  # a constant rate stays open to schedulers from outside
            rate = self._top_rate * self._schedule(self._steps)
            for group, outer in zip(self._groups, self.param_groups, strict=True):
                outer["lr"] = rate * group.lr

    def observe(self, validation_losses: Tensor) -> None:
        """Feed the plateau schedule each member's loss."""
        schedule = self._schedule
        step_plateau(
            self._plateau, validation_losses.view(-1, 1, 1), schedule.epochs_between_drops, schedule.drop
        )
        self._shares = self._full_shares * self._plateau["factor"].to(self._full_shares)

    def clip(self, limit: float, by_value: bool) -> None:
        """Clip each member's gradient on its own."""
        if by_value:
            for gradient in self._gradients():
                gradient.clamp_(-limit, limit)
        else:
            self._rescale_gradients(lambda norms: (limit / (norms + _CLIP_EPSILON)).clamp_(max=1))

    def _rescale_gradients(self, factor_for: Callable[[Tensor], Tensor]) -> None:
        gradients = self._gradients()
        factor = factor_for(member_norms(gradients))
        for gradient in gradients:
            gradient.mul_(factor)

    def _gradients(self) -> list[Tensor]:
        return [p.grad for group in self._groups for p in group.parameters if p.grad is not None]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self._groups:  # torch's own opens a profiler range, which costs more than this
            for parameter in group.parameters:
                parameter.grad = None if set_to_none else torch.zeros_like(parameter)

    def state_dict(self) -> dict[str, Any]:
        """Only what training has changed, so that it also fits a stack of some of these members."""
        return {"state": self._inner.state_dict()["state"], "steps": self._steps, "plateau": self._plateau}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._inner.load_state_dict({**self._inner.state_dict(), "state": state_dict["state"]})
        self._steps, self._plateau = state_dict["steps"], dict(state_dict["plateau"])
        self._shares = self._full_shares * self._plateau["factor"].to(self._full_shares)
        self._follow_schedule()
