"""Finds a scikit-learn estimator on the command line, where Lightning's parser takes only its own modules."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from lit_d2l.cli.arguments import pairs
from lit_d2l.errors import UsageError, require
from lit_d2l.estimator_blueprint import imported, is_estimator

_TABLE = '--config={"data": {"class_path": "lit_d2l.TableDataModule"}}'


def _is_about_model(arg: str) -> bool:
    return arg.startswith(("--model=", "--model."))


def estimator_in(args: Sequence[str]) -> dict[str, Any] | None:
    """The `class_path` and `init_args` that prepared arguments end on, if the class is an estimator."""
    name = None
    settings: dict[str, Any] = {}
    with contextlib.suppress(yaml.YAMLError, OSError, ValueError):  # the parser says what is wrong
        for section in _model_sections(args):
            own = dict(section) if isinstance(section, dict) else {"class_path": section}
            if (named := own.pop("class_path", name)) != name:
                name, settings = named, {} if name else settings
            settings |= {**(own.pop("init_args", None) or {}), **own}
        with contextlib.suppress(UsageError):
            if isinstance(name, str) and "." in name and is_estimator(imported(name)):
                return {"class_path": name, "init_args": settings}
    return None


def _model_sections(args: Sequence[str]) -> Iterator[Any]:
    load = jsonargparse.get_loader("yaml")
    for flag, value in pairs(args):
        if value is not None and flag in ("--config", "--model"):
            is_file = "{" not in value and "\n" not in value and Path(value).is_file()
            found = load(Path(value).read_text(encoding="utf-8") if is_file else value)
            if flag == "--model" or (isinstance(found, dict) and "model" in found):
                yield found if flag == "--model" else found["model"]
        elif value is not None and flag.startswith("--model."):
            yield {flag.removeprefix("--model.").removeprefix("init_args."): load(value)}


def with_estimator(args: Sequence[str], estimator: dict[str, Any]) -> list[str]:
    """The arguments for a parser that takes the model as a plain dict."""
    for arg in filter(_is_about_model, args):
        require("=" in arg, f"{arg} needs a value; an estimator's own library lists its settings")
    others = [arg for arg in args if not _is_about_model(arg)]
    configs = [arg for arg in others if arg.startswith("--config=")]
    table = [_TABLE] if any(arg.startswith("--data.path=") for arg in args) else []
    model = f"--model={yaml.safe_dump(estimator, default_flow_style=True)}"
    # A word first, or the parser would try to merge the dict with those of the files.
    return [*table, *configs, "--model=estimator", model, *others[len(configs) :]]
