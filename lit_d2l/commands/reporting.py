"""A run's verdict and its report."""

from pathlib import Path
from typing import Any

from lit_d2l.selection.result import Result


def add_diagnosis(result: Result) -> None:
    """Put the verdict among the result's metrics."""


def write_report(path: Path, result: Result, config: dict[str, Any]) -> None:
    """Write the run's page."""
