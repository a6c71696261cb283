"""Trains one member at a time, each in a stock Trainer. This defines the result that a stack must give."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from lit_d2l.data.splitting import Split
from lit_d2l.errors import require
from lit_d2l.learners.building import fresh_module, layout_of, model_of
from lit_d2l.learners.logged_scores import final_logs
from lit_d2l.learners.member_flags import IN_JOURNAL, JournalIO, member_flags
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.learners.progress import Progress
from lit_d2l.learners.pruning import Pruner
from lit_d2l.learners.tracker import Tracker, directions_of
from lit_d2l.learners.trainers import interruptions, make_trainer, quiet, stack_name
from lit_d2l.models.blending import FitShares
from lit_d2l.models.format_1 import take_up
from lit_d2l.predictors.model import checkpoint_of, restore
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seed_globally, seeded
from lit_d2l.stack.member import overrides
from lit_d2l.stack.noise import LoneNoise
from lit_d2l.stand_in import SETUP
from lit_d2l.storage.journal import Journal


def has_begun_alone(splits: Sequence[Split], trial: Any, journal: Journal) -> bool:
    return journal.get(stack_name(splits[:1], trial)) is not None


def train_alone(
    recipe: Recipe, splits: Sequence[Split], trial: Any, journal: Journal, pruner: Pruner | None
) -> Outcome:
    """`trial` tells these members from those of other recipes in the journal."""
    outcome, losses, strangers = Outcome(recipe), [], _Strangers()
    for split in splits:
        with seeded(recipe.seed, split.number):
            fit = _Fit(recipe, split, trial, journal, strangers)
            member = fit.train(outcome.members[0].model.layout if outcome.members else None)
        outcome.members.append(member)
        if fit.tracker.diverged[0]:
            outcome.state = "diverged"
            break
        if pruner and split is not splits[-1] and fit.tracker.validated:
            name, sign = fit.tracker.watched()
            losses.append(sign * member.logged.get(name, member.curves[name][member.best_epoch - 1]))
            if not pruner.survivors(f"fold {split.number}", np.mean(losses, keepdims=True), fit.name)[0]:
                return Outcome(recipe, state="pruned", pruned_at=sign * float(np.mean(losses)))
    return outcome


class _Strangers:
    """The parameters that an optimizer has, and its module does not. They may serve only one fold."""

    def __init__(self) -> None:
        self._met: list[weakref.ref[Tensor]] = []

    def check(self, trainer: Trainer, module: LightningModule) -> None:
        own = set(module.parameters())
        given = [p for o in trainer.optimizers for g in o.param_groups for p in g["params"] if p not in own]
        require(
            not any(met() is parameter for met in self._met for parameter in given),
            "every fold would train the same layers; make them in the module's constructor",
        )
        self._met += map(weakref.ref, given)


class _IfUntrained(Callback):
    """Acts before everyone's `on_fit_end`, which a `Checkpoint` cannot, unless training has started."""

    def __init__(self, action: Callable[[LightningModule], None]) -> None:
        self._action = action

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        # Leaving also spares each step the calls of one more callback.
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._action(module)


