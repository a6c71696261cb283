"""`lit-d2l tune`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jsonargparse
import yaml

from lit_d2l.api.tuning import run_tune
from lit_d2l.cli.arguments import joined, pairs
from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import print_data_notes, print_result, print_table, say
from lit_d2l.errors import UsageError
from lit_d2l.report.score_tables import trial_table
from lit_d2l.selection.search.search_result import SearchResult
from lit_d2l.selection.search.space import entries

_ENTRY = "--search.space."
_TRIALS_SHOWN = 5


def tune(args: Sequence[str]) -> None:
    flags = list(pairs(args))
    # The parser would nest these under their dots, beside the entry that they are meant to replace.
    changes = [(flag.removeprefix(_ENTRY), value) for flag, value in flags if flag.startswith(_ENTRY)]
    cli = CommandLine("tune", joined(pair for pair in flags if not pair[0].startswith(_ENTRY)))
    search = cli.options.search
    space = dict(entries(cli.recipe.preferences.search_space() if search.space is None else search.space))
    typed = {flag.removeprefix("--").replace(".init_args.", ".") for flag, _ in flags}
    if "search.space" not in typed:
        space = {name: values for name, values in space.items() if name not in typed}
    for name, text in changes:
        _change(space, name.replace(".init_args.", "."), text)
    search = dataclasses.replace(search, space=space)
    result = run_tune(cli.recipe, search, cli.options.cv, cli.out, print_data_notes)
    _print_trials(result)
    print_result(result)


def _change(space: dict[str, Any], name: str, text: str | None) -> None:
    try:
        value = jsonargparse.get_loader("yaml")(text or "")
    except yaml.YAMLError:
        raise UsageError(f"{_ENTRY}{name} takes a list such as '[0.1,1]', or a range in braces") from None
    setting, _, part = name.rpartition(".")
    if "." not in setting:
        space[name] = value
    else:  # one part of a range, as in model.lr.high
        space[setting] = {**(space[setting] if isinstance(space.get(setting), dict) else {}), part: value}


def _print_trials(result: SearchResult) -> None:
    print_table(trial_table(result, _TRIALS_SHOWN))
    counts = ", ".join(f"{count} {state}" for state, count in result.trials["state"].value_counts().items())
    say(f"Trials: {counts}. The best is trial {result.ranked[0].trial}, and its settings are in best.yaml.\n")
