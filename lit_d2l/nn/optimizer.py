"""torch's optimizers, with a learning rate, a decay and a bound for each member."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, optim

from lit_d2l.nn.members import Members, member_norms
from lit_d2l.nn.schedules import Schedule, step_plateau
from lit_d2l.nn.update_rules import State, UpdateRule

_CLIP_EPSILON = 1e-6  # as in torch's clip_grad_norm_
#: At the schedule's peak, a `shrink` of 1 takes weights to 1/e in this many epochs.
_SHRINK_EPOCHS = 24


@dataclass(frozen=True)
class Group:
    """Parameters that take the same multiples of a member's learning rate, decay and shrinking."""

    parameters: Sequence[Tensor]
    lr: float = 1.0
    decay: float = 1.0
    shrink: float = 0.0


class MemberOptimizer(optim.Optimizer):
    """Updates each member as torch's optimizer would update it alone.

    Where the members share their rate and decay, torch's update works on the weights themselves.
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
        self._steps = 0

        like = weights[0].detach()
        rates = members.numbers("lr")
        decays = members.numbers("weight_decay") * (settings["decay"] == "optimizer")
        bounds = members.numbers(lambda trial: trial["max_norm"] or torch.inf)
        self._top_rate = rates.max().item()
        self._shares = self._full_shares = (rates / self._top_rate).to(like)
        self._ones = torch.ones_like(self._shares)
        self._decays = decays.to(like) if decays.any() else None
        self._bounds = bounds.to(like) if bounds.isfinite().any() else None
        self._shrinking = [
            (parameter, (members.numbers("shrink") * group.shrink).to(like))
            for group in self._groups
            for parameter in group.parameters
            if group.shrink
        ]
        self._plateau = {
            "best": torch.full_like(rates, torch.inf),
            "waited": torch.zeros_like(rates),
            "factor": torch.ones_like(rates),
        }
        self._direct = bool((rates == rates[0]).all() and (decays == decays[0]).all())
        self._direct &= schedule.name != "plateau"

        self._shared_decay = decays[0].item() if self._direct else 0.0

        self._rule = UpdateRule(settings, like.device)
        self._states = {p: self._rule.initial_state(p) for group in self._groups for p in group.parameters}
        self._stand_ins = {} if self._direct else {p: torch.zeros_like(p) for p in self._states}
        super().__init__([{"params": g.parameters, "lr": self._top_rate * g.lr} for g in self._groups], {})
        self._follow_schedule()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        self.update()
        return loss

    def update(self) -> None:
        """Take one step with the gradients as they are."""
        with torch.no_grad():
            if self._normalise:
                self._rescale_gradients(lambda norms: 1 / norms.clamp(min=torch.finfo(norms.dtype).tiny))
            if self._shrinking:
                pace = self._schedule(self._steps) / (_SHRINK_EPOCHS * self._schedule.steps_per_epoch)
                for parameter, strength in self._shrinking:
                    parameter.mul_((strength * -pace).exp_())
            for (lr, decay), parameters in self._by_factors().items():
                grads: list[Any] = [parameter.grad for parameter in parameters]
                states = [self._states[parameter] for parameter in parameters]
                if self._direct:
                    self._rule.apply(parameters, grads, states, lr, decay * self._shared_decay)
                else:
                    self._step_through_stand_ins(parameters, grads, states, lr, decay)
            if self._bounds is not None:
                shrink = (self._bounds / member_norms(self._weights)).clamp(max=1)
                for weight in self._weights:
                    weight.mul_(shrink)
        self._steps += 1
        self._follow_schedule()

    def _by_factors(self) -> dict[tuple[float, float], list[Tensor]]:
        """The parameters that have a gradient, by their rate and multiple of the decay: one call for each."""
        merged: dict[tuple[float, float], list[Tensor]] = {}
        for group, outer in zip(self._groups, self.param_groups, strict=True):
            if moving := [parameter for parameter in group.parameters if parameter.grad is not None]:
                merged.setdefault((outer["lr"], 0 if self._decays is None else group.decay), []).extend(
                    moving
                )
        return merged

    def _step_through_stand_ins(
        self, parameters: list[Tensor], grads: list[Tensor], states: list[State], lr: float, decay: float
    ) -> None:
        if self._decays is not None and decay:
            if self._rule.name == "adamw":
                shrink = torch.addcmul(self._ones, self._decays, self._shares, value=-lr * decay)
                for parameter in parameters:
                    parameter.mul_(shrink)
            else:
                for parameter, grad in zip(parameters, grads, strict=True):
                    grad.addcmul_(parameter, self._decays, value=decay)
        updates = [self._stand_ins[parameter].zero_() for parameter in parameters]
        self._rule.apply(updates, grads, states, lr, 0.0)
        for parameter, update in zip(parameters, updates, strict=True):
            parameter.addcmul_(update, self._shares)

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
        return {"state": list(self._states.values()), "steps": self._steps, "plateau": self._plateau}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state, saved in zip(self._states.values(), state_dict["state"], strict=True):
            for name, tensor in state.items():
                tensor.copy_(saved[name])
        self._steps, self._plateau = state_dict["steps"], dict(state_dict["plateau"])
        self._shares = self._full_shares * self._plateau["factor"].to(self._full_shares)
        self._follow_schedule()
