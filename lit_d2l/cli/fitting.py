"""`lit-d2l fit` and `lit-d2l cv`."""

from collections.abc import Sequence

from lit_d2l.api.fitting import monitoring, run_cv, run_fit
from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import print_data_notes, say


def fit(args: Sequence[str]) -> None:
    cli = CommandLine("fit", args)
    say(run_fit(monitoring(cli.recipe, cli.options.cv), cli.out, print_data_notes))


def cv(args: Sequence[str]) -> None:
    cli = CommandLine("cv", args)
    say(run_cv(cli.recipe, cli.options.cv, cli.out, print_data_notes))
