"""Two classes that no straight line separates."""

from typing import Unpack

import numpy as np
import torch

from lit_d2l.data.base import BatchSize
from lit_d2l.data.settings import XORSettings
from lit_d2l.data.synthetic import SyntheticDataModule


class XORDataModule(SyntheticDataModule):
    """Points in the square from -1 to 1, labelled by whether their two signs differ."""

    classes = ("same", "different")
    target_name = "signs"

    def __init__(
        self,
        noise: float = 0.0,
        train_rows: int = 400,
        val_rows: int = 400,
        batch_size: BatchSize = 50,
        **settings: Unpack[XORSettings],
    ) -> None:
        super().__init__(
            noise=noise, train_rows=train_rows, val_rows=val_rows, batch_size=batch_size, **settings
        )

    def draw_truth(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.uniform(-1, 1, (count, 2))
        return x, -x.prod(1)

    def targets_from(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values > 0).long()

    def target_moments(self, truth: np.ndarray) -> tuple[torch.Tensor, float]:
        values, noise = torch.from_numpy(truth), self.hparams["noise"]
        different = torch.special.ndtr(values / noise) if noise else (values > 0).double()
        return torch.stack([1 - different, different], dim=1), (2 * different * (1 - different)).mean().item()
