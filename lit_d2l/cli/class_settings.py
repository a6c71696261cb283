"""A built-in class's settings, read from its source, since importing it would cost seconds of torch."""

import ast
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lit_d2l
from lit_d2l.docstrings import arguments_in


@dataclass(frozen=True)
class Setting:
    """`default` is None too where the source computes it."""

    default: Any
    description: str


def settings_of(name: str) -> dict[str, Setting]:
    """Of one of `BUILT_IN_CLASSES`, with its own before those of its bases."""
    return _settings_in(f"lit_d2l.{lit_d2l.BUILT_IN_CLASSES[name]}", name)


def _settings_in(module: str, name: str) -> dict[str, Setting]:
    path = Path(lit_d2l.__file__).parent.joinpath(*module.split(".")[1:]).with_suffix(".py")
    nodes = ast.parse(path.read_bytes()).body
    homes = {each.name: n.module or "" for n in nodes if isinstance(n, ast.ImportFrom) for each in n.names}
    cls = next(node for node in nodes if isinstance(node, ast.ClassDef) and node.name == name)
    base = ast.unparse(cls.bases[0])
    inherited = _settings_in(homes[base], base) if homes.get(base, "").startswith("lit_d2l.") else {}
    constructor = next(n for n in cls.body if isinstance(n, ast.FunctionDef) and n.name == "__init__")
    descriptions = {key: setting.description for key, setting in inherited.items()}
    descriptions |= arguments_in(ast.get_docstring(constructor))
    own = {
        argument.arg: Setting(_literal(default), descriptions.get(argument.arg, ""))
        for argument, default in zip(constructor.args.args[1:], constructor.args.defaults, strict=True)
    }
    return own | {key: setting for key, setting in inherited.items() if key not in own}


def _literal(node: ast.expr) -> Any:
    with contextlib.suppress(ValueError):
        return ast.literal_eval(node)
    return None
