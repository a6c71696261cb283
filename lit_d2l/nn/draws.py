"""Random numbers that depend only on the seed, the fold and the epoch.

No random state needs saving, and a fold draws the same numbers alone as in a stack.
"""

import enum
import os
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

INTEGER_RANGE = 2**16


class Purpose(enum.IntEnum):
    """Keeps the streams of one seed apart."""

    WEIGHTS = enum.auto()
    NOISE = enum.auto()
    ORDER = enum.auto()
    AUGMENTATION = enum.auto()
    DATA = enum.auto()
    SPLIT = enum.auto()
    GLOBAL = enum.auto()
    SEARCH = enum.auto()
    REPORT = enum.auto()


def default_seed() -> int:
    """The seed last given to `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", "0"))


def numpy_generator(seed: int, purpose: Purpose, *place: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([seed, purpose, *place]))


def derive_seed(seed: int, purpose: Purpose, *place: int) -> int:
    return int(np.random.SeedSequence([seed, purpose, *place]).generate_state(1)[0])


class Draws:
    """One epoch's noise for a stack. A fold's trials share it, each at its own strength.

    Attributes:
        sizes: The real rows of each fold in the current batch, if it is padded.
    """

    def __init__(self, seed: int, folds: Sequence[int], epoch: int = 0, rank: int = 0) -> None:
        self._places = [(seed, Purpose.NOISE, fold, epoch, rank) for fold in folds]
        self._torch_generators: dict[torch.device, list[torch.Generator]] = {}
        self.sizes: Sequence[int] | None = None

    def integers(self, like: Tensor) -> Tensor:
        """Uniform int16 `(folds, features, rows)`: four to a random word, which makes dropout cheap."""

        def draw(fold: int, features: int, rows: int) -> Tensor:
            count = -(-features * rows // 4)
            if like.is_cpu:  # NumPy's generator is several times faster than torch's
                words = torch.from_numpy(self._numpy_generators[fold].bit_generator.random_raw(count))
            else:
                words = like.new_empty(count, dtype=torch.int64)
                words.random_(-(2**63), None, generator=self._generators_on(like.device)[fold])
            return words.view(torch.int16)[: features * rows].view(features, rows)

        return self._by_fold(draw, like)

    def normal(self, like: Tensor) -> Tensor:
        """Standard normal `(folds, features, rows)`."""
        generators = self._generators_on(like.device)
        return self._by_fold(
            lambda fold, *shape: like.new_empty(shape).normal_(generator=generators[fold]), like
        )

    def _by_fold(self, draw: Callable[[int, int, int], Tensor], like: Tensor) -> Tensor:
        _, features, rows = like.shape
        parts = []
        for fold in range(len(self._places)):
            real = rows if self.sizes is None else min(rows, self.sizes[fold])
            part = draw(fold, features, real)
            parts.append(part if real == rows else F.pad(part, (0, rows - real)))
        return parts[0].unsqueeze(0) if len(parts) == 1 else torch.stack(parts)

    @cached_property
    def _numpy_generators(self) -> list[np.random.Generator]:
        return [numpy_generator(*place) for place in self._places]

    def _generators_on(self, device: torch.device) -> list[torch.Generator]:
        if device not in self._torch_generators:
            self._torch_generators[device] = [
                torch.Generator(device).manual_seed(derive_seed(*place)) for place in self._places
            ]
        return self._torch_generators[device]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_torch_generators": {}}  # they do not cross processes
