"""`lit-d2l tune`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jsonargparse
import yaml

from lit_d2l.api.tuning import run_tune
from lit_d2l.cli.arguments import joined, pairs
from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import print_data_notes, say
from lit_d2l.errors import UsageError
from lit_d2l.selection.search.space import entries

_ENTRY = "--search.space."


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
    say(run_tune(cli.recipe, search, cli.options.cv, cli.out, print_data_notes))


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
