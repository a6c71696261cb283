"""Rewrites a command line so that the parser reads it as the user meant it."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import yaml

from lit_d2l.cli.recipes import find_config
from lit_d2l.errors import SEVERAL_TARGETS, UsageError, require
from lit_d2l.selection.search_settings import without_password

#: Lists of column names, in which YAML would read `no` as false and `2020` as a number.
_NAME_LISTS = ("drop", "numbers", "categories", "dates", "texts")
_CHECKPOINTS = {"best": "model.ckpt", "last": "last.ckpt"}
_SWITCHES = ("--trust", "--explain", "--named_inputs")


def pairs(args: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag with its value, however the two were joined."""
    waiting = list(args)
    while waiting:
        flag, equals, value = (word := waiting.pop(0)).partition("=")
        if not flag.startswith("-"):
            yield word, None
        elif equals:
            yield flag, value
        elif waiting and not waiting[0].startswith("--") and flag not in ("-h", "--help", "--print_config"):
            yield flag, waiting.pop(0)
        else:
            yield flag, "true" if flag in _SWITCHES else None


def joined(flags: Iterable[tuple[str, str | None]]) -> list[str]:
    """The inverse of `pairs`."""
    return [flag if value is None else f"{flag}={value}" for flag, value in flags]


def value_of(wanted: str, args: Sequence[str]) -> str | None:
    return next((value for flag, value in reversed(list(pairs(args))) if flag == wanted), None)


def with_checkpoint_path(args: Sequence[str]) -> list[str]:
    """Lightning's "best" and "last" stand for the checkpoints of the run in --out."""
    word, out = value_of("--ckpt_path", args), value_of("--out", args)
    if word not in _CHECKPOINTS:
        return list(args)
    require(out, f"--ckpt_path {word} needs the run's folder as --out")
    return [*args, f"--ckpt_path={out}/{_CHECKPOINTS[word]}"]


def prepare(args: Sequence[str], stored: dict[str, Any] | None) -> list[str]:
    """Put a checkpoint's settings first, then configuration files, then classes, so a typed flag wins."""
    configs = [] if stored is None else [f"--config={json.dumps(stored)}"]
    classes, flags, helps = [], [], []
    for flag, value in pairs(args):
        if flag in ("-c", "--config"):
            require(value, "--config needs a recipe's name or a file; lit-d2l recipes lists the recipes")
            configs.append(f"--config={_config_argument(str(value))}")
        elif flag in ("--model", "--data", "--model.class_path", "--data.class_path") and value:
            classes.append(f"{flag}={value}")
        elif flag in ("-h", "--help") or flag.startswith("--print_config"):
            helps.append(flag if value is None else f"{flag}={value}")
        elif flag == "--data.missing" and value and value != "null" and not value.lstrip().startswith("["):
            flags.append(f"{flag}=[{value}]")
        elif flag == "--search.storage" and value and any(a.startswith("--print_config") for a in args):
            flags.append(f"{flag}={without_password(value)}")
        elif flag == "--data.target" and re.fullmatch(r"\[.*,.*\]", value or ""):
            raise UsageError(SEVERAL_TARGETS)
        elif value is None:
            flags.append(flag)
        else:
            is_names = flag.startswith("--data.") and flag.rpartition(".")[2] in _NAME_LISTS
            flags.append(f"{flag}={json.dumps(_names(flag, value)) if is_names else value}")
    return configs + classes + flags + helps


def _config_argument(name: str) -> str:
    if re.match(r"\s*\{", name):
        return name
    content = (path := find_config(name)).read_bytes()
    # The parser would read the file in the locale's encoding, so it gets any other letters as escapes.
    with contextlib.suppress(yaml.YAMLError):
        if not content.isascii() and (document := yaml.compose(content)):
            return yaml.serialize(document)
    return str(path)


def _names(flag: str, value: str) -> Any:
    try:
        names = yaml.load(value, yaml.BaseLoader)  # every scalar stays text
    except yaml.YAMLError:
        raise UsageError(
            f"{flag} takes a list such as '[id,notes]'; quote a name that holds punctuation"
        ) from None
    return [names] if isinstance(names, str) else names or []
