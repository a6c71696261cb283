"""`lit-d2l study`."""

import dataclasses
from collections.abc import Sequence

from lit_d2l.cli.arguments import joined, pairs, value_of
from lit_d2l.errors import require, suggest

_SUMMARIES = {
    "capacity": "error against degree or width; picks the smallest model that is as good as the best",
    "curve": "error against any setting: --study.setting model.weight_decay --study.values '[0,1,3]'",
    "learning": "error against the number of training rows: would more data help?",
    "bias_variance": "bias², variance and noise against capacity, from resampled training sets",
    "gradients": "each layer's activations and gradients, across inits and activations",
    "lr": "error against the learning rate, with a suggestion",
}
_USAGE = """usage: lit-d2l study KIND --config RECIPE [options]

{kinds}

lit-d2l study KIND --help lists the options."""


def study(args: Sequence[str]) -> None:
    words = [word for word, _ in pairs(args) if not word.startswith("-")]
    if not words and set(args) <= {"-h", "--help"}:
        print(_USAGE.format(kinds="\n".join(f"  {name:<14} {about}" for name, about in _SUMMARIES.items())))
        require(args, "say which study to run, as in lit-d2l study capacity --config polynomial")
        return
    require(words, f"say which study to run; {suggest('', _SUMMARIES)}")
    require(words[0] in _SUMMARIES, f"there is no study {words[0]!r}; {suggest(words[0], _SUMMARIES)}")
    _run(words[0], joined(pair for pair in pairs(args) if pair[0] != words[0]))


def _run(kind: str, args: Sequence[str]) -> None:
    # Imported late, so that the list of studies comes at once.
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
