"""The LightningCLI behind every command. It parses, and hands back a `Recipe` instead of running one."""

import contextlib
import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from jsonargparse import ArgumentError
from jsonargparse.typing import register_type
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

import lit_d2l
from lit_d2l.blueprint import Blueprint
from lit_d2l.cli import printing
from lit_d2l.cli.arguments import prepare, value_of, with_checkpoint_path
from lit_d2l.cli.estimators import estimator_in, with_estimator
from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.estimator_blueprint import built
from lit_d2l.learners.trainers import quiet
from lit_d2l.plain_values import flatten
from lit_d2l.recipe import OWN_PATIENCE, EarlyStopping, Recipe
from lit_d2l.runs.folders import new_run_folder
from lit_d2l.runs.trust import require_harmless, stored_estimator
from lit_d2l.seeding import seeded
from lit_d2l.selection.search_settings import Search
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.checkpoints import HEADER, read_checkpoint
from lit_d2l.storage.journal import LAST

_TRAINING_COMMANDS = ("fit", "cv", "tune", "study")


def _no_frame(value: Any) -> NoReturn:
    raise ValueError("Expected the path of a file")


# Where a class is allowed, the parser would open a path and take the file for that class's settings.
register_type(pd.DataFrame, deserializer=_no_frame)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


class CommandLine(LightningCLI):
    """Every command declares every section, so that any configuration file fits any of them.

    Attributes:
        recipe: What the options describe.
        options: The other options, with each section as its dataclass.
    """

    def __init__(
        self,
        command: str,
        args: Sequence[str],
        add_options: Callable[[LightningArgumentParser], Any] = lambda parser: None,
    ) -> None:
        self.command, self._add_options = command, add_options
        for name in lit_d2l.BUILT_IN_CLASSES:
            getattr(lit_d2l, name)  # once imported, a class answers to its bare name
        if "" not in sys.path:
            sys.path.append("")  # finds a user's module beside them, as `python -m` would
        args = with_checkpoint_path(args)
        self._fitted: Blueprint | None = None
        with _short_errors(self):
            args = prepare(args, stored := self._stored_config(args))
            self._estimator = {} if self._fitted else estimator_in(args)
            require(
                stored is None or self._estimator is None or value_of("--trust", args) == "true",
                "an estimator's stored settings may name any code; if you trust the file, add --trust",
            )
            super().__init__(
                args=args if self._estimator is None else with_estimator(args, self._estimator),
                run=False,
                seed_everything_default=0,
                trainer_defaults={"devices": 1},
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_class=_Parser,
                parser_kwargs={"prog": f"lit-d2l {command}", "allow_abbrev": False},
            )

    def _stored_config(self, args: Sequence[str]) -> dict[str, Any] | None:
        path = value_of("--ckpt_path", args)
        if path is None:
            is_asking = {"-h", "--help"} & set(args)
            require(
                self.command in _TRAINING_COMMANDS or is_asking,
                "name the model with --ckpt_path RUN/model.ckpt",
            )
            return None
        checkpoint, trust = read_checkpoint(path), value_of("--trust", args) == "true"
        header = checkpoint[HEADER]
        require(isinstance(header.get("config"), dict), f"{path} holds no settings; use the run's model.ckpt")
        config = header["config"]
        if self.command in _TRAINING_COMMANDS:
            require(Path(path).name == LAST, f"a run goes on from its {LAST}, not from {Path(path).name}")
        else:
            config = {name: config[name] for name in ("seed_everything", "model", "data")}
            if any(arg.startswith("--data.costs") for arg in args):  # new costs overrule a stored cut-off
                (config["data"] or {}).get("init_args", {}).pop("cutoff", None)
            changes = [arg for arg in args if arg.startswith("--model.")] or value_of("--model", args)
            if isinstance(fitted := stored_estimator(checkpoint, path, trust, changes), Blueprint):
                self._fitted, config["model"] = fitted, {}
        if not trust:
            require_harmless(config, path, [value_of(flag, args) for flag in ("--model", "--data")])
        return config

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self._estimator is None:
            super().add_core_arguments_to_parser(parser)
            return
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1})
        parser.add_argument("--model", type=dict | str, help="A scikit-learn estimator.")
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True, required=False)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--out", type=str | None, help="The folder to write; by default a new one under runs/."
        )
        parser.add_argument("--ckpt_path", type=str | None, help="RUN/model.ckpt, or RUN/last.ckpt to go on.")
        parser.add_argument(
            "--trust", type=bool, default=False, help="Import and unpickle what the checkpoint holds."
        )
        parser.add_argument(
            "--early_stopping",
            type=EarlyStopping | None,
            default=OWN_PATIENCE,
            help="Set --early_stopping.patience, .monitor, .mode or .min_delta; null trains every epoch.",
        )
        parser.add_class_arguments(CrossValidation, "cv")
        parser.add_class_arguments(Search, "search")
        parser.add_class_arguments(Study, "study")
        self._add_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(args)
        seed = self.config.seed_everything
        if isinstance(seed, bool):
            # DDP's other ranks parse again, and find the first one's choice in the environment.
            seed = int(os.environ.get("PL_GLOBAL_SEED") or secrets.randbits(31))
        require(0 <= seed < 2**32, f"--seed_everything must be from 0 to {2**32 - 1}, not {seed}")
        self.config.seed_everything = seed

    def instantiate_classes(self) -> None:
        """Make the nested objects, but leave the module, the data module and the Trainer as blueprints."""
        spelling = json.loads(self.parser.dump(self.config, format="json", skip_validation=True))

        def blueprint(cls: type, **settings: Any) -> Blueprint:
            section = "model" if issubclass(cls, LightningModule) else "data"
            return Blueprint(cls, settings, spelling[section].get("init_args", {}))

        instantiators = [(blueprint, base, True) for base in (LightningModule, LightningDataModule)]
        with seeded(self.config.seed_everything):
            self.options = options = self.parser.instantiate(self.config, instantiators=instantiators)
        if self._estimator is not None:
            options.model = self._fitted or built(self._estimator)
        trainer = Blueprint(Trainer, dict(vars(options.trainer)), spelling["trainer"])
        self.recipe = Recipe.of(
            options.model, options.data, trainer, options.early_stopping, options.seed_everything
        )
        printing.is_silent = not self.recipe.is_main_process

    @property
    def out(self) -> Path:
        """The run folder of a training command."""
        out, resumed = self.options.out, self.options.ckpt_path
        if resumed is None:
            self.options.out = out or new_run_folder(self.command)
            return Path(self.options.out)
        folder = Path(resumed).parent
        require(
            out is None or Path(out).resolve() == folder.resolve(),
            f"a run goes on in its own folder; leave --out out, or copy {folder} to {out} and resume there",
        )
        return folder


