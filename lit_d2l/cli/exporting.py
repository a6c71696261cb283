"""`lit-d2l export`."""

from collections.abc import Sequence
from typing import Any

from lit_d2l.api import exporting
from lit_d2l.cli.applying import opening
from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import say


def _add_options(parser: Any) -> None:
    parser.add_argument("--output", type=str, default="model.onnx", help="The ONNX file to write.")
    parser.add_argument(
        "--named_inputs", type=bool, default=False, help="Take a table's raw columns, one input each."
    )


def export(args: Sequence[str]) -> None:
    cli = CommandLine("export", args, _add_options)
    options = cli.options
    path = exporting.export(options.ckpt_path, options.output, options.named_inputs, **opening(cli))
    say(f"Wrote {path}")
