"""`lit-d2l validate`, `test` and `predict`."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_d2l.api import predicting, scoring
from lit_d2l.cli.parser import CommandLine
from lit_d2l.cli.printing import print_scores, say
from lit_d2l.errors import RangeWarning, require


def opening(cli: CommandLine) -> dict[str, Any]:
    """The checkpoint's own settings, with whatever the user typed on top."""
    options = cli.options
    return {
        "model": options.model,
        "data": options.data,
        "trainer": cli.recipe.trainer,
        "trust": options.trust,
    }


def _add_input(parser: Any) -> None:
    parser.add_argument(
        "--input",
        type=str | None,
        help="A table, or a file of arrays; by default the data set's own test rows.",
    )


def validate(args: Sequence[str]) -> None:
    cli = CommandLine("validate", args)
    print_scores(scoring.validate(cli.options.ckpt_path, out=cli.options.out, **opening(cli)))


def test(args: Sequence[str]) -> None:
    cli = CommandLine("test", args, _add_input)
    print_scores(scoring.test(cli.options.ckpt_path, cli.options.input, out=cli.options.out, **opening(cli)))


def predict(args: Sequence[str]) -> None:
    def add_options(parser: Any) -> None:
        _add_input(parser)
        parser.add_argument("--output", type=str, default="predictions.csv", help="The CSV file to write.")
        parser.add_argument(
            "--interval",
            type=float | None,
            help="Add lower and upper, a range that holds this share of true values, such as 0.9.",
        )
        parser.add_argument(
            "--explain", type=bool, default=False, help="Add each column's contribution to each prediction."
        )

    cli = CommandLine("predict", args, add_options)
    options = cli.options
    require(
        options.out is None or Path(options.out).is_dir(),
        "--out names a run's folder; name the file to write with --output",
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RangeWarning)
        extras = {"interval": options.interval, "explain": options.explain}
        count = predicting.predict(options.ckpt_path, options.input, options.output, **extras, **opening(cli))
    for warning in caught:
        print(f"lit-d2l: warning: {warning.message}", file=sys.stderr)
    say(f"Wrote {count:,} predictions to {options.output}")
