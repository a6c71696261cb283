"""What the generated data sets share."""

from typing import Unpack

import numpy as np
import torch

from lit_d2l.data.base import RowsDataModule, require_count
from lit_d2l.data.rows import Rows
from lit_d2l.data.settings import SyntheticSettings
from lit_d2l.data.splitting import Split
from lit_d2l.errors import require
from lit_d2l.seeding import Purpose, numpy_generator


class SyntheticDataModule(RowsDataModule):
    """Rows drawn from a known function plus Gaussian noise."""

    def __init__(
        self,
        noise: float = 0.1,
        train_rows: int = 100,
        val_rows: int = 100,
        test_rows: int = 100,
        val_fraction: float | None = None,
        **settings: Unpack[SyntheticSettings],
    ) -> None:
        """How much is drawn.

        Args:
            noise: The standard deviation of the noise.
            train_rows: Rows to train on.
            val_rows: Rows to validate on. `cv` pools them with the training rows.
            test_rows: Rows for `test` and `predict`.
            val_fraction: Split the pooled rows by this share instead.
        """
        super().__init__(val_fraction=val_fraction, **settings)
        require(0 <= noise < np.inf, f"data.noise must be 0 or more, not {noise}")
        require_count(train_rows, "data.train_rows")
        require_count(val_rows, "data.val_rows", least=0)
        require_count(test_rows, "data.test_rows")

    def draw_truth(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`(count, features)` inputs, and their `(count,)` targets without noise."""
        raise NotImplementedError

    def draw(self, count: int, stream: int) -> Rows:
        """Rows from one of the seed's independent streams. Streams 0 to 2 are the three splits."""
        x, truth = self.draw_truth(count, numpy_generator(self.seed, Purpose.DATA, stream, 0))
        targets = self.observe(truth, numpy_generator(self.seed, Purpose.DATA, stream, 1))
        return Rows(torch.from_numpy(x).float(), targets)

    def validation_truth(self) -> np.ndarray:
        """The validation rows' targets without noise."""
        return self.draw_truth(self.hparams["val_rows"], numpy_generator(self.seed, Purpose.DATA, 1, 0))[1]

    def observe(self, truth: np.ndarray, generator: np.random.Generator) -> torch.Tensor:
        """Targets, with fresh noise."""
        return self.targets_from(truth + generator.normal(0, self.hparams["noise"], len(truth)))

    def target_moments(self, truth: np.ndarray) -> tuple[torch.Tensor, float]:
        """The best possible `(rows, outputs)` prediction, and the squared error that even it makes."""
        return torch.from_numpy(truth).unsqueeze(1), self.hparams["noise"] ** 2

    def targets_from(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).float().unsqueeze(1)

    def read(self) -> Rows:
        train, validation = self.draw(self.hparams["train_rows"], 0), self.draw(self.hparams["val_rows"], 1)
        return Rows(torch.cat([train.x, validation.x]), torch.cat([train.targets, validation.targets]))

    def read_test(self) -> Rows:
        return self.draw(self.hparams["test_rows"], 2)

    def holdout(self) -> Split:
        if self.hparams["val_fraction"] is not None or self.hparams["folds"] is not None:
            return super().holdout()
        is_training = self.rows.source_rows < self.hparams["train_rows"]
        validation = np.flatnonzero(~is_training)
        return Split(np.flatnonzero(is_training), validation, validation)

    @property
    def true_weights(self) -> list[float] | None:
        """The weights that made the data, where they are few enough to print."""
        return None
