"""What a study varies: the settings of each variant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_d2l.errors import UsageError, require
from lit_d2l.learners.learning import Trial
from lit_d2l.plain_values import flatten
from lit_d2l.recipe import Recipe
from lit_d2l.selection.studies.findings import label
from lit_d2l.selection.study_settings import Study

VARIANT = "variant"
_WIDTH_NAMES = ("width", "hidden", "hidden_size", "hidden_dim", "hidden_units", "num_hiddens")
#: Capacities between one unit and the model's own width.
_WIDTHS = 5


@dataclass(frozen=True)
class Axis:
    """A setting's name, its values, and the trial that each stands for."""

    name: str
    values: Sequence[Any]
    trials: Sequence[Trial]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(len(set(map(label, self.values))) == len(self.values), "study.values holds a value twice")

    @classmethod
    def over(cls, setting: str, values: Sequence[Any]) -> "Axis":
        return cls(setting, values, [{setting: value} for value in values])

    @classmethod
    def asked_for(cls, study: Study) -> "Axis | None":
        """The variants that a study spells out in full. A setting wins over a recipe's named variants."""
        if study.setting and study.values:
            return cls.over(study.setting, study.values)
        if study.variants and not (study.setting or study.values):
            return cls(VARIANT, list(study.variants), [dict(flatten(v)) for v in study.variants.values()])
        return None

    def describe(self, place: int) -> str:
        value = label(self.values[place])
        return repr(value) if self.name == VARIANT else f"{self.name} {value}"

    def check(self, recipe: Recipe) -> None:
        """Refuse a bad value now, and not after the good ones have trained."""
        for place, trial in enumerate(self.trials):
            require(
                not any(name.startswith("cv.") for name in trial),
                "of the cv settings only the folds can be studied, by study curve --study.setting cv.folds",
            )
            if cause := recipe.why_invalid(trial, self.describe(place)):
                raise UsageError(cause)


def setting_among(recipe: Recipe, names: Sequence[str], meaning: str) -> str:
    """The first of these arguments that the module takes."""
    known = recipe.settings()
    found = [setting for name in names if (setting := f"model.{name}") in known]
    require(
        found,
        f"cannot tell which argument of the module is its {meaning}; name it with --study.setting model.NAME",
    )
    return found[0]


def own_number(recipe: Recipe, setting: str) -> float:
    """The value from which a study's default values are spread."""
    recipe.varied({} if setting in recipe.settings() else {setting: 1})  # names the nearest to a misspelt one
    value = recipe.settings().get(setting)
    if value is None:
        value = recipe.preferences.default_setting(setting.removeprefix("model."))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise UsageError(f"list the values of {setting} to try, as in --study.values '[A,B,C]'")
    return value


def hidden_layers(recipe: Recipe) -> int:
    return len(recipe.preferences.hidden_widths or ())


def capacity_axis(recipe: Recipe, study: Study) -> Axis:
    """A linear model of a polynomial grows by features, and any other by width."""
    has_depth, known = recipe.preferences.hidden_widths is not None, recipe.settings()
    is_polynomial = has_depth and "data.max_features" in known and not hidden_layers(recipe)
    setting = study.setting or (
        "data.features" if is_polynomial else setting_among(recipe, _WIDTH_NAMES, "width")
    )
    if setting == "data.features" and is_polynomial:
        return _features(recipe, study.values or range(1, known["data.max_features"] + 1), study.exact)
    if setting == "model.width" and has_depth:
        own = known[setting]
        return _widths(recipe, study.values or [0, *_ladder(max(own) if isinstance(own, list) else own)])
    return Axis.over(setting, study.values or _ladder(own_number(recipe, setting)))


def _ladder(own: float) -> list[int]:
    """Powers of two up to the model's own size, that size, and twice that."""
    own = max(round(own), 1)
    below = (2 ** round(math.log2(own) * step / (_WIDTHS - 1)) for step in range(_WIDTHS - 1))
    return sorted({*below, own, 2 * own})


def _features(recipe: Recipe, counts: Sequence[int], exact: bool) -> Axis:
    axis = Axis.over("data.features", list(counts))
    if not exact or len(counts) == 1 or recipe.is_exact:
        return axis
    try:
        _ = recipe.varied({"model.solver": "exact"}).prototype
    except UsageError:
        return axis  # it has a penalty with no closed form
    note = (
        "Each model is solved exactly, since gradient descent stops short of overfitting; "
        "--model.solver gradient trains them instead."
    )
    return Axis(axis.name, axis.values, [{**t, "model.solver": "exact"} for t in axis.trials], [note])


def _widths(recipe: Recipe, widths: Sequence[Any]) -> Axis:
    hidden = {"model.depth": max(hidden_layers(recipe), 1), "model.solver": "gradient"}
    linear = {"model.depth": 0, "model.width": 1}
    trials = [linear if width == 0 else {**hidden, "model.width": width} for width in widths]
    return Axis("model.width", widths, trials, ["Width 0 is a linear model."] if 0 in widths else [])
