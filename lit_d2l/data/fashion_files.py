"""Fashion-MNIST's files as arrays."""

from pathlib import Path
from typing import Literal

import numpy as np

from lit_d2l.data import hub
from lit_d2l.errors import require


def read_fashion_mnist(
    split: Literal["train", "test"], root: str | Path | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Images, writable uint8 `(n, 28, 28)`, and labels, int64 `(n,)`."""
    require(split in ("train", "test"), f"Fashion-MNIST has no split {split!r}; choose 'train' or 'test'")
    # The hash vouches for the layout, so the IDX headers are only skipped.
    images = np.frombuffer(hub.read(f"fashion_mnist_{split}_images", root), np.uint8, offset=16)
    labels = np.frombuffer(hub.read(f"fashion_mnist_{split}_labels", root), np.uint8, offset=8)
    return images.reshape(-1, 28, 28), labels.astype(np.int64)
