"""The entry point. It imports a command only once it is chosen, so that help comes at once."""

import importlib
import io
import signal
import sys
from collections.abc import Sequence

from lit_d2l.errors import DivergedError, UsageError, suggest

#: Each command's module in this package, which has a function of the command's name, and its summary.
COMMANDS = {
    "recipes": ("recipes", "list the shipped recipes"),
    "fit": ("fitting", "train one model"),
    "cv": ("fitting", "score a model by K-fold, and deliver the folds' average"),
    "tune": ("tuning", "search for the best settings, by K-fold"),
    "study": ("studying", "plot how the error depends on capacity, data or a setting"),
    "compare": ("comparing", "rank runs, and tell a real difference from noise"),
    "validate": ("applying", "score a trained model on its validation rows"),
    "test": ("applying", "score a trained model on unseen, labelled rows"),
    "predict": ("applying", "write a trained model's predictions to a CSV file"),
    "export": ("exporting", "write a trained model as ONNX"),
    "download": ("downloading", "fetch data sets into the data folder"),
}
_USAGE = """usage: lit-d2l COMMAND [--config RECIPE] [options]

{commands}

lit-d2l COMMAND --help lists a command's options. To start:
  lit-d2l cv --config table --data.path train.csv --data.target price"""


def main(args: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it would have a legacy code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = list(sys.argv[1:] if args is None else args)
    if not args or args[0] in ("-h", "--help"):
        print(
            _USAGE.format(commands="\n".join(f"  {name:<9} {about}" for name, (_, about) in COMMANDS.items()))
        )
        return
    try:
        if args[0] not in COMMANDS:
            raise UsageError(f"there is no command {args[0]!r}; {suggest(args[0], COMMANDS)}")
        module = importlib.import_module(f"lit_d2l.cli.{COMMANDS[args[0]][0]}")
        getattr(module, args[0])(args[1:])
    except UsageError as error:
        _stop(f"error: {error}", 2)
    except DivergedError as error:
        _stop(f"error: {error}", 1)
    except KeyboardInterrupt:
        _stop("interrupted; the same command with the run's --out goes on", 128 + signal.SIGINT)


def _stop(message: str, status: int) -> None:
    print(f"lit-d2l: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(status)
