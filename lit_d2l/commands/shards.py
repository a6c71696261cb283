"""Prediction shared out over the processes that the Trainer flags ask for."""

from collections.abc import Callable

import torch
from lightning import Fabric
from torch import Tensor

from lit_d2l.errors import UsageError
from lit_d2l.selection.job import Job
from lit_d2l.selection.predictor import Predictor
from lit_d2l.selection.training import quiet


def sharded_values(job: Job, predictor: Predictor) -> Callable[[Tensor], Tensor]:
    """`predictor.values`, with each rank taking a run of the rows. Every rank gets all, in order."""
    flags = {name: job.flags[name] for name in ("strategy", "devices", "num_nodes") if name in job.flags}
    if not flags:
        return predictor.to(job.device).values
    with quiet():
        try:
            fabric = Fabric(accelerator=job.accelerator, **{"devices": 1, **flags})
            fabric.launch()
        except (ValueError, TypeError) as error:
            raise UsageError(f"trainer: {' '.join(str(error).split())}") from error
    predictor.to(fabric.device)

    def values(x: Tensor) -> Tensor:
        shares = x.tensor_split(fabric.world_size)
        mine = shares[fabric.global_rank]
        padded = torch.zeros(len(shares[0]), predictor.module.task.outputs, dtype=torch.float64)
        if len(mine):
            padded[: len(mine)] = predictor.values(mine)
        gathered = torch.as_tensor(fabric.all_gather(padded)).cpu().view(fabric.world_size, *padded.shape)
        return torch.cat([part[: len(share)] for part, share in zip(gathered, shares, strict=True)])

    return values
