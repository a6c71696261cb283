"""The settings of a search."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from lit_d2l.errors import require

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class Search:
    """How `tune` searches.

    Args:
        space: Dotted settings, each with a list or a range such as {low: 0.001, high: 1, log: true}.
            By default a built-in module's own. --search.space.model.lr changes one entry, and null drops it.
        sampler: How trials are chosen.
        trials: How many to run; by default the whole grid, or the module's own number.
        minutes: Start no more trials than fit in this time.
        prune: Stop hopeless trials early.
        storage: A database URL, through which several workers share the search.
        grace_seconds: A worker that is silent for this long counts as dead, and its trials are run again.
    """

    space: dict[str, Any] | None = None
    sampler: Literal["bayes", "random", "grid"] = "bayes"
    trials: int | None = None
    minutes: float | None = None
    prune: bool = True
    storage: str | None = None
    grace_seconds: int = 30

    def __post_init__(self) -> None:
        require(self.sampler in ("bayes", "random", "grid"), "search.sampler must be bayes, random or grid")
        require(
            self.trials is None or 1 <= self.trials <= MAX_TRIALS,
            f"search.trials must be from 1 to {MAX_TRIALS:,}, not {self.trials}",
        )
        require(self.minutes is None or 0 < self.minutes < float("inf"), "search.minutes must be above 0")
        require(self.grace_seconds >= 3, "search.grace_seconds must be at least 3")
        require(
            self.storage is None or (re.match(r"[\w+]+://", self.storage) and self.storage.count("@") < 2),
            "search.storage must be a URL such as postgresql://user:password@host/database; "
            "write an @ in the password as %40",
        )


def without_password(url: str) -> str:
    """A database URL as it may be written down."""
    url = re.sub(r"(://[^:/@]*):.*@", r"\1@", url, flags=re.DOTALL)
    return re.sub(r"(?i)(?<=[?&])\w*(password|passwd|pwd)=[^&]*&?", "", url).rstrip("?&")
