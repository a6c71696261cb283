"""Standard output, which only DDP's first rank writes to."""

from collections.abc import Mapping
from typing import Any

from lit_d2l.report.summaries import scores_summary
from lit_d2l.runs.run import Run

#: Set for DDP's other ranks.
is_silent = False


def say(what: object = "") -> None:
    """A result or a study prints its summary."""
    if not is_silent:
        print(what, flush=True)


def print_data_notes(run: Run) -> None:
    """What was inferred about the data, before the wait for training."""
    if notes := run.recipe.data.notes:
        say("\n".join(notes) + "\n")


def print_scores(scores: Mapping[str, Any]) -> None:
    say(scores_summary(scores))