class _Fit(Checkpoint):
    """One member's training.

    Being a `Checkpoint` makes it run after the callbacks that may stop training, and stands in for
    Lightning's default checkpointing.
    """

    state_key = "lit_d2l"

    def __init__(
        self, recipe: Recipe, split: Split, trial: Any, journal: Journal, strangers: _Strangers
    ) -> None:
        self._recipe, self._split, self._trial = recipe, split, trial
        self._journal, self._strangers = journal, strangers
        self.name, self.tracker = stack_name([split], trial), Tracker(recipe, 1)
        self._progress = Progress(recipe, [split], self.tracker, journal)
        self._best: dict[str, Any] | None = None
        self._resumed: dict[str, Any] = {}
        self._losses: list[Tensor] = []
        self._noise: Any = None
        self._has_finished = False

    def train(self, layout: Any) -> Trained:
        recipe, split, journal = self._recipe, self._split, self._journal
        module, fold = fresh_module(recipe, split), recipe.data.fold(split)
        require(
            overrides(module, "validation_step") or not len(split.scored),
            f"{type(module).__name__} needs a validation_step that logs a score",
        )
        saved = journal.get(self.name) or journal.get(stack_name([split], [self._trial, [{}]]), is_alone=True)
        saved = saved if saved and "loops" in saved else None  # a stack's own is of no use to a Trainer
        is_one_of_several = self._trial or split.number != split.fold
        flags = member_flags(recipe, split, journal, self.name if is_one_of_several else None)
        flags["callbacks"] = [_IfUntrained(partial(self._finish_untrained, fold)), *flags["callbacks"], self]
        flags["plugins"].append(JournalIO(journal, self.name, saved))
        with quiet(), interruptions(), closing(self._progress):
            make_trainer(recipe, **flags).fit(
                module, datamodule=fold, ckpt_path=IN_JOURNAL if saved else None
            )
        member = Trained(split, model_of(module, recipe, fold), *self.tracker.records()[0])
        member.directions = self.tracker.directions
        if overrides(module, "on_save_checkpoint"):  # while it has the Trainer that it may ask
            member.model.saved = checkpoint_of(module)
        if len(split.scored) and not self.tracker.diverged[0] and self.tracker.needs_logs:
            member.logged = final_logs(recipe, module, split)
        module.eval()
        member.model.layout = layout or layout_of(member.model, recipe, split)
        with member.model.on(recipe.device):
            (member.held_out,) = predict_rows(recipe, [member.model], split.scored)
        module.trainer = None  # or each fold's would be kept, with its optimizer and data
        return member

    def _finish_untrained(self, fold: Any, module: LightningModule) -> None:
        """With no epoch left, a Trainer neither calls `on_train_end` nor opens the validation rows."""
        if self._best is not None:
            restore(module, self._best)
        for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, FitShares) and len(self._split.watch):
                callback.apply(module, fold.val_dataloader())

    def _save(self, trainer: Any) -> None:
        """Going on needs no fitted shares, which would take a pass over the validation rows."""
        callbacks = trainer.callbacks
        trainer.callbacks = [callback for callback in callbacks if not isinstance(callback, FitShares)]
        try:
            trainer.save_checkpoint(IN_JOURNAL, weights_only=False)
        finally:
            trainer.callbacks = callbacks
        self._progress.saved()

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        seed_globally(self._recipe.seed, self._split.number, *SETUP)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._strangers.check(trainer, module)
        self._noise = LoneNoise(self._recipe.seed, [self._split.number], module.device, trainer.global_rank)
        if "moments" in self._resumed:
            take_up(trainer, module, self._resumed["moments"])
        # Lightning saves at an epoch's end, and only then shows that epoch to a plateau scheduler.
        for config in trainer.lr_scheduler_configs if self._resumed.get("has_finished") is False else ():
            scores, is_due = self.tracker.history[-1], not len(self.tracker.history) % config.frequency
            watches = config.reduce_on_plateau and config.interval == "epoch"
            if watches and is_due and config.monitor in scores:
                module.lr_scheduler_step(config.scheduler, scores[str(config.monitor)][0])
        trainer.should_stop |= self.tracker.has_ended

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._noise.begin_epoch(trainer.current_epoch + 1, module)
        self._losses = []

    def on_train_batch_start(self, *_: Any) -> None:
        self._noise.begin_step()

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        if module.automatic_optimization:
            self._noise.end_step()
        if (share := getattr(trainer.train_dataloader, "share", 1)) != 1:  # DDP takes a plain mean over ranks
            loss.register_hook(lambda gradient: gradient * share)

    def on_exception(self, *_: Any) -> None:
        if self._noise is not None:
            self._noise.end_step()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self._noise.end_step()
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if isinstance(loss, Tensor):
            self._losses.append(loss.detach())

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        results: Any = trainer._results  # `callback_metrics` has training's scores among them
        objects = {entry.meta.name: entry.value for entry in results.values()}
        self.tracker.directions = directions_of(module, objects)
        if self.tracker.validate(_scores(trainer, results.metrics(on_step=False)["callback"]))[0]:
            self._best = checkpoint_of(module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        losses = torch.stack(self._losses or [torch.zeros((), device=module.device)]).float().flatten()
        results: Any = trainer._results
        means = {entry.meta.name for entry in results.values() if entry.meta.on_epoch}
        skipped = {*self.tracker.validated, *(f"{name}_step" for name in means)}
        logged = {name: value for name, value in trainer.callback_metrics.items() if name not in skipped}
        if "train/loss" not in means:
            logged["train/loss"] = trainer.strategy.reduce(losses.mean()) * trainer.accumulate_grad_batches
        scores, has_epochs = _scores(trainer, logged), trainer.current_epoch + 1 >= (trainer.min_epochs or 0)
        may_stop = has_epochs and trainer.global_step >= (trainer.min_steps or 0)
        self.tracker.end_epoch(scores, [trainer.strategy.broadcast(losses[0].item())], may_stop)
        self.tracker.has_ended |= trainer.should_stop and may_stop
        trainer.should_stop |= self.tracker.has_ended
        if trainer.strategy.broadcast(self._progress.after_epoch(trainer)):
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """The journal gets the last weights, and `on_fit_end` those that are delivered."""
        self._progress.stop_if_told(trainer)
        self._has_finished = True
        if self._journal.folder is not None:
            self._save(trainer)
        if self._best is not None:
            restore(module, self._best)

    def state_dict(self) -> dict[str, Any]:
        return {"tracker": self.tracker.state_dict(), "best": self._best, "has_finished": self._has_finished}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tracker.load_state_dict(state["tracker"])
        self._best, self._resumed = state["best"], state


def _scores(trainer: Trainer, logged: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """The first rank's, so that all ranks stop together."""
    numbers = trainer.strategy.broadcast({name: float(value) for name, value in logged.items()})
    return {name: np.array([value]) for name, value in numbers.items()}
