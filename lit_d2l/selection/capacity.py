"""Cuts folds × trials into stacks that fit in memory."""

import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from lit_d2l.data.folds import KEPT_BYTES
from lit_d2l.data.splitting import Split
from lit_d2l.nn.layers import Linear
from lit_d2l.selection.job import Job

#: On a CPU a larger stack is no faster, as it no longer fits any cache.
_CPU_BYTES = 384 * 2**20
_SHARE_OF_GPU = 0.4
#: Of each weight: itself, its gradient, two optimizer averages, its stand-in, its best value.
_COPIES_OF_WEIGHTS = 6
#: Of each activation: before and after the nonlinearity, a mask, a gradient.
_COPIES_OF_ACTIVATIONS = 4
_EVALUATED_NUMBERS = 2**22


@dataclass(frozen=True)
class Footprint:
    """The numbers that one model, with its variants, holds in weights, and for each row in activations."""

    weights: int
    activations: int
    inputs: int

    @classmethod
    def of(cls, module: nn.Module, inputs: int, models: int = 1) -> "Footprint":
        layers = [layer.weight.shape for layer in module.modules() if isinstance(layer, Linear)]
        widths = sum(shape[0] * (shape[1] + (shape[2] if shape[2] != inputs else 0)) for shape in layers)
        return cls(sum(p.numel() for p in module.parameters()) // models, math.ceil(widths / models), inputs)

    def rows_at_once(self, folds: int, trials: int) -> int:
        """How many rows to evaluate in one pass."""
        return max(_EVALUATED_NUMBERS // (folds * (self.inputs + trials * self.activations)), 16)


class Sweeper:
    """A Trainer and its module refer to each other, so only a full collection frees a finished stack.

    That takes a tenth of a second, and Python may put it off for gigabytes.
    """

    _garbage = 0

    @classmethod
    def after_stack(cls, job: Job, footprint: Footprint, folds: int, trials: int) -> None:
        finished_rows = min(4 * folds * len(job.data.rows) * footprint.inputs, KEPT_BYTES)
        cls._garbage += finished_rows + 4 * _COPIES_OF_WEIGHTS * footprint.weights * folds * trials
        if cls._garbage > _CPU_BYTES:
            gc.collect()
            cls._garbage = 0


def cut_into_stacks(
    job: Job, footprint: Footprint, splits: Sequence[Split], one_at_a_time: bool
) -> tuple[list[list[Split]], int]:
    """Groups of splits that train together, and the most trials that may join them."""
    if one_at_a_time:
        return [[split] for split in splits], 1
    device, rows = job.device, min(job.data.batch_size, len(job.data.rows))
    budget = _CPU_BYTES
    if device.type == "cuda":
        budget = int(_SHARE_OF_GPU * torch.cuda.get_device_properties(device).total_memory)
    model = 4 * (
        _COPIES_OF_WEIGHTS * footprint.weights + _COPIES_OF_ACTIVATIONS * rows * footprint.activations
    )
    fold = 4 * _COPIES_OF_ACTIVATIONS * rows * footprint.inputs
    most_folds = max(budget // (model + fold), 1)

    # Adam counts steps, so folds with another number of batches an epoch cannot share a stack.
    by_batches: dict[int, list[Split]] = {}
    for split in splits:
        by_batches.setdefault(math.ceil(len(split.train) / rows), []).append(split)
    groups = [
        same[n : n + most_folds] for same in by_batches.values() for n in range(0, len(same), most_folds)
    ]
    return groups, max((budget // max(map(len, groups)) - fold) // model, 1)
