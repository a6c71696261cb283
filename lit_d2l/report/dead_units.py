"""Hidden units that no row switches on. Large steps leave them so, and the net then looks too small."""

import math
from typing import Any

import numpy as np
from torch import Tensor, nn

from lit_d2l.learners.outcome import Outcome, Trained
from lit_d2l.selection.scoring import predicted

#: Of fewer units, half may be dead by the luck of their first weights.
_FEWEST_UNITS = 8


def dead_share(outcome: Outcome, member: Trained, rows: np.ndarray) -> float:
    """The share of units that are negative for all of `rows`, in the hidden layer that has most of them."""
    alive: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, _: Any, output: Tensor) -> None:
        alive[layer] = (output.reshape(-1, output.shape[-1]) > 0).any(0) | alive.get(layer, False)

    layers = [layer for layer in member.model.module.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    try:
        predicted(outcome, member, rows)
    finally:
        for hook in hooks:
            hook.remove()
    hidden = [units for units in list(alive.values())[:-1] if len(units) >= _FEWEST_UNITS]
    return max((1 - units.float().mean().item() for units in hidden), default=math.nan)
