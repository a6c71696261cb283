"""The part of a command's help that is about the chosen recipe."""

import contextlib
import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from lit_d2l import BUILT_IN_CLASSES
from lit_d2l.cli.arguments import pairs
from lit_d2l.cli.class_settings import settings_of
from lit_d2l.cli.commands import Rows
from lit_d2l.cli.recipes import find_config

#: What a newcomer to each class would change first.
MAIN_SETTINGS = {
    "PolynomialRegression": "lr optimizer weight_decay solver",
    "WeightDecayRegression": "weight_decay decay l1 lr",
    "DropoutMLP": "dropout depth width init lr",
    "LogRMSERegressor": "lr weight_decay depth width",
    "TableModel": "trees depth width",
    "PolynomialDataModule": "features train_rows noise batch_size",
    "SyntheticLinearDataModule": "features train_rows noise batch_size",
    "XORDataModule": "train_rows noise batch_size",
    "FashionMNISTDataModule": "images batch_size normalize flip",
    "KaggleHouseDataModule": "features scale_target batch_size root",
    "TableDataModule": "path target metric drop group time weight costs",
}
#: Up to this many, whatever else a recipe sets is shown too.
_USUAL_COUNT = 6
_LONGEST_VALUE = 16


def recipe_sections(args: Sequence[str], is_whole: bool) -> Iterator[tuple[str, Rows]]:
    """A heading and rows for the module and the data module that `args` choose."""
    for section, (path, given) in _chosen(args).items():
        name = path.rpartition(".")[2]
        if name not in BUILT_IN_CLASSES or ("." in path and not path.startswith("lit_d2l.")):
            yield f"The {section} is {path}. Its arguments are flags too, as in --{section}.NAME VALUE.", {}
            continue
        settings, main = settings_of(name), MAIN_SETTINGS[name].split()
        shown = list(dict.fromkeys([*main, *given]))[: max(len(main), _USUAL_COUNT)]
        rows = {}
        for key in settings if is_whole else filter(settings.__contains__, shown):
            value, description = given.get(key, settings[key].default), settings[key].description
            flag = f"--{section}.{key} {_typed(value)}".strip()
            rows[flag] = description
        yield f"{'All' if is_whole else 'Main'} settings of {name}:", rows


def _chosen(args: Sequence[str]) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each section's class and settings. As in the parser, a class that is typed wins over any file's."""
    flags = [(flag, value) for flag, value in pairs(args) if value]
    configs = [_read(value) for flag, value in flags if flag in ("-c", "--config")]
    configs += [{flag[2:]: value} for flag, value in flags if flag in ("--model", "--data")]
    chosen = {}
    for section in ("data", "model"):
        path = ""
        given: dict[str, Any] = {}
        for own in filter(None, (config.get(section) for config in configs)):
            own = own if isinstance(own, dict) else {"class_path": own}
            path = str(own.get("class_path", path))
            given |= own["init_args"] if isinstance(own.get("init_args"), dict) else {}
        if path:
            chosen[section] = path, given
    return chosen


def _read(config: str) -> dict[str, Any]:
    text = config if config.lstrip().startswith("{") else find_config(config).read_bytes()
    with contextlib.suppress(yaml.YAMLError):  # running the command says what is wrong with it
        if isinstance(content := yaml.safe_load(text), dict):
            return content
    return {}


def _typed(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    return "" if value in (None, ()) or len(text) > _LONGEST_VALUE else shlex.quote(text)
