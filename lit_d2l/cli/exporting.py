"""`lit-d2l export`."""

from collections.abc import Sequence
from typing import Any

from lit_d2l.api import exporting
from lit_d2l.cli.applying import opening
from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import say


def _add_output(parser: Any) -> None:
    parser.add_argument("--output", type=str, default="model.onnx", help="The ONNX file to write.")


def export(args: Sequence[str]) -> None:
    cli = CommandLine("export", args, _add_output)
    say(f"Wrote {exporting.export(cli.options.ckpt_path, cli.options.output, **opening(cli))}")
