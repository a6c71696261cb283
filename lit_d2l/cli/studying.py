"""`lit-d2l study`."""

import dataclasses
from collections.abc import Sequence

from lit_d2l.cli.arguments import joined, pairs, value_of
from lit_d2l.cli.commands import STUDIES
from lit_d2l.errors import require, suggest


def study(args: Sequence[str]) -> None:
    kind = next((word for word, _ in pairs(args) if not word.startswith("-")), "")
    if "--help" not in args:  # the parser's help is the same for every kind
        require(kind, f"say which study to run; {suggest('', STUDIES)}")
        require(kind in STUDIES, f"there is no study {kind!r}; {suggest(kind, STUDIES)}")
    _run(kind, joined(pair for pair in pairs(args) if pair[0] != kind))


def _run(kind: str, args: Sequence[str]) -> None:
    # Imported late, so that a wrong kind is refused at once.
    from lit_d2l.api.studying import run_study
    from lit_d2l.cli.parser import CommandLine
    from lit_d2l.cli.printing import print_data_notes, say

    cli = CommandLine("study", args)
    settings = cli.options.study
    # A typed flag wins over what a study would choose, even where it equals the default.
    if value_of("--model.solver", args) == "gradient":
        settings = dataclasses.replace(settings, exact=False)
    if value_of("--cv.folds", args) and settings.holdout is None:
        settings = dataclasses.replace(settings, holdout=False)
    say(run_study(kind, cli.recipe, settings, cli.options.cv, cli.out, print_data_notes))
