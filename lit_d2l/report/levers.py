"""The settings that advice can move, and how far a run has them from its module's own defaults."""

import inspect
import json
import math
from dataclasses import dataclass
from typing import Any

from lit_d2l.models.table import TableModel
from lit_d2l.models.table_variants import VARIANTS
from lit_d2l.recipe import Recipe

# The names that such settings go by, in our modules and in users'.
RATES = ("lr", "learning_rate")
DECAYS = ("shrink", "weight_decay", "wd", "l2")
DROPOUTS = ("dropout", "dropout_rate", "input_dropout")
RESTRAINTS = (*DECAYS, "l1", "input_l1", "column_l1", "input_noise", *DROPOUTS)
WIDTHS = ("width", "hidden", "hidden_size", "hidden_dim", "hidden_units")


@dataclass(frozen=True)
class Lever:
    """A dotted setting. `usual` is the number that its `default` stands for, and NaN if there is none."""

    name: str
    value: float
    usual: float = math.nan
    default: Any = None

    @property
    def departure(self) -> float:
        """The value as a multiple of the default."""
        return self.value / self.usual if self.usual else math.inf if self.value else 1.0

    @property
    def restored(self) -> str:
        return f"--{self.name} {json.dumps(self.default)}"

    def moved(self, factor: float) -> str:
        """The flag that multiplies it by `factor`, or restores the default if that lies further on."""
        new = self.value * factor
        if (self.usual - new) * (factor - 1) > 0:
            new = self.usual
        return f"--{self.name} {new if isinstance(new, int) else float(f'{new:.2g}')}"


def levers(recipe: Recipe, names: tuple[str, ...]) -> list[Lever]:
    """Those of the named settings that the module has as numbers."""
    settings, defaults = recipe.model.with_defaults(), _defaults(recipe)
    usual = defaults | VARIANTS[0] if isinstance(recipe.prototype, TableModel) else defaults
    if settings.get("optimizer") != usual.get("optimizer"):  # the default rate is for another rule
        usual = {name: value for name, value in usual.items() if name not in RATES}
    heeded = {"weight_decay"} & settings.keys() if recipe.is_exact else settings
    values = {name: settings[name] for name in names if name in heeded}
    values |= {name: recipe.preferences.default_setting(name) for name in values if values[name] is None}
    return [
        Lever(
            f"model.{name}",
            value,
            usual[name] if _is_number(usual.get(name)) else math.nan,
            defaults.get(name),
        )
        for name, value in values.items()
        if _is_number(value)
    ]


def length(recipe: Recipe, epochs: int) -> Lever:
    """The setting that ends training. Under a time limit, it has the `epochs` that the run took."""
    if "max_steps" in recipe.flags:
        return Lever("trainer.max_steps", recipe.flags["max_steps"])
    own = recipe.preferences
    usual = own.default_epochs(recipe.task, recipe.data.batch_size) if own is recipe.prototype else math.nan
    return Lever("trainer.max_epochs", max(recipe.max_epochs, epochs), usual)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _defaults(recipe: Recipe) -> dict[str, Any]:
    return {
        name: parameter.default
        for cls in reversed(type(recipe.prototype).__mro__)
        if "__init__" in vars(cls)
        for name, parameter in inspect.signature(vars(cls)["__init__"]).parameters.items()
    }