@contextlib.contextmanager
def _short_errors(cli: CommandLine) -> Iterator[None]:
    """The parser's errors run to dozens of lines, of which only the innermost cause helps."""
    try:
        with quiet():
            yield
    except (ArgumentError, ValueError, TypeError) as error:
        raise UsageError(_innermost_cause(error, cli)) from error


def _innermost_cause(error: BaseException, cli: CommandLine) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UsageError):
            return str(cause)
        cause = cause.__cause__ or cause.__context__
    text = str(error)
    if (
        re.search(r"""['"]model['"].* required|required.*\bmodel\b""", text, re.DOTALL)
        and "class_path" not in text
    ):
        return "choose a recipe with --config (lit-d2l recipes lists them), or your own module with --model"
    keys = re.findall(r"""(?:Parser key|Option|option|Key|key) ['"]([\w.+]+)['"]""", text)
    name = ".".join(dict.fromkeys(part for key in keys for part in key.split(".") if part != "init_args"))
    if unknown := re.search(r"[Uu]nrecognized arguments: -*([^\s=]+)", text):
        name = unknown[1]
    if unknown or re.search(r"is not accepted|is not expected|does not accept", text):
        return f"there is no setting {name}; {_nearest(name, cli)}"
    lines = [line.strip(" -") for line in text.splitlines() if line.strip()]
    reasons = [
        line
        for line in lines
        if re.match(r"Expected|Import|No module|Problem with given|Unexpected|Not a valid", line)
    ]
    reasons = [line for line in reasons if "NoneType" not in line] or lines
    if reasons[-1].endswith(":"):  # the cause follows
        reasons = lines[: lines.index(reasons[-1]) + 2]
    reason = re.sub(r"<class '([\w.]+)'>", r"\1", reasons[-1]).replace("a typing.Literal", "one of ")
    return f"{name + ': ' if name else ''}{reason[:300]}"


def _nearest(name: str, cli: CommandLine) -> str:
    known = [key for key, _ in flatten(cli.parser.get_defaults().as_dict())]
    known += [f"model.{key}" for key in lit_d2l.TableModel().hparams]
    for data in (
        lit_d2l.KaggleHouseDataModule(),
        lit_d2l.FashionMNISTDataModule(),
        lit_d2l.PolynomialDataModule(),
    ):
        known += [f"data.{key}" for key in data.settings()]
    others = [key for key in known if key != name]
    same_word = [key for key in others if key.rpartition(".")[2] == name.rpartition(".")[2]]
    if name in known:
        return "this recipe's classes do not take it; --print_config shows what they take"
    return f"did you mean {same_word[0]!r}?" if same_word else suggest(name, others)
