"""Prediction shared out over the processes that the Trainer flags ask for."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import Fabric
from torch import Tensor

from lit_d2l.errors import UsageError
from lit_d2l.learners.trainers import quiet
from lit_d2l.recipe import Recipe


def sharded_values(recipe: Recipe, predictor: Any) -> Callable[[Tensor], Tensor] | None:
    """`predictor.values`, with each rank taking a run of the rows. Every rank gets all, in order.

    None where one process does it all, on the recipe's device.
    """
    flags = {
        name: recipe.flags[name] for name in ("strategy", "devices", "num_nodes") if name in recipe.flags
    }
    if not flags or recipe.task is None:
        predictor.to(recipe.device)
        return None
    with quiet():
        try:
            fabric = Fabric(accelerator=recipe.accelerator, **{"devices": 1, **flags})
            fabric.launch()
        except (ValueError, TypeError) as error:
            raise UsageError(f"trainer: {' '.join(str(error).split())}") from error
    predictor.to(fabric.device)

    def values(x: Tensor) -> Tensor:
        shares = x.tensor_split(fabric.world_size)
        mine = shares[fabric.global_rank]
        padded = torch.zeros(len(shares[0]), recipe.data.task.outputs, dtype=torch.float64)
        if len(mine):
            padded[: len(mine)] = predictor.values(mine)
        gathered = torch.as_tensor(fabric.all_gather(padded)).cpu().view(fabric.world_size, *padded.shape)
        return torch.cat([part[: len(share)] for part, share in zip(gathered, shares, strict=True)])

    return values
