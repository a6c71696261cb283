"""The entry point. It imports a command only once it is chosen, so that help comes at once."""

import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from lit_d2l.cli import help_pages
from lit_d2l.cli.commands import COMMANDS
from lit_d2l.errors import DivergedError, UsageError, suggest

_SHORT_HELP, _WHOLE_HELP = {"-h", "--help"}, {"--help_all", "--help-all"}


def main(args: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it would have a legacy code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = list(sys.argv[1:] if args is None else args)
    if not args or args[0] in _SHORT_HELP | _WHOLE_HELP:
        print(help_pages.overview())
        return
    try:
        _run(args[0], args[1:])
    except UsageError as error:
        _stop(f"error: {error}", 2)
    except DivergedError as error:
        _stop(f"error: {error}", 1)
    except KeyboardInterrupt:
        _stop("interrupted; the same command with the run's --out goes on", 128 + signal.SIGINT)


def _run(name: str, args: list[str]) -> None:
    if name not in COMMANDS:
        raise UsageError(f"there is no command {name!r}; {suggest(name, COMMANDS)}")
    if _WHOLE_HELP & set(args):
        args = ["--help" if arg in _WHOLE_HELP else arg for arg in args]  # the parser's own
        if settings := help_pages.recipe_help(name, args, is_whole=True):
            print(settings, end="\n\n", flush=True)
    elif _SHORT_HELP & set(args):
        print(help_pages.short_help(name, args))
        return
    getattr(_imported(f"lit_d2l.cli.{COMMANDS[name].module}"), name)(args)


def _imported(module: str) -> ModuleType:
    """Garbage collections would add a third to the time of importing torch, and keep walking it after."""
    if "torch" in sys.modules or not gc.isenabled():
        return importlib.import_module(module)
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or Triton reports its frozen objects as leaks
        gc.enable()


def _stop(message: str, status: int) -> None:
    print(f"lit-d2l: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(status)
