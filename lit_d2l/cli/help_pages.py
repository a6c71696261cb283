"""Help that fits a screen, and needs nothing that is slow to import."""

import textwrap
from collections.abc import Sequence

from lit_d2l.cli.commands import COMMANDS, STUDIES, Rows

_WIDTH, _WIDEST_FLAG = 100, 34


def overview() -> str:
    return "\n\n".join(
        [
            _example("cv"),
            _section("Commands:", {name: command.summary for name, command in COMMANDS.items()}),
            "lit-d2l COMMAND --help shows a command's main options.",
        ]
    )


def short_help(name: str, args: Sequence[str]) -> str:
    command, recipe = COMMANDS[name], recipe_help(name, args, is_whole=False)
    kind = next((arg for arg in args if arg in STUDIES), None) if name == "study" else None
    about = f"study {kind}: {STUDIES[kind]}" if kind else f"{name}: {command.summary}"
    parts = [_example(name, kind), about]
    if name == "study" and not kind:
        parts, recipe = [*parts, _section("Studies:", STUDIES)], ""  # a screen does not hold both
    if command.options:
        parts.append(_section("Main options:", command.options))
    return "\n\n".join(filter(None, [*parts, recipe, _the_rest(name, bool(recipe))]))


def recipe_help(name: str, args: Sequence[str], is_whole: bool) -> str:
    if not COMMANDS[name].trains:
        return ""
    from lit_d2l.cli.recipe_help import recipe_sections  # the other commands need no YAML

    return "\n\n".join(_section(*section) for section in recipe_sections(args, is_whole))


def _example(name: str, kind: str | None = None) -> str:
    words = COMMANDS[name].example
    if kind == "curve":
        words = "curve --config weight_decay --study.setting model.l1 --study.values '[0,1,3]'"
    elif kind:
        words = f"{kind} --config {'deep' if kind == 'gradients' else 'polynomial'}"
    return f"Example:\n  lit-d2l {name} {words}".rstrip()


def _the_rest(name: str, has_recipe: bool) -> str:
    if not COMMANDS[name].options:
        return "It has no options. lit-d2l fit --config RECIPE --help shows a recipe's main settings."
    if not COMMANDS[name].trains:
        return "--help_all lists every option."
    rest = "--help_all lists every option and setting, and --print_config gives their values."
    return rest if has_recipe else f"With --config RECIPE, --help shows the recipe's main settings.\n{rest}"


def _section(heading: str, rows: Rows) -> str:
    indent = 4 + max((len(flag) for flag in rows if len(flag) <= _WIDEST_FLAG), default=0)
    lines = [heading]
    for flag, text in rows.items():
        first = f"  {flag}  ".ljust(indent)
        lines.append(textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=" " * indent))
    return "\n".join(lines)
