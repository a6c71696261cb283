"""What `tune` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from lit_d2l.selection.result import Result
from lit_d2l.selection.search.proposals import importances
from lit_d2l.selection.search.records import Record, ranked
from lit_d2l.selection.search.space import Space


@dataclass(kw_only=True, repr=False)
class SearchResult(Result):
    """The best trial's scores and model, and the record of all trials."""

    space: Space
    records: list[Record]

    @property
    def ranked(self) -> list[Record]:
        return ranked(self.records)

    @property
    def best(self) -> dict[str, Any]:
        """The best trial's values for the searched settings."""
        return self.ranked[0].settings

    @cached_property
    def trials(self) -> pd.DataFrame:
        """What `trials.csv` holds."""
        return trials_table(self.records)

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each setting's share in what sets the best trials apart; empty after only a few."""
        return importances(self.space, self.records)


def trials_table(records: Sequence[Record]) -> pd.DataFrame:
    def cell(value: Any) -> Any:
        return value if value is None or isinstance(value, int | float | str) else str(value)

    settings = pd.DataFrame([{name: cell(v) for name, v in record.settings.items()} for record in records])
    about = pd.DataFrame([vars(record) for record in records]).astype({"score": float, "std": float})
    return pd.concat([about["trial"], settings, about[["score", "std", "state", "note"]]], axis=1)
