"""`lit-d2l compare`."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from lit_d2l.errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see lit-d2l compare --help")


def compare(args: Sequence[str]) -> None:
    parser = _Parser("lit-d2l compare", description="Rank runs on the same data.", allow_abbrev=False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="The folder of a fit, cv or tune.")
    parser.add_argument("--metric", help="What to rank by; by default the runs' own.")
    options = parser.parse_intermixed_args(args)

    from lit_d2l.api import comparing  # only now, so that a mistake is named at once
    from lit_d2l.cli.printing import say
    from lit_d2l.report.summaries import paragraphs, table_text

    frame = comparing.compare(*options.runs, metric=options.metric)
    shown = frame.rename(columns={"score": frame.attrs["metric"]})
    rows = [list(shown), *shown.itertuples(index=False)]
    say(paragraphs(table_text(rows), "\n".join(frame.attrs["notes"])))
