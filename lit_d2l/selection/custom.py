"""Trains a user's own module, one fresh copy for each split."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_d2l.callbacks.tracker import LoggedTracker, Patience, Scores
from lit_d2l.data.base import RowsDataModule
from lit_d2l.data.splitting import Split
from lit_d2l.errors import require, suggest
from lit_d2l.models.base import MemberModule
from lit_d2l.seeding import seed_globally, seeded
from lit_d2l.selection.job import Job
from lit_d2l.selection.journal import Journal
from lit_d2l.selection.outcome import Fit, Outcome
from lit_d2l.selection.pruning import Pruner
from lit_d2l.selection.settings import is_maximised
from lit_d2l.selection.training import fit_tracked, make_trainer, quiet, stack_name

_HOOKS_THAT_MAY_WATCH = (
    *("configure_callbacks", "lr_scheduler_step", "on_validation_batch_end"),
    *("on_validation_epoch_end", "on_validation_end", "on_train_epoch_end"),
)
_VALIDATION = re.compile(r"^(validation|valid|val)(?=[/_\-. ])|(?<=[/_\-.])(validation|valid|val)$")


def may_watch(module: LightningModule) -> bool:
    """Whether a module might act on its validation scores. In doubt, it might."""
    if isinstance(module, MemberModule):
        return module.hparams["schedule"] == "plateau"
    if not module.automatic_optimization or any(
        is_overridden(hook, module) for hook in _HOOKS_THAT_MAY_WATCH
    ):
        return True
    try:
        return _holds_plateau(module.configure_optimizers())
    except Exception:  # it needs its Trainer, or its layers, before it can say
        return True


def _holds_plateau(config: Any) -> bool:
    if isinstance(config, dict):
        return bool(config.get("monitor")) or _holds_plateau(list(config.values()))
    if isinstance(config, list | tuple):
        return any(map(_holds_plateau, config))
    return isinstance(config, ReduceLROnPlateau)


def training_name(name: str) -> str:
    """What a validation score is called when it is measured on the training rows."""
    return _VALIDATION.sub("train", name) if _VALIDATION.search(name) else f"train/{name}"


def standard_name(name: str) -> str:
    """A validation score's name in the form `val/NAME`."""
    return "val/" + _VALIDATION.sub("", name).strip("/_-. ")


def counted_score(monitor: str | None, logged: Iterable[str]) -> str:
    """The logged score that counts: the one named, else the loss, else the first."""
    names = [name for name in logged if not re.search(r"(^|[/_\-.])train", name)]
    require(names, "the module logs no validation score; call self.log('val/loss', ...) in validation_step")
    if monitor is None:
        return next((name for name in names if "loss" in name), names[0])
    require(monitor in names, f"the module does not log {monitor!r} in validation; {suggest(monitor, names)}")
    return monitor


def train_custom(
    job: Job, splits: Sequence[Split], context: Any, journal: Journal, pruner: Pruner | None
) -> Outcome:
    outcome = Outcome(job)
    for split in splits:
        with seeded(job.seed, split.number):
            fit, diverged = _fit(job, split, journal, stack_name([split], context))
        outcome.fits.append(fit)
        if diverged:
            outcome.state = "diverged"
            break
        if not len(split.scored):
            continue
        name = counted_score(job.monitor, fit.logged)
        if not np.isfinite(fit.logged[name]):
            outcome.state = "diverged"
            break
        mean = float(np.mean([fit.logged[name] for fit in outcome.fits]))
        loss = np.array([-mean if is_maximised(name, job.mode) else mean])
        if pruner and split is not splits[-1] and not pruner.survivors(f"fold {split.number}", loss)[0]:
            return Outcome(job, state="pruned", pruned_at=mean)
    return outcome


class _Tracker(LoggedTracker):
    """Learns which score to watch from the first validation."""

    def __init__(self, job: Job, number: int) -> None:
        super().__init__(1, None)
        self._job, self._number = job, number

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        super().on_train_epoch_start(trainer, module)
        # Checkpoints hold no random state, so this is what makes a resumed run draw the same numbers.
        seed_globally(self._job.seed, self._number, trainer.current_epoch + 1, trainer.global_rank)

    def validation_scores(self, trainer: Trainer, module: Any) -> Scores:
        scores, job = super().validation_scores(trainer, module), self._job
        stopping = job.early_stopping
        name = counted_score((stopping and stopping.monitor) or job.monitor, scores)
        if stopping and job.patience:
            maximise = is_maximised(name, stopping.mode or (None if stopping.monitor else job.mode))
            self.patience = Patience(name, maximise, job.patience, stopping.min_delta)
        return scores


