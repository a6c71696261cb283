"""Rules for convolutions and pooling. The members join the channels, which lie last in memory.

There the processor's kernels are vectorised, and a net's layers hand on their outputs without a copy.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _joined(images: Tensor) -> Tensor:
    """`(members, rows, channels, height, width)` to `(rows, members·channels, height, width)`."""
    return images.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)


def _parted(batcher: Any, images: Tensor) -> Any:
    return batcher.of(images.unflatten(1, (batcher.count, -1)).transpose(0, 1))


def _kernels(batcher: Any, weight: Any) -> Tensor:
    return batcher.by_member(weight).flatten(0, 1).contiguous(memory_format=torch.channels_last)


def _inputs(batcher: Any, x: Any, groups: int, is_shared: bool) -> tuple[Tensor, int]:
    """A fold's trials convolve its images as one group."""
    images = x.tensor if is_shared and groups == 1 and hasattr(x, "tensor") else batcher.by_member(x)
    return _joined(images), len(images) * groups


def _convolution(batcher: Any, op: Any, x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    *others, groups = settings
    if others[3]:  # transposed
        return None
    images, groups = _inputs(batcher, x, groups, is_shared=True)
    biases = bias if bias is None else batcher.by_member(bias).flatten()
    return _parted(batcher, op(images, _kernels(batcher, weight), biases, *others, groups))


def _convolution_backward(batcher: Any, op: Any, gradient: Any, x: Any, weight: Any, *settings: Any) -> Any:
    _, *others, groups, wanted = settings
    if others[3]:
        return None
    images, groups = _inputs(batcher, x, groups, is_shared=not wanted[0])
    kernels = _kernels(batcher, weight)
    results = op(
        _joined(batcher.by_member(gradient)), images, kernels, [len(kernels)], *others, groups, wanted
    )
    of_x, *of_weights = (
        result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)
    )
    by_member = (None if t is None else batcher.of(t.unflatten(0, (batcher.count, -1))) for t in of_weights)
    return None if of_x is None else _parted(batcher, of_x), *by_member


def _by_channel(batcher: Any, op: Any, *args: Any) -> Any:
    are_images = [isinstance(getattr(argument, "tensor", argument), Tensor) for argument in args]
    result = op(
        *(_joined(batcher.by_member(a)) if is_one else a for a, is_one in zip(args, are_images, strict=True))
    )
    return (
        [_parted(batcher, part) for part in result] if isinstance(result, tuple) else _parted(batcher, result)
    )


RULES: dict[Any, Callable[..., Any]] = {
    aten.convolution: _convolution,
    aten.convolution_backward: _convolution_backward,
    **dict.fromkeys([aten.max_pool2d_with_indices, aten.max_pool2d_with_indices_backward], _by_channel),
    **dict.fromkeys([aten.avg_pool2d, aten.avg_pool2d_backward], _by_channel),
}
