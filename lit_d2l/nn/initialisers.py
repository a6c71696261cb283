"""Initial weights, by name."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import init

Init = Literal["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "normal", "torch"]

_FILLS: dict[str, Callable[..., Tensor]] = {
    "xavier_uniform": init.xavier_uniform_,
    "xavier_normal": init.xavier_normal_,
    "kaiming_uniform": init.kaiming_uniform_,
    "kaiming_normal": init.kaiming_normal_,
    "torch": partial(init.kaiming_uniform_, a=math.sqrt(5)),  # what nn.Linear does
}


def initial_weight(name: Init, std: float, outputs: int, inputs: int, generator: torch.Generator) -> Tensor:
    """One member's `(outputs, inputs)` matrix. Only "normal" reads `std`."""
    fill = partial(init.normal_, std=std) if name == "normal" else _FILLS[name]
    return fill(torch.empty(outputs, inputs), generator=generator)
