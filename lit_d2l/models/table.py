"""The model for any table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import torch
from lightning import Callback
from torch import Tensor, nn
from torch.nn import functional as F

from lit_d2l.errors import require, suggest
from lit_d2l.models.base import SmallModel, pseudo_huber, widened
from lit_d2l.models.blending import FitShares
from lit_d2l.models.checks import check_settings
from lit_d2l.models.layers import Activation, Init, Settings, perceptron, weights_of
from lit_d2l.models.optimizers import OptimizerName, ScheduleName, optimizer_of, scheduled
from lit_d2l.models.settings import TableSettings
from lit_d2l.models.table_net import TableNet, by_variant
from lit_d2l.models.table_variants import SPACE, VARIANTS
from lit_d2l.sliced_optimizer import SlicedOptimizer
from lit_d2l.task import Task

#: A small table needs more epochs to take enough steps, and a large one fewer to see enough rows.
_FEWEST_STEPS, _MOST_ROWS_SEEN = 700, 2_000_000
_ALL_VARIANTS, _TRIALS_IN_BLEND, _TREE_KINDS = len(VARIANTS), 5, 8
#: Rows seen × inputs, over all trials. It keeps a search of 20,000 rows to a few minutes on two cores.
_WORK_IN_A_SEARCH, _USUAL_WIDTH = 5e9, 64
_SMALLEST_SHARE = 0.1  # of the largest
#: At the schedule's peak, a `shrink` of 1 takes weights to 1/e in this many epochs.
_SHRINK_EPOCHS = 24
#: The settings in which variants may differ.
_NUMBERS = {*VARIANTS[0], "weight_decay", "l1", "max_norm", "input_dropout", "input_noise", "huber"}


class TableModel(SmallModel):
    """A blend of small nets, from smooth to sharp, for regression or classification."""

    metrics = ("rmse", "log_loss")
    epochs = 48
    patience = None
    refit_copies = 4
    joins_blend = True
    net: Any
    smoothing: Any
    sharpness: Any
    l1: Any
    l2: Any
    per_bound: Any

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
        trees: bool | int | None = None,
        **settings: Unpack[TableSettings],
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
            label_smoothing: The share of a label that is spread over the classes, as often as each occurs.
            init: How weights start; by default to keep the variance, with an output of 0.
            optimizer: The update rule.
            betas: The decay of the two averages of adam and adamw.
            schedule: How the learning rate changes.
            depth: Hidden layers; 0 is a linear model.
            width: Units in each hidden layer. A list gives each layer's, and overrides depth.
            activation: The hidden layers' nonlinearity.
            trees: Whether fit, cv and tune blend trees with the nets, or how many of the 8 kinds. By default
                3, if the variants' shares are fitted. A stock Trainer trains the nets alone.
        """
        # `save_hyperparameters` in the base class collects the arguments above from this frame.
        super().__init__(**settings)

    def check(self) -> None:
        require(
            self.trees in (None, *range(_TREE_KINDS + 1)),
            f"model.trees must be true, false or 0 to {_TREE_KINDS}",
        )
        for settings in self.variants():
            check_settings(settings)

    def variants(self) -> list[Settings]:
        """Each variant's settings."""
        settings = self.hparams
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
                name in _NUMBERS,
                f"model.variants cannot differ in {name!r}; {suggest(name, sorted(_NUMBERS))}",
            )
        return list(variants)

    def with_shares(self, shares: Sequence[float]) -> dict[str, Any]:
        """Dotted settings that fix the shares, and leave out the variants that hardly count."""
        pairs = zip(self._own_settings(self.hparams["variants"]), shares, strict=True)
        kept = [(variant, share) for variant, share in pairs if share >= _SMALLEST_SHARE * max(shares)]
        return {"model.variants": [variant for variant, _ in kept], "model.shares": [s for _, s in kept]}

    def make_net(self, inputs: int, outputs: int) -> nn.Module:
        settings, variants = self.hparams, self.variants()
        if settings["solver"] == "exact":
            return perceptron([], nn.Linear(inputs, outputs, settings["bias"]), settings)
        shares = settings["shares"] if isinstance(settings["shares"], list) else [1] * len(variants)
        return TableNet(variants, self.task, shares)

    def build(self, task: Task) -> None:
        super().build(task)
        variants = self.variants()
        for name, values in {
            "smoothing": by_variant(variants, "label_smoothing"),
            "sharpness": by_variant(variants, lambda variant: (variant["huber"] or math.inf) ** -2),
            "l1": by_variant(variants, "l1"),
            "l2": by_variant(variants, "weight_decay") * (self.hparams["decay"] == "penalty"),
            "per_bound": by_variant(variants, lambda variant: 1 / (variant["max_norm"] or math.inf)),
        }.items():
            self.register_buffer(name, values.to(self.device) if values.any() else None, persistent=False)

    @property
    def _has_variants(self) -> bool:
        return isinstance(self.net, TableNet)

    def weight_norm(self) -> Tensor:
        """The variants' mean, unless a subclass has added weights that belong to none of them."""
        own = weights_of(self.net)
        return (
            _norms(own).mean()
            if self._has_variants and len(own) == len(self.weights)
            else super().weight_norm()
        )

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Each variant trains on its own loss, as if it were alone."""
        is_plain = type(self).forward is SmallModel.forward and type(self).loss is SmallModel.loss
        if not (self._has_variants and is_plain):  # a subclass's forward or loss is for the blend
            return super().training_step(batch, batch_idx)
        outputs, y = widened(self.net.each(self.as_input(batch[0]))), batch[1]
        if self.task.classify:
            targets: Any = F.one_hot(y.flatten().long(), self.task.outputs).T.to(outputs.dtype)
            if self.smoothing is not None:  # spread evenly, it would make a rare class look common
                targets = targets * (1 - self.smoothing) + self.smoothing * targets.mean(1, keepdim=True)
            total = (outputs.log_softmax(1) * targets).sum() / -len(y)
        else:
            squares = (outputs - y.reshape(len(y), -1).T).square()
            losses = squares if self.sharpness is None else pseudo_huber(squares, self.sharpness)
            total = losses.sum() / y.numel()
        self.log("train/loss", total / len(outputs), on_step=False, on_epoch=True, sync_dist=True)
        return total + self.penalty()

    def penalty(self) -> Any:
        if not self._has_variants:
            return super().penalty()
        total = self.net.penalty()
        if self.l1 is not None:
            total = total + sum((self.l1 * weight.abs()).sum() for weight in self.weights)
        if self.l2 is not None:
            total = total + sum((self.l2 / 2 * weight.square()).sum() for weight in self.weights)
        return total

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not self._has_variants:
            super().on_train_batch_end(outputs, batch, batch_idx)
        elif self.per_bound is not None:
            with torch.no_grad():
                excess = (_norms(self.weights) * self.per_bound).clamp(min=1)
                for weight in self.weights:
                    weight /= excess

    def configure_optimizers(self) -> Any:
        variants, trainer = self.variants(), self.trainer
        kind, arguments = optimizer_of(variants[0])
        if not self._has_variants:
            return scheduled(
                kind(self.decay_groups(self.hparams["weight_decay"]), **arguments), self.hparams, trainer
            )
        trainer.fit_loop.setup_data()
        steps = max(math.ceil(min(trainer.num_training_batches, 2**62) / trainer.accumulate_grad_batches), 1)
        rates, decays, shrinks = (
            by_variant(variants, name).flatten().double() for name in ("lr", "weight_decay", "shrink")
        )
        decays, peak = decays * (self.hparams["decay"] == "optimizer"), arguments["lr"]
        own, groups = set(self.net.parameters()), self.net.groups()
        groups.append(([p for p in self.parameters() if p not in own], 1.0, 0, 0))  # those of a subclass
        settings = [
            {
                "params": parameters,
                "lr": peak * rate,
                "lr_scale": rates / peak if len(variants) > 1 and parameters[0] in own else None,
                "weight_decay": decays * decay if decay and decays.any() else 0.0,
                "shrink": shrinks * (shrink / (_SHRINK_EPOCHS * steps * peak * rate)) if shrink else None,
            }
            for parameters, rate, decay, shrink in groups
            if parameters
        ]
        return scheduled(SlicedOptimizer(kind, settings, **arguments), self.hparams, trainer)

    def configure_callbacks(self) -> list[Callback]:
        return [FitShares()] if self.fits_blend else super().configure_callbacks()

    @property
    def trees(self) -> bool | int | None:
        return self.hparams["trees"]

    @property
    def fits_blend(self) -> bool:
        is_own_net = type(self).make_net is not TableModel.make_net or (
            hasattr(self, "net") and not self._has_variants
        )
        return self.hparams["shares"] == "fitted" and len(self.variants()) > 1 and not is_own_net

    def default_setting(self, name: str) -> Any:
        return self.variants()[0].get(name)

    def default_epochs(self, task: Task | None, batch_size: int) -> int:
        if task is None:
            return self.epochs
        epochs = max(self.epochs, math.ceil(_FEWEST_STEPS / math.ceil(task.rows / batch_size)))
        return min(epochs, math.ceil(_MOST_ROWS_SEEN / task.rows))

    def classes_in(self, loader: Any) -> int:
        return max(max(int(y.max()) for _, y in loader) + 1, 2)

    def default_trials(self, task: Task | None) -> int:
        if task is None:
            return self.trials
        work = min(task.rows * self.epochs, _MOST_ROWS_SEEN) * (task.inputs + _USUAL_WIDTH)
        return min(max(round(_WORK_IN_A_SEARCH / work), 8), 32)

    def search_space(self) -> dict[str, Any]:
        if self.hparams["solver"] == "exact":
            return {"model.weight_decay": {"low": 1e-4, "high": 10.0, "log": True}}
        return dict(SPACE)

    def closes_search(self, space: Mapping[str, Any]) -> bool:
        searched = {name.removeprefix("model.") for name in space}
        return space.get("model.variants") == [1] and searched - {"variants"} <= _NUMBERS

    def closing_trial(self, ranked: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The best trials join the built-in variants in one blend."""
        best = [
            {name: trial[f"model.{name}"] for name in sorted(_NUMBERS) if f"model.{name}" in trial}
            for trial in ranked[:_TRIALS_IN_BLEND]
        ]
        trees = _TREE_KINDS if self.trees is None else self.trees
        return {
            "model.variants": [*self._own_settings(self.hparams["variants"]), *best],
            "model.trees": trees,
        }


def _norms(weights: list[Tensor]) -> Tensor:
    """Each variant's, as `(variants, 1, 1)`."""
    return torch.stack([weight.square().sum((1, 2), keepdim=True) for weight in weights]).sum(0).sqrt()


def _overriding(given: Settings, variant: Settings) -> Settings:
    """The settings that were given. A variant's own value stands against a mere default of 0."""
    return {
        name: value for name, value in given.items() if value or name in VARIANTS[0] or name not in variant
    }
