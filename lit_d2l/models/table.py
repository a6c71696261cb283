"""The model for any table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from lit_d2l.errors import require, suggest
from lit_d2l.models.blended import BlendedModule
from lit_d2l.models.table_variants import SPACE, VARIANTS
from lit_d2l.nn.activations import Activation
from lit_d2l.nn.batch import Batch
from lit_d2l.nn.initialisers import Init
from lit_d2l.nn.members import Members, Settings
from lit_d2l.nn.optimizer import Group
from lit_d2l.nn.schedules import ScheduleName
from lit_d2l.nn.table_net import TableNet
from lit_d2l.nn.task import Task
from lit_d2l.nn.update_rules import OptimizerName

#: A small table needs more epochs to take enough steps, and a large one fewer to see enough rows.
_FEWEST_STEPS, _MOST_ROWS_SEEN = 700, 2_000_000
_ALL_VARIANTS, _TRIALS_IN_BLEND = len(VARIANTS), 5
#: Rows seen × inputs, over all trials. It keeps a search of 20,000 rows to a few minutes on two cores.
_WORK_IN_A_SEARCH, _USUAL_WIDTH = 5e9, 64
_SMALLEST_SHARE = 0.1  # of the largest


class TableModel(BlendedModule):
    """A blend of small nets, from smooth to sharp, for regression or classification."""

    metrics = ("rmse", "log_loss")
    epochs = 48
    patience = None
    refit_copies = 4
    numbers = BlendedModule.numbers | frozenset(VARIANTS[0])

    def __init__(
        self,
        variants: int | list[dict[str, float]] = _ALL_VARIANTS,
        shares: Literal["fitted", "equal"] | list[float] = "fitted",
        lr: float | None = None,
        shrink: float | None = None,
        dropout: float | Sequence[float] | None = None,
        input_l1: float | None = None,
        column_l1: float | None = None,
        ramp_gain: float | None = None,
        deep_gain: float | None = None,
        init_gain: float | None = None,
        label_smoothing: float | None = None,
        init: Init | None = None,
        optimizer: OptimizerName = "adamw",
        betas: tuple[float, float] = (0.9, 0.95),
        schedule: ScheduleName = "triangle",
        depth: int = 2,
        width: int | list[int] = _USUAL_WIDTH,
        activation: Activation = "silu",
        **settings: Any,
    ) -> None:
        """Where a setting is null, each variant has its own value. A value holds for all of them.

        Args:
            variants: How many of the built-in variants to blend, or a list of each one's settings.
            shares: Whether the variants' shares in the blend are fitted to validation rows, equal, or listed.
            lr: The peak learning rate of a layer with 64 inputs; other parameters take multiples of it.
            shrink: A decay of the weights that does not depend on the rate: 1 is light, 20 heavy.
            dropout: The rate after each hidden layer.
            input_l1: The penalty on each input's scale, which drops single levels and ramps.
            column_l1: The penalty on each column's scale, which drops whole columns.
            ramp_gain: The strength of the data module's ramps; 0 ignores them, and 2 fits sharp steps.
            deep_gain: The strength of the hidden layers beside the linear path; 0 is a linear model.
            init_gain: Multiplies the first layer's initial weights.
            label_smoothing: The share of a label that is spread over all classes.
            init: How weights start; by default to keep the variance, with an output of 0.
            optimizer: The update rule.
            betas: The decay of the two averages of adam and adamw.
            schedule: How the learning rate changes.
            depth: Hidden layers; 0 is a linear model.
            width: Units in each hidden layer. A list gives each layer's, and overrides depth.
            activation: The hidden layers' nonlinearity.
        """
        # `save_hyperparameters` in the base class collects the arguments above from this frame.
        super().__init__(**settings)

    def variants(self, settings: Settings) -> list[Settings]:
        given = {name: value for name, value in settings.items() if value is not None}
        start = {"own_init": True, "init": "normal", "init_std": 1.0} if settings["init"] is None else {}
        own = self._own_settings(settings["variants"])
        shares = settings["shares"]
        require(
            shares in ("fitted", "equal")
            or (isinstance(shares, list) and len(shares) == len(own) and min(shares) > 0),
            "model.shares must be fitted, equal, or a number above 0 for each variant",
        )
        merged: list[Settings] = [
            {**settings, "own_init": False, **VARIANTS[0], **variant, **_overriding(given, variant), **start}
            for variant in own
        ]
        return merged[:1] if settings["solver"] == "exact" else merged

    def _own_settings(self, variants: Any) -> list[Settings]:
        if isinstance(variants, int) and variants > 0:
            return list(itertools.islice(itertools.cycle(VARIANTS), variants))
        require(
            isinstance(variants, Sequence) and variants and all(isinstance(v, Mapping) for v in variants),
            f"model.variants must be a count from 1, or a list such as [{{lr: 0.01}}], not {variants!r}",
        )
        for name in itertools.chain(*variants):
            require(
                name in self.numbers,
                f"model.variants cannot differ in {name!r}; {suggest(name, sorted(self.numbers))}",
            )
        return list(variants)

    def with_shares(self, shares: Sequence[float]) -> dict[str, Any]:
        """Dotted settings that fix the shares, and leave out the variants that hardly count."""
        pairs = zip(self._own_settings(self.hparams["variants"]), shares, strict=True)
        kept = [(variant, share) for variant, share in pairs if share >= _SMALLEST_SHARE * max(shares)]
        return {"model.variants": [variant for variant, _ in kept], "model.shares": [s for _, s in kept]}

    def make_net(self, members: Members, task: Task) -> nn.Module:
        is_exact = self.hparams["solver"] == "exact"
        return super().make_net(members, task) if is_exact else TableNet(members, task)

    def parameter_groups(self) -> list[Group]:
        return self.net.groups() if isinstance(self.net, TableNet) else super().parameter_groups()

    def objectives(self, batch: Batch) -> Tensor:
        losses = super().objectives(batch)
        return losses + self.net.penalty() if isinstance(self.net, TableNet) else losses

    def default_epochs(self, task: Task, batches_per_epoch: int) -> int:
        epochs = max(self.epochs, math.ceil(_FEWEST_STEPS / batches_per_epoch))
        return min(epochs, math.ceil(_MOST_ROWS_SEEN / task.rows))

    def classes_in(self, loader: Any, first_targets: Tensor) -> int:
        """Targets of an integer type are classes."""
        if first_targets.is_floating_point():
            return 0
        return max(max(int(y.max()) for _, y in loader) + 1, 2)

    def default_trials(self, task: Task) -> int:
        work = min(task.rows * self.epochs, _MOST_ROWS_SEEN) * (task.inputs + _USUAL_WIDTH)
        return min(max(round(_WORK_IN_A_SEARCH / work), 8), 32)

    def search_space(self) -> dict[str, Any]:
        if self.hparams["solver"] == "exact":
            return {"model.weight_decay": {"low": 1e-4, "high": 10.0, "log": True}}
        return dict(SPACE)

    def closes_search(self, space: Mapping[str, Any]) -> bool:
        searched = {name.removeprefix("model.") for name in space}
        return space.get("model.variants") == [1] and searched - {"variants"} <= self.numbers

    def closing_trial(self, ranked: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The best trials join the built-in variants in one blend."""
        best = [
            {name: trial[f"model.{name}"] for name in sorted(self.numbers) if f"model.{name}" in trial}
            for trial in ranked[:_TRIALS_IN_BLEND]
        ]
        return {"model.variants": [*self._own_settings(self.hparams["variants"]), *best]}


def _overriding(given: Settings, variant: Settings) -> Settings:
    """The settings that were given. A variant's own value stands against a mere default of 0."""
    return {
        name: value for name, value in given.items() if value or name in VARIANTS[0] or name not in variant
    }
