"""torch's optimizers in their functional form, which costs a third as much per call as the classes."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

from lit_d2l.nn.members import Settings

OptimizerName = Literal["sgd", "adagrad", "rmsprop", "adam", "adamw"]
#: One parameter's running averages and step count.
State = dict[str, Tensor]


class UpdateRule:
    """The optimizer that the settings name, with torch's defaults for all that they leave open."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.name, self._momentum, self._nesterov = (
            settings[k] for k in ("optimizer", "momentum", "nesterov")
        )
        self._betas = settings["betas"]
        self._fused = device.type == "cpu" or (device.type == "cuda" and self.name != "adagrad")

    def initial_state(self, parameter: Tensor) -> State:
        averages = {"sgd": (), "adagrad": ("squares",), "rmsprop": ("squares",)}.get(
            self.name, ("mean", "squares")
        )
        state = {
            name: torch.zeros_like(parameter) for name in (*averages, *["momentum"] * bool(self._momentum))
        }
        if self.name != "sgd":
            on_device = self._fused and self.name != "rmsprop"
            state["step"] = torch.zeros(
                (), dtype=torch.float32, device=parameter.device if on_device else "cpu"
            )
        return state

    def apply(
        self, targets: list[Tensor], grads: list[Tensor], states: Sequence[State], lr: float, decay: float
    ) -> None:
        """Move `targets` in place."""

        def kept(name: str) -> list:
            return [state[name] for state in states if name in state]

        common: dict = {"lr": lr, "weight_decay": decay, "maximize": False}
        if self.name == "sgd":
            is_plain = not self._momentum and targets[0].is_cpu  # one pass already, and quicker to call
            kind: dict = {"foreach": False, "fused": False} if is_plain else {"fused": self._fused}
            momenta = kept("momentum") or [None] * len(targets)
            sgd(
                targets,
                grads,
                momenta,
                momentum=self._momentum,
                dampening=0,
                nesterov=self._nesterov,
                **kind,
                **common,
            )
        elif self.name == "adagrad":
            adagrad(
                targets, grads, kept("squares"), kept("step"), self._fused, lr_decay=0, eps=1e-10, **common
            )
        elif self.name == "rmsprop":
            averages: tuple[list, list, list, list] = kept("squares"), [], kept("momentum"), kept("step")
            rmsprop(
                targets,
                grads,
                *averages,
                alpha=0.99,
                eps=1e-8,
                momentum=self._momentum,
                centered=False,
                **common,
            )
        else:
            common |= {"beta1": self._betas[0], "beta2": self._betas[1], "eps": 1e-8, "amsgrad": False}
            averages = kept("mean"), kept("squares"), [], kept("step")
            adam(
                targets,
                grads,
                *averages,
                fused=self._fused,
                decoupled_weight_decay=self.name == "adamw",
                **common,
            )
