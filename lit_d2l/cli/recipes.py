"""The shipped recipes. The first line of each is a comment that says what it shows."""

from collections.abc import Sequence
from pathlib import Path

from lit_d2l.errors import UsageError, require, suggest

_PACKAGE = Path(__file__).parents[1]
#: Inside the package in a wheel, and beside it in a checkout.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def find_config(name: str) -> Path:
    """A configuration file, by its path or a recipe's name."""
    path, by_name = Path(name).expanduser(), shipped()
    if path.is_file():
        return path
    if name in by_name:
        return by_name[name]
    raise UsageError(f"there is no recipe or file {name!r}; {suggest(name, by_name)}")


def recipes(args: Sequence[str]) -> None:
    require(set(args) <= {"-h", "--help"}, "recipes takes no options")
    by_name = shipped()
    width = max(map(len, by_name))
    for name, path in by_name.items():
        print(f"{name:<{width}}  {path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
