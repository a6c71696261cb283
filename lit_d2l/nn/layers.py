"""Layers for a stack. Activations are `(members, features, rows)`, and parameters have three axes too.

With the rows last, a fold's trials multiply their shared batch in one matmul, and batch norm and
cross-entropy find the layout that torch expects, all without a copy. Until a layer makes the trials
differ, the first axis holds only the folds.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_d2l.nn.draws import INTEGER_RANGE, Draws
from lit_d2l.nn.initialisers import initial_weight
from lit_d2l.nn.members import Members, spread


class Linear(nn.Module):
    """`nn.Linear` for each member: `weight[m]` is `(outputs, inputs)` and `bias[m]` is `(outputs, 1)`."""

    def __init__(self, members: Members, name: str, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        fill = partial(initial_weight, members.shared["init"], members.shared["init_std"], outputs, inputs)
        self.weight = nn.Parameter(members.draw(name, fill))
        self.bias = nn.Parameter(torch.zeros(len(members), outputs, 1)) if bias else None

    def forward(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """A `(members, 1, inputs)` scale multiplies the inputs."""
        weight, bias = self.weight if scale is None else self.weight * scale, self.bias
        members, outputs, inputs = weight.shape
        folds = x.shape[0]
        if folds == members:
            return _affine(weight, bias, x)
        tall_bias = None if bias is None else bias.view(folds, -1, 1)
        return _affine(weight.view(folds, -1, inputs), tall_bias, x).view(members, outputs, -1)


def _affine(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return torch.bmm(weight, x) if bias is None else torch.baddbmm(bias, weight, x)


def _per_fold_if_equal(members: Members, values: Tensor) -> Tensor:
    """Keep one value a fold where the trials agree, so that they go on sharing their input."""
    return values[:: len(members.trials)] if (values == values[0]).all() else values


class Dropout(nn.Module):
    """Inverted dropout at each member's own rate, which is rounded to a multiple of 2⁻¹⁶."""

    threshold: Tensor
    scale: Tensor

    def __init__(self, members: Members, rates: Tensor) -> None:
        super().__init__()
        dropped = (_per_fold_if_equal(members, rates) * INTEGER_RANGE).round()
        kept = INTEGER_RANGE - dropped
        threshold = dropped.clamp(max=INTEGER_RANGE - 1) - INTEGER_RANGE // 2
        self.register_buffer("threshold", threshold.int(), persistent=False)  # DDP takes no int16
        self.register_buffer(
            "scale", torch.where(kept > 0, INTEGER_RANGE / kept, 0).float(), persistent=False
        )

    def forward(self, x: Tensor, draws: Draws) -> Tensor:
        if not self.training:
            return x
        integers = spread(draws.integers(x), len(self.scale))
        mask = torch.ge(integers, self.threshold.short(), out=x.new_empty(integers.shape)).mul_(self.scale)
        count = max(len(x), len(mask))
        return spread(x, count) * spread(mask, count)


class Noise(nn.Module):
    """Adds Gaussian noise of each member's own standard deviation while training."""

    std: Tensor

    def __init__(self, members: Members, std: Tensor) -> None:
        super().__init__()
        self.register_buffer("std", _per_fold_if_equal(members, std).float(), persistent=False)

    def forward(self, x: Tensor, draws: Draws) -> Tensor:
        if not self.training:
            return x
        count = max(len(x), len(self.std))
        noise = spread(draws.normal(x), count)
        return torch.addcmul(spread(x, count), noise, spread(self.std.to(x.dtype), count))


class BatchNorm(nn.Module):
    """`nn.BatchNorm1d` for each member, over its real rows only."""

    MOMENTUM = 0.1
    EPSILON = 1e-5
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, members: Members, features: int) -> None:
        super().__init__()
        shape = (len(members), features, 1)
        self.scale = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))
        self.register_buffer("running_mean", torch.zeros(shape))
        self.register_buffer("running_var", torch.ones(shape))

    def forward(self, x: Tensor, row_weight: Tensor | None = None) -> Tensor:
        rows = x.shape[-1]
        if self.training and (row_weight is not None or rows == 1):
            real = x.new_ones(len(x), 1) if row_weight is None else spread(row_weight, len(x)) > 0
            return self._over_real_rows(x.to(self.scale.dtype), real.unsqueeze(1))
        flat = (t.view(-1) for t in (self.running_mean, self.running_var, self.scale, self.bias))
        mean, var, scale, bias = flat
        channels = x.reshape(1, -1, rows)
        normal = F.batch_norm(channels, mean, var, scale, bias, self.training, self.MOMENTUM, self.EPSILON)
        return normal.view_as(x)

    def _over_real_rows(self, x: Tensor, real: Tensor) -> Tensor:
        count = real.sum(-1, keepdim=True).clamp(min=1).to(x.dtype)
        mean = (x * real).sum(-1, keepdim=True) / count
        var = ((x - mean).square() * real).sum(-1, keepdim=True) / count
        with torch.no_grad():
            momentum = (count > 1).to(x.dtype) * self.MOMENTUM  # one row says nothing about the spread
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(var * count / (count - 1).clamp(min=1), momentum)
        return (x - mean) * torch.rsqrt(var + self.EPSILON) * self.scale + self.bias
