"""What `help`, a notebook and an editor show of the built-in classes."""

import inspect
import pydoc
from typing import get_type_hints

import pytest
import yaml

import lit_d2l
from lit_d2l.cli.recipes import shipped


@pytest.mark.parametrize("name", lit_d2l.BUILT_IN_CLASSES)
def test_the_typed_settings_are_those_that_the_class_hands_on(name):
    """If this fails, bring `settings.py` beside the class in step with the constructors."""
    cls = getattr(lit_d2l, name)
    own = inspect.signature(cls.__init__).parameters
    others = {
        key: each.annotation for key, each in inspect.signature(cls).parameters.items() if key not in own
    }
    assert get_type_hints(cls._handed_on) == others
    assert not cls._handed_on.__required_keys__


@pytest.mark.parametrize("recipe", ["polynomial", "weight_decay", "dropout", "xor", "house", "table"])
def test_help_gives_each_setting_of_the_command_line_with_its_default(cli, recipe):
    chosen = yaml.safe_load(shipped()[recipe].read_text())
    target = "--data.target y" if recipe == "table" else ""
    printed = yaml.safe_load(cli(f"fit --config {recipe} {target} --print_config").out)
    for section in ("model", "data"):
        cls = getattr(lit_d2l, printed[section]["class_path"].rpartition(".")[2])
        parameters, settings = inspect.signature(cls).parameters, printed[section]["init_args"]
        assert parameters.keys() == settings.keys()
        for name in settings.keys() - chosen[section].get("init_args", {}).keys() - {"target"}:
            default = parameters[name].default
            assert settings[name] == (list(default) if isinstance(default, tuple) else default)
            assert f"\n    {name} = {default!r}: " in cls.__doc__


def test_help_describes_inherited_settings_and_leaves_subclasses_and_instances_alone():
    text = pydoc.render_doc(lit_d2l.DropoutMLP, renderer=pydoc.plaintext).partition("Method resolution")[0]
    assert "lr = 0.5: The learning rate" in text
    assert "momentum = 0.0: For sgd" in text

    class Narrow(lit_d2l.DropoutMLP):
        def __init__(self, units: int = 3):
            super().__init__(width=units)

    assert list(inspect.signature(Narrow).parameters) == ["units"]
    assert "momentum" not in inspect.signature(lit_d2l.DropoutMLP()).parameters
