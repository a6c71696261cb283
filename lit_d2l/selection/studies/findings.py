"""What a study found."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from lit_d2l.learners.outcome import Curves


@dataclass
class Findings:
    """A study's figures and what they mean.

    Attributes:
        table: What `study.csv` holds. Its first column is what was varied.
        conclusion: One sentence.
        picked: The entry of that column which the study recommends, if it recommends one.
        metric: The validation score's column, if there is one.
        curves: Each variant's scores by epoch.
        notes: What a reader of the table must know, a sentence each.
    """

    table: pd.DataFrame
    conclusion: str
    picked: Any = None
    metric: str | None = None
    curves: dict[str, Curves] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def setting(self) -> str:
        return str(self.table.columns[0])


def label(value: Any) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return f"{value:g}" if isinstance(value, float) else str(value)
