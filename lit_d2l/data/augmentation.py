"""Random changes to whole batches of `(rows, channels, height, width)` images, on their device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_ERASED_SIDE = (0.2, 0.5)  # of the image's side


def augment(images: Tensor, choices: np.ndarray, flip: bool, shift: int, erase: float) -> Tensor:
    """Mirror half the images, move each by up to `shift` pixels, and blank a box in a share `erase`.

    `choices` holds eight uniform numbers in [0, 1) for each image.
    """
    chance = torch.from_numpy(choices).to(images.device, non_blocking=True).T
    if shift:
        images = _shift(images, shift, (chance[:2] * (2 * shift + 1)).long())
    if flip:
        mirrored = torch.from_numpy(np.flatnonzero(choices[:, 2] < 0.5)).to(images.device, non_blocking=True)
        images = images.index_copy(0, mirrored, images.index_select(0, mirrored).flip(-1))
    if erase:
        height, width = images.shape[-2:]
        in_rows = _span(height, chance[3], chance[4]) & (chance[7] < erase).unsqueeze(1)
        box = in_rows[:, None, :, None] & _span(width, chance[5], chance[6])[:, None, None, :]
        images = images * (~box).to(images.dtype)
    return images


def _shift(images: Tensor, margin: int, corners: Tensor) -> Tensor:
    height, width = images.shape[-2:]
    windows = F.pad(images, [margin] * 4).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(images), device=images.device), :, corners[0], corners[1]]


def _span(side: int, length_chance: Tensor, start_chance: Tensor) -> Tensor:
    """A `(rows, side)` mask of one run of pixels for each image."""
    shortest, longest = _ERASED_SIDE
    length = (side * (shortest + (longest - shortest) * length_chance)).round().unsqueeze(1)
    start = ((side - length + 1) * start_chance.unsqueeze(1)).floor()
    pixels = torch.arange(side, device=length.device)
    return (pixels >= start) & (pixels < start + length)
