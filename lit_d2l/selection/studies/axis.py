"""What a study varies: the settings of each variant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_d2l.errors import UsageError, require
from lit_d2l.models.base import MemberModule
from lit_d2l.plain import flatten
from lit_d2l.selection.evaluation import Trial
from lit_d2l.selection.job import Job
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

    def check(self, job: Job) -> None:
        """Refuse a bad value now, and not after the good ones have trained."""
        for place, trial in enumerate(self.trials):
            if cause := job.why_invalid(trial, self.describe(place)):
                raise UsageError(cause)


def setting_among(job: Job, names: Sequence[str], meaning: str) -> str:
    """The first of these arguments that the module takes."""
    known = job.settings()
    found = [setting for name in names if (setting := f"model.{name}") in known]
    require(
        found,
        f"cannot tell which argument of the module is its {meaning}; name it with --study.setting model.NAME",
    )
    return found[0]


def own_number(job: Job, setting: str) -> float:
    """The value from which a study's default values are spread."""
    job.varied({} if setting in job.settings() else {setting: 1})  # names the nearest to a misspelt one
    value = job.settings().get(setting)
    if value is None and isinstance(job.prototype, MemberModule):  # each variant has its own
        value = job.prototype.variants(job.prototype.hparams)[0].get(setting.removeprefix("model."))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise UsageError(f"list the values of {setting} to try, as in --study.values '[A,B,C]'")
    return value


def hidden_layers(job: Job) -> int:
    """Of a built-in module."""
    settings = job.prototype.hparams
    return len(settings["width"]) if isinstance(settings["width"], list) else settings["depth"]


def capacity_axis(job: Job, study: Study) -> Axis:
    """A linear model of a polynomial grows by features, and any other by width."""
    is_built_in, known = isinstance(job.prototype, MemberModule), job.settings()
    is_polynomial = is_built_in and "data.max_features" in known and not hidden_layers(job)
    setting = study.setting or (
        "data.features" if is_polynomial else setting_among(job, _WIDTH_NAMES, "width")
    )
    if setting == "data.features" and is_polynomial:
        return _features(job, study.values or range(1, known["data.max_features"] + 1), study.exact)
    if setting == "model.width" and is_built_in:
        own = known[setting]
        return _widths(job, study.values or [0, *_ladder(max(own) if isinstance(own, list) else own)])
    return Axis.over(setting, study.values or _ladder(own_number(job, setting)))


def _ladder(own: float) -> list[int]:
    """Powers of two up to the model's own size, that size, and twice that."""
    own = max(round(own), 1)
    below = (2 ** round(math.log2(own) * step / (_WIDTHS - 1)) for step in range(_WIDTHS - 1))
    return sorted({*below, own, 2 * own})


def _features(job: Job, counts: Sequence[int], exact: bool) -> Axis:
    axis = Axis.over("data.features", list(counts))
    if not exact or len(counts) == 1 or job.prototype.hparams["solver"] == "exact":
        return axis
    try:
        _ = job.varied({"model.solver": "exact"}).prototype
    except UsageError:
        return axis  # it has a penalty with no closed form
    note = (
        "Each model is solved exactly, since gradient descent stops short of overfitting; "
        "--model.solver gradient trains them instead."
    )
    return Axis(axis.name, axis.values, [{**t, "model.solver": "exact"} for t in axis.trials], [note])


def _widths(job: Job, widths: Sequence[Any]) -> Axis:
    hidden = {"model.depth": max(hidden_layers(job), 1), "model.solver": "gradient"}
    linear = {"model.depth": 0, "model.width": 1}
    trials = [linear if width == 0 else {**hidden, "model.width": width} for width in widths]
    return Axis("model.width", widths, trials, ["Width 0 is a linear model."] if 0 in widths else [])
