"""Random numbers that depend only on the seed and a place, such as a fold and an epoch.

So no random state needs saving, and a fold draws the same numbers alone as in a stack.
"""

import contextlib
import enum
import functools
import os
import random
from collections.abc import Iterator

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng


class Purpose(enum.IntEnum):
    """Keeps the streams of one seed apart. Stored runs depend on these numbers."""

    NOISE = 2
    ORDER = 3
    AUGMENTATION = 4
    DATA = 5
    SPLIT = 6
    GLOBAL = 7
    SEARCH = 8
    REPORT = 9
    TREES = 10


def default_seed() -> int:
    """The seed last given to `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", "0"))


def numpy_generator(seed: int, purpose: Purpose, *place: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([seed, purpose, *place]))


def derive_seed(seed: int, purpose: Purpose, *place: int) -> int:
    return int(np.random.SeedSequence([seed, purpose, *place]).generate_state(1)[0])


@functools.cache
def _has_gpu() -> bool:
    return torch.cuda.is_available()


def seed_globally(seed: int, *place: int) -> None:
    """Like `seed_everything`, but it leaves no trace in the environment for later runs to pick up."""
    derived = derive_seed(seed, Purpose.GLOBAL, *place)
    random.seed(derived)
    np.random.seed(derived)
    # `torch.manual_seed` takes a millisecond to queue the seed for devices that may not be there.
    (torch.manual_seed if _has_gpu() else torch.default_generator.manual_seed)(derived)


@contextlib.contextmanager
def seeded(seed: int, *place: int) -> Iterator[None]:
    """Seed the global generators for a block, and put them back afterwards."""
    with isolate_rng(include_cuda=torch.cuda.is_initialized()):
        seed_globally(seed, *place)
        yield


def host_state() -> tuple[object, ...]:
    """Changes whenever Python's or NumPy's global generator is drawn from."""
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), *rest
