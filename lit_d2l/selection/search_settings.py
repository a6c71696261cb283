"""The settings of a search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Search:
    """How `tune` searches.

    Args:
        trials: How many settings to try.
    """

    trials: int | None = None
