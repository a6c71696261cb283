"""Each command's help, and that what it shows can be typed."""

import inspect
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from samples import prices

import lit_d2l
from lit_d2l.cli.class_settings import settings_of
from lit_d2l.cli.commands import COMMANDS, STUDIES
from lit_d2l.cli.recipe_help import MAIN_SETTINGS
from lit_d2l.cli.recipes import shipped
from lit_d2l.report.reproducing import quoted

TRAINING = [name for name, command in COMMANDS.items() if command.trains]
PARSED = [name for name, command in COMMANDS.items() if command.options]


def test_help_fits_a_screen_opens_with_an_example_and_points_on(cli):
    with_recipes = [f"{name} --config {recipe}" for name in ("tune", "study lr") for recipe in shipped()]
    for words in ["", *COMMANDS, *(f"study {kind}" for kind in STUDIES), *with_recipes]:
        lines = cli(f"{words} --help").out.splitlines()
        assert len(lines) <= 40, words
        assert max(map(len, lines)) <= 100, words
        assert lines[1].startswith(f"  lit-d2l {words.partition(' --')[0]}"), words
        assert "--help" in lines[-1], words


def test_help_imports_nothing_slow():
    lines = [*([name, "-h"] for name in COMMANDS), ["cv", "--config", "table", "--help"]]
    code = f"import sys; from lit_d2l.cli.main import main; [main(a) for a in {lines}]; print(*sys.modules)"
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True
    ).stdout
    assert re.search(r"--data\.target +The column to predict", out)
    assert not {"torch", "pandas", "numpy", "lightning"} & set(out.splitlines()[-1].split())


def test_help_shows_the_values_that_a_recipe_would_run_with(cli):
    for recipe in ("dropout", "dropout_wide", "weight_decay_off", "polynomial_overfit"):
        config = yaml.safe_load(cli(f"fit --config {recipe} --print_config").out)
        out = cli(f"fit --config {recipe} --help").out.partition("\n\nMain options")[2].partition("\n\n")[2]
        shown = re.findall(r"(?m)^  --(model|data)\.(\w+) (\S+)", out)
        assert len(shown) > 5
        for section, name, value in shown:
            assert yaml.safe_load(shlex.split(value)[0]) == config[section]["init_args"][name]


def test_help_follows_a_typed_class_and_refuses_an_unknown_recipe(cli):
    assert "--model.dropout '[0.2,0.5]'" in cli("cv --model DropoutMLP --config table -h").out
    assert "--model.trees" not in cli("cv --config table --model sklearn.svm.SVR -h").out
    assert "did you mean 'table'" in cli("cv --config tabel --help", status=2).err


@pytest.mark.parametrize("name", lit_d2l.BUILT_IN_CLASSES)
def test_the_source_gives_the_settings_that_the_class_has(name):
    settings = settings_of(name)
    assert list(settings) == list(inspect.signature(getattr(lit_d2l, name)).parameters)
    assert set(MAIN_SETTINGS[name].split()) <= settings.keys()
    assert all(setting.description for setting in settings.values())


@pytest.mark.parametrize("name", PARSED)
def test_the_whole_help_has_every_option_of_the_short_one(cli, name):
    whole = cli(f"{name} --help_all").out
    flags = {row.split()[0] for row in COMMANDS[name].options if row.startswith("--")}
    # The parser's own help leaves out what belongs to a class.
    for flag in {re.sub(r"^--(data|search\.space)\..*", r"--\1", flag) for flag in flags}:
        assert re.search(rf"{flag}\b", whole), flag


def test_the_whole_help_has_all_of_a_recipe(cli):
    whole = cli("cv --config table --help_all").out
    assert all(flag in whole for flag in ("--data.day_first", "--model.ramp_gain", "--trainer.precision"))


@pytest.mark.parametrize("words", [*TRAINING, "study curve"])
def test_the_examples_parse(cli, words):
    prices(20).to_csv("train.csv")
    example = cli(f"{words} --help").out.splitlines()[1].removeprefix("  lit-d2l ")
    assert "class_path" in cli(f"{example} --print_config").out


@pytest.mark.parametrize(
    ("path", "platform", "typed"),
    [
        (r"C:\runs\cv-1\config.yaml", "win32", r"C:\runs\cv-1\config.yaml"),
        (r"C:\My runs\config.yaml", "win32", r'"C:\My runs\config.yaml"'),
        (r"C:\R&D\config.yaml", "win32", r'"C:\R&D\config.yaml"'),
        ("/my runs/$config.yaml", "linux", "'/my runs/$config.yaml'"),
    ],
)
def test_the_command_that_repeats_a_run_suits_the_shell(path, platform, typed):
    assert quoted(path, platform) == typed
