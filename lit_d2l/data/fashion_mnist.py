"""Zalando's Fashion-MNIST: 28 × 28 grey images of ten kinds of clothing."""

from functools import cached_property, partial
from typing import Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.augmentation import augment
from lit_d2l.data.base import BatchSize, RowsDataModule, require_count
from lit_d2l.data.fashion_files import read_fashion_mnist
from lit_d2l.data.folds import Augment
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Scaling, Statistics
from lit_d2l.data.settings import SplitSettings
from lit_d2l.errors import require

_MEASURED_IMAGES = 5000  # four million pixels settle one mean and one spread


class PixelScaling(Scaling):
    """Bytes to the range 0 to 1, or to the mean 0 and variance 1 of the training images."""

    def __init__(self, normalize: bool) -> None:
        self._normalize = normalize

    def measure(self, rows: Rows, train: np.ndarray) -> Statistics:
        if not self._normalize:
            return {}
        std, mean = torch.std_mean(rows.x[train[:_MEASURED_IMAGES]].float())
        return {"mean": mean.view(1, 1, 1, 1), "scale": 1 / std.view(1, 1, 1, 1)}

    def features(self, x: Tensor, statistics: Statistics) -> Tensor:
        pixels = x.to(torch.float32, copy=True)
        if not self._normalize:
            return pixels.mul_(1 / 255)
        return pixels.sub_(statistics["mean"]).mul_(statistics["scale"])


class FashionMNISTDataModule(RowsDataModule):
    """Yields `(rows, 1, 28, 28)` images. Validation takes 6,000 of the 60,000 training images."""

    after_reading = frozenset({"batch_size", "normalize", "flip", "shift", "erase"})
    target_name = "label"
    classes = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )

    def __init__(
        self,
        root: str | None = None,
        images: int | None = None,
        normalize: bool = False,
        flip: bool = False,
        shift: int = 0,
        erase: float = 0.0,
        batch_size: BatchSize = 256,
        val_fraction: float = 0.1,
        **settings: Unpack[SplitSettings],
    ) -> None:
        """Where the images are, and what is done to them.

        Args:
            root: The data folder; by default $LIT_D2L_DATA or the user's cache. Debian's copy is found too.
            images: Use only this many of the training images, the validation ones included.
            normalize: Scale pixels to mean 0 and variance 1, not to the range 0 to 1.
            flip: Mirror half the training images.
            shift: Move each training image by up to this many pixels each way.
            erase: The share of training images in which a box is blanked.
            batch_size: Images in a training batch, or "full".
            val_fraction: The share of the images that `fit` validates on.
        """
        super().__init__(batch_size=batch_size, val_fraction=val_fraction, **settings)
        require_count(shift, "data.shift", least=0)
        require(shift < 28, f"data.shift must be below the image's 28 pixels, not {shift}")
        require(0 <= erase <= 1, f"data.erase must be from 0 to 1, not {erase}")
        if images is not None:
            require_count(images, "data.images")

    def _read(self, split: Literal["train", "test"], count: int | None) -> Rows:
        images, labels = read_fashion_mnist(split, self.hparams["root"])
        return Rows(torch.from_numpy(images[:count, None]), torch.from_numpy(labels[:count]))

    def read(self) -> Rows:
        return self._read("train", self.hparams["images"])

    def read_test(self) -> Rows:
        return self._read("test", None)

    @cached_property
    def scaling(self) -> Scaling:
        return PixelScaling(self.hparams["normalize"])

    @property
    def augment(self) -> Augment | None:
        changes = {name: self.hparams[name] for name in ("flip", "shift", "erase")}
        return partial(augment, **changes) if any(changes.values()) else None