def _fit(job: Job, split: Split, journal: Journal, stack: str) -> tuple[Fit, bool]:
    module, tracker, data = job.model.build(), _Tracker(job, split.number), job.data.feeding([split], "plain")
    require(
        is_overridden("validation_step", module) or not len(split.scored),
        f"{type(module).__name__} needs a validation_step that logs a score",
    )
    fit_tracked(job, module, data, [split], tracker, journal, stack)
    weights = {name: tensor.cpu().clone() for name, tensor in tracker.delivered_weights(module).items()}
    module.load_state_dict({name: tensor[0] for name, tensor in weights.items()}, strict=False)
    fit = Fit(split, weights, tracker.curves(), tracker.epochs, tracker.delivered_epochs)
    if isinstance(data, RowsDataModule):
        fit.statistics = {name: tensor[0] for name, tensor in data.statistics.items()}
    if len(split.scored) and not tracker.diverged[0]:
        capture = _Capture()
        fit.logged = validated(job, module, dataclasses.replace(split, watch=split.scored), [capture])
        on_training_rows = validated(job, module, dataclasses.replace(split, watch=split.train))
        fit.logged |= {training_name(name): value for name, value in on_training_rows.items()}
        fit.prediction, fit.target = capture.result()
        if isinstance(data, RowsDataModule) and fit.prediction is not None and not data.classes:
            fit.prediction, fit.target = (
                in_target_units(data, fit.prediction),
                data.rows.targets[split.scored],
            )
    return fit, bool(tracker.diverged[0])


def in_target_units(data: RowsDataModule, outputs: Tensor) -> Tensor:
    """Undo a built-in data module's scaling of `(rows, outputs)`."""
    return data.scaling.in_target_units(outputs.T[None], data.statistics)[0].T


def as_probabilities(outputs: Tensor) -> Tensor:
    """From logits, log-probabilities or probabilities; one output stands for the second of two classes."""
    are_shares = bool(((outputs >= 0) & (outputs <= 1)).all())
    if outputs.shape[-1] == 1:
        second = outputs if are_shares else outputs.sigmoid()
        return torch.cat([1 - second, second], dim=-1)
    return outputs if are_shares and (outputs.sum(-1) - 1).abs().max() < 0.01 else outputs.softmax(-1)


def scoring_trainer(job: Job, callbacks: Sequence[Callback] = ()) -> Trainer:
    """One device, no limits and none of the user's callbacks, so that each row counts exactly once."""
    flags = {
        name: job.flags[name] for name in ("accelerator", "precision", "inference_mode") if name in job.flags
    }
    bare = dataclasses.replace(job, trainer=dataclasses.replace(job.trainer, settings=flags))
    return make_trainer(bare, callbacks=list(callbacks), enable_checkpointing=False)


def validated(job: Job, module: Any, split: Split, callbacks: Sequence[Callback] = ()) -> dict[str, float]:
    """What the module logs on the split's watch rows."""
    data = job.data.feeding([split], "plain")
    with quiet():
        by_loader = scoring_trainer(job, callbacks).validate(module, datamodule=data, verbose=False)
    return {name: float(value) for scores in by_loader for name, value in scores.items()}


class _Capture(Callback):
    """Keeps `module(x)` and `y` for `(x, y)` batches whose outputs are a few numbers a row."""

    _MOST_OUTPUTS = 1000

    def __init__(self) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] | None = []

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, *_: Any
    ) -> None:
        if self._pairs is None:
            return
        try:
            x, y = batch
            with trainer.precision_plugin.val_step_context():
                output = module(x).reshape(len(y), -1)
            pair = output.double().cpu(), y.reshape(len(y), -1).cpu()
        except Exception:  # a module owes us neither a forward nor batches of this form
            pair = None
        if pair is None or max(pair[0].shape[1], pair[1].shape[1]) > self._MOST_OUTPUTS:
            self._pairs = None
        else:
            self._pairs.append(pair)

    def result(self) -> tuple[Tensor | None, Tensor | None]:
        if not self._pairs or len({(a.shape[1], b.shape[1]) for a, b in self._pairs}) > 1:
            return None, None
        outputs, targets = zip(*self._pairs, strict=True)
        return torch.cat(outputs), torch.cat(targets)
