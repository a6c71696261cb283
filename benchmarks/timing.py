"""Timing within one process."""

import time
from collections.abc import Callable
from typing import Any

import pandas as pd

TURNS = 3


def timed(action: Callable[[], Any]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def race(**contestants: Callable[[], Any]) -> pd.Series:
    """Each one's best of a few turns, since memory that a machine has not yet touched is slow."""
    return pd.DataFrame([{name: timed(run) for name, run in contestants.items()} for _ in range(TURNS)]).min()
