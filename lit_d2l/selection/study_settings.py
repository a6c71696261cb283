"""The settings of a study."""

from dataclasses import dataclass
from typing import Any

from lit_d2l.errors import require


@dataclass(frozen=True)
class Study:
    """What `study` varies. Each kind has its own defaults.

    Args:
        setting: The dotted setting to vary, such as model.weight_decay; for `curve`, cv.folds too.
        values: Its values; for `learning`, numbers of training rows.
        variants: For `curve` and `gradients`, named sets of settings to compare instead.
        resamples: For `bias_variance`, the training sets at each capacity.
        exact: Whether a linear model is solved by least squares while data.features varies.
        holdout: Score on the data's own validation rows, and not by folds. By default, if they are many.
    """

    setting: str | None = None
    values: list[Any] | None = None
    variants: dict[str, dict[str, Any]] | None = None
    resamples: int | None = None
    exact: bool = True
    holdout: bool | None = None

    def __post_init__(self) -> None:
        require(self.values is None or len(self.values), "study.values needs at least one value")
        require(self.resamples is None or self.resamples >= 2, "study.resamples must be at least 2")
