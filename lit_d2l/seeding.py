"""Repeatable randomness for users' code, which draws from the global generators."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from lit_d2l.nn.draws import Purpose, derive_seed


def seed_globally(seed: int, *place: int) -> None:
    """Like `seed_everything`, but it leaves no trace in the environment for later runs to pick up."""
    derived = derive_seed(seed, Purpose.GLOBAL, *place)
    random.seed(derived)
    np.random.seed(derived)
    # `torch.manual_seed` takes a millisecond to queue the seed for devices that may not be there.
    (torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed)(derived)


@contextlib.contextmanager
def seeded(seed: int, *place: int) -> Iterator[None]:
    """Seed the global generators for a block, and put them back afterwards."""
    with isolate_rng(include_cuda=torch.cuda.is_initialized()):
        seed_globally(seed, *place)
        yield
