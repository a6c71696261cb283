"""The values that a search may try."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.plain_values import to_plain
from lit_d2l.recipe import Recipe
from lit_d2l.selection.search_settings import MAX_TRIALS

_FORM = "a list such as [0, 0.1, 1], or a range such as {low: 0.001, high: 1, log: true}"
_CHECKED_CHOICES = 50


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. A grid takes `points` of them."""

    low: float
    high: float
    log: bool = False
    points: int = 5

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def grid(self) -> list[Any]:
        span = self.low, self.high, self.points
        values = (np.geomspace(*span) if self.log else np.linspace(*span)).tolist()
        return list(dict.fromkeys(round(v) if self.is_whole else float(f"{v:.12g}") for v in values))


Space = dict[str, Range | list[Any]]


def entries(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each entry under its dotted name, whether the space was written flat or nested."""
    for key, value in space.items():
        name = prefix + str(key)
        if isinstance(value, Mapping) and name.replace(".init_args", "") in ("model", "data", "trainer"):
            yield from entries(value, name + ".")
        else:
            yield name.replace(".init_args.", "."), value


def parse_space(space: Mapping[str, Any], recipe: Recipe) -> Space:
    """Read a space, and refuse a value that the recipe could never take."""
    parsed = {n: _dimension(n, to_plain(value), recipe) for n, value in entries(space) if value is not None}
    require(parsed, f"there is nothing to search; give --search.space '{{model.lr: ...}}' {_FORM}")
    for name in parsed:
        require(
            not name.startswith("data.") or name[5:] not in recipe.data.fixed_in_a_search,
            f"{name} changes what is scored, so its trials could not be compared; take it out of the space",
        )
    ends = [{name: _ends(values)[end] for name, values in parsed.items()} for end in (0, -1)]
    for name, values in parsed.items():
        for value in _ends(values):
            # A value may need another from the space, as Nesterov's momentum needs a momentum.
            if (cause := recipe.why_invalid({name: value})) and all(
                recipe.why_invalid({**others, name: value}) for others in ends
            ):
                raise UsageError(f"search.space: {cause}")
    return parsed


def _ends(values: Range | list[Any]) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values[:_CHECKED_CHOICES]


def _dimension(name: str, value: Any, recipe: Recipe) -> Range | list[Any]:
    if isinstance(value, list) and value:
        return list({repr(choice): choice for choice in value}.values())
    require(isinstance(value, Mapping) and value, f"search.space: {name} needs {_FORM}, not {value!r}")
    for key in value:
        known = Range.__annotations__
        require(key in known, f"search.space: the range of {name} takes no {key!r}; {suggest(key, known)}")
    low, high, points = value.get("low"), value.get("high"), value.get("points", Range.points)
    require(
        all(type(end) in (int, float) and math.isfinite(end) for end in (low, high)) and low < high,
        f"search.space: the range of {name} needs a number low, and a larger one high",
    )
    require(isinstance(value.get("log", False), bool), f"search.space: log of {name} must be true or false")
    require(not value.get("log") or low > 0, f"search.space: the log range of {name} must start above 0")
    require(
        type(points) is int and 2 <= points <= MAX_TRIALS,
        f"search.space: the range of {name} needs from 2 to {MAX_TRIALS:,} points",
    )
    if not (isinstance(low, int) and isinstance(high, int) and _counts(recipe, name, low)):
        low, high = float(low), float(high)
    return Range(low, high, value.get("log", False), points)


def _counts(recipe: Recipe, name: str, low: int) -> bool:
    """Whether whole ends mean whole numbers: they do for a width, but {low: 0, high: 1} is a dropout too."""
    if recipe.preferences.hidden_widths is not None and name.startswith("model."):
        return recipe.why_invalid({name: low + 0.5}) is not None
    with contextlib.suppress(KeyError):
        return not isinstance(recipe.settings()[name], float)
    return True


def written(space: Space) -> dict[str, Any]:
    """The space as a configuration holds it."""
    return {name: asdict(values) if isinstance(values, Range) else values for name, values in space.items()}


def varied_settings(space: Space) -> list[str]:
    """Those with more than one value."""
    return [name for name, values in space.items() if isinstance(values, Range) or values[1:]]


def grid_axes(space: Space) -> Space:
    axes = {name: values.grid() if isinstance(values, Range) else values for name, values in space.items()}
    size = math.prod(map(len, axes.values()))
    require(
        size <= MAX_TRIALS,
        f"the grid has {size:,} points, and the limit is {MAX_TRIALS:,}; "
        "list fewer values, or use --search.sampler bayes",
    )
    return dict(axes)
