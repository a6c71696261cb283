"""The settings of a study."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Study:
    """What `study` varies.

    Args:
        setting: The dotted setting to vary.
    """

    setting: str | None = None
