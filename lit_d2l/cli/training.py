"""`lit-d2l fit` and `lit-d2l cv`."""

from collections.abc import Sequence

from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import print_data_notes, print_result
from lit_d2l.commands.training import monitoring, run_cv, run_fit


def fit(args: Sequence[str]) -> None:
    cli = CommandLine("fit", args)
    print_result(run_fit(monitoring(cli.job, cli.options.cv), cli.out, print_data_notes))


def cv(args: Sequence[str]) -> None:
    cli = CommandLine("cv", args)
    print_result(run_cv(cli.job, cli.options.cv, cli.out, print_data_notes))
