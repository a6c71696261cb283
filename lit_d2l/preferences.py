"""What a module would have the commands do, unless the user says otherwise."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from lit_d2l.task import Task


class Preferences:
    """A LightningModule may inherit from this. Any other gets these answers."""

    #: The score that counts for numbers, and for classes. Without them, one that the module logs counts.
    metrics: ClassVar[tuple[str, str] | None] = None
    epochs: ClassVar[int] = 1000  # as in Lightning
    trials: ClassVar[int] = 20
    #: How many models, each from other initial weights, a refit on all rows averages.
    refit_copies: ClassVar[int] = 1
    #: Whether, on a table, it gets a calibration, trends and perhaps trees around it.
    joins_blend: ClassVar[bool] = False

    def adapt_to(self, data: Any) -> None:
        """Settle the defaults that depend on the data module's settings."""

    def default_epochs(self, task: Task | None, batch_size: int) -> int:
        return self.epochs

    def default_trials(self, task: Task | None) -> int:
        return self.trials

    def default_patience(self) -> int | None:
        return None

    def default_setting(self, name: str) -> Any:
        """The value that a setting of None stands for."""

    def search_space(self) -> dict[str, Any]:
        return {}

    def closes_search(self, space: Mapping[str, Any]) -> bool:
        """Whether a search of `space` ends with a `closing_trial`."""
        return False

    def closing_trial(self, ranked: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Dotted settings for a search's last trial, from those of the others, best first."""
        raise NotImplementedError

    @property
    def hidden_widths(self) -> list[int] | None:
        """Known only for a net with the settings `depth`, `width`, `init`, `activation` and `solver`."""
        return None

    @property
    def trees(self) -> bool | int | None:
        """How many kinds of trees join it. True is the usual ones, as is None where it `fits_blend`."""
        return False

    @property
    def anneals(self) -> bool:
        """Whether the learning rate is lowered to zero by the last epoch."""
        return False

    @property
    def fits_blend(self) -> bool:
        """Whether it blends variants, in shares that are learned from validation rows."""
        return False


def restates_forward[Method: Callable[..., Any]](step: Method) -> Method:
    """Marks a `test_step` or `predict_step` from which nothing follows that `forward` does not give."""
    step.restates_forward = True  # type: ignore[attr-defined]
    return step
