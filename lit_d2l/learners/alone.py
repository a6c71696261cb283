"""Trains one member at a time, each in a stock Trainer. This defines the result that a stack must give."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger, Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from lit_d2l.data.splitting import Split
from lit_d2l.errors import require
from lit_d2l.learners.building import fresh_module, model_of
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.learners.progress import Progress
from lit_d2l.learners.pruning import Pruner
from lit_d2l.learners.tracker import Tracker, directions_of
from lit_d2l.learners.trainers import as_list, interruptions, make_trainer, quiet, stack_name, without_flags
from lit_d2l.predictors.model import checkpoint_of, restore
from lit_d2l.recipe import Recipe
from lit_d2l.score_names import training_name
from lit_d2l.seeding import seed_globally, seeded
from lit_d2l.stack.member import overrides
from lit_d2l.stack.noise import Noise, OwnDropout, Rates
from lit_d2l.stand_in import SETUP
from lit_d2l.storage.journal import Journal

_IN_JOURNAL = "journal"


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
            outcome.members.append(
                member := fit.train(outcome.members[0].model.layout if outcome.members else None)
            )
        if fit.tracker.diverged[0]:
            outcome.state = "diverged"
            break
        if pruner and split is not splits[-1] and fit.tracker.validated:
            name, sign = fit.tracker.watched()
            losses.append(sign * member.logged.get(name, member.curves[name][member.best_epoch - 1]))
            if not pruner.lets_pass(f"fold {split.number}", float(np.mean(losses)), fit.name):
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


class _Fit(Checkpoint):
    """One member's training.

    Being a `Checkpoint` makes it run after the callbacks that may stop training, and stands in for
    Lightning's default checkpointing.
    """

    state_key = "lit_d2l"

    def __init__(
        self, recipe: Recipe, split: Split, trial: Any, journal: Journal, strangers: _Strangers
    ) -> None:
        self._recipe, self._split, self._trial, self._journal, self._strangers = (
            recipe,
            split,
            trial,
            journal,
            strangers,
        )
        self.name, self.tracker = stack_name([split], trial), Tracker(recipe, 1)
        self._progress = Progress(recipe, [split], self.tracker, journal)
        self._best: dict[str, Any] | None = None
        self._moments: dict[str, Any] | None = None
        self._losses: list[Tensor] = []
        self._dropout: OwnDropout | None = None
        self._seed: int | None = None
        self._is_restored = False

    def train(self, layout: Any) -> Trained:
        recipe, split, journal = self._recipe, self._split, self._journal
        module, fold = fresh_module(recipe, split), recipe.data.fold(split)
        require(
            overrides(module, "validation_step") or not len(split.scored),
            f"{type(module).__name__} needs a validation_step that logs a score",
        )
        saved = journal.get(self.name) or journal.get(stack_name([split], [self._trial, [{}]]), is_alone=True)
        saved = saved if saved and "loops" in saved else None  # a stack's own is of no use to a Trainer
        with quiet(), interruptions(), self._progress:
            trainer = make_trainer(recipe, **self._flags(_JournalIO(journal, self.name, saved)))
            trainer.fit(module, datamodule=fold, ckpt_path=saved and _IN_JOURNAL)
        if self._best is not None and not self._is_restored:  # it had no epoch left to train
            restore(module, self._best)
        member = Trained(split, model_of(module, recipe, fold), *self.tracker.records()[0])
        member.directions = self.tracker.directions
        if len(split.scored) and not self.tracker.diverged[0] and self.tracker.needs_logs:
            member.logged = validated(recipe, module, split, split.scored)
            member.logged |= {
                training_name(n): v for n, v in validated(recipe, module, split, split.train).items()
            }
        module.eval()
        member.model.layout = layout or member.model.observe(next(recipe.data.read_rows(split.train[:32])))
        with member.model.on(recipe.device):
            (member.held_out,) = predict_rows(recipe, [member.model], split.scored)
        module.trainer = None  # or each fold's would be kept, with its optimizer and data
        return member

    def _flags(self, checkpoints: TorchCheckpointIO) -> dict[str, Any]:
        """The user's callbacks and loggers are copied for each member, and write to places of its own."""
        given, journal = self._recipe.flags, self._journal
        own = copy.deepcopy({name: as_list(given.get(name)) for name in ("callbacks", "plugins")})
        place = Path(f"fold_{self._split.fold}" if journal.has_folds else "")
        if self._trial or self._split.number != self._split.fold:
            place /= self.name
        root = Path(given.get("default_root_dir") or journal.folder or ".", place)
        for callback in own["callbacks"]:
            if isinstance(callback, ModelCheckpoint) and callback.dirpath:
                callback.dirpath = str(Path(callback.dirpath, place))
        logger = given.get("logger", False)
        if not isinstance(logger, bool) and place.parts:
            logger = [_logging_to(place, each) for each in as_list(logger)]
        elif "logger" not in given and own["callbacks"]:  # many callbacks need somewhere to log
            logger = (
                TensorBoardLogger(root, "", "callbacks", default_hp_metric=False)
                if journal.folder
                else DummyLogger()
            )
        return {
            "max_epochs": self._recipe.max_epochs,
            "callbacks": [*own["callbacks"], self],
            "plugins": [*own["plugins"], checkpoints],
            "enable_checkpointing": True,
            "default_root_dir": root,
            "logger": logger,
            **({} if len(self._split.watch) else {"limit_val_batches": 0}),
        }

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(_IN_JOURNAL, weights_only=False)
        self._progress.saved()

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        seed_globally(self._recipe.seed, self._split.number, *SETUP)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._strangers.check(trainer, module)
        self._noise = Noise(self._recipe.seed, [self._split.number], module.device, trainer.global_rank)
        self._rates = functools.cache(lambda rate, dtype, device: Rates([rate], dtype, device))
        self._has_dropout = True
        if self._moments is not None:
            _take_up(trainer, module, self._moments)
        trainer.should_stop |= self.tracker.has_ended

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Checkpoints hold no random state, so this is what makes a resumed run draw the same numbers.
        self._noise.begin(trainer.current_epoch + 1)
        self._noise.seed(0)
        self._losses, self._has_dropout, self._seed = [], True, torch.initial_seed()

    def on_train_batch_start(self, *_: Any) -> None:
        if self._has_dropout:  # looking for it costs a little in every torch call
            self._dropout = OwnDropout(self._mask, self._seed).__enter__()

    def _mask(self, site: int, x: Tensor, rate: float) -> Tensor | None:
        if not rate:
            return None
        return self._noise.masks(range(1), site, x.shape, x.dtype, self._rates(rate, x.dtype, x.device))[0, 0]

    def _end_dropout(self) -> None:
        if self._dropout is not None:
            self._dropout.__exit__(None, None, None)
            self._has_dropout, self._dropout = self._dropout.site > 0, None

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        if module.automatic_optimization:
            self._end_dropout()
        if (share := getattr(trainer.train_dataloader, "share", 1)) != 1:  # DDP takes a plain mean over ranks
            loss.register_hook(lambda gradient: gradient * share)

    def on_exception(self, *_: Any) -> None:
        self._end_dropout()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self._end_dropout()
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if isinstance(loss, Tensor):
            self._losses.append(loss.detach().mean())

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        results: Any = trainer._results  # `callback_metrics` has training's scores among them
        objects = {entry.meta.name: entry.value for entry in results.values()}
        self.tracker.directions = directions_of(module, objects)
        if self.tracker.validate(_scores(trainer, results.metrics(on_step=False)["callback"]))[0]:
            self._best = checkpoint_of(module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        losses = torch.stack(self._losses).float() if self._losses else torch.zeros(1, device=module.device)
        logged = {n: v for n, v in trainer.callback_metrics.items() if n not in self.tracker.validated}
        is_mean = any(
            entry.meta.name == "train/loss" and entry.meta.on_epoch for entry in trainer._results.values()
        )  # type: ignore[union-attr]
        if not is_mean:
            logged["train/loss"] = trainer.strategy.reduce(losses.mean()) * trainer.accumulate_grad_batches
        scores = _scores(
            trainer,
            {
                n: v
                for n, v in logged.items()
                if n.removesuffix("_step") + "_epoch" not in logged or not n.endswith("_step")
            },
        )
        may_stop = trainer.current_epoch + 1 >= (trainer.min_epochs or 0) and trainer.global_step >= (
            trainer.min_steps or 0
        )
        self.tracker.end_epoch(scores, [trainer.strategy.broadcast(losses[0].item())], may_stop)
        self.tracker.has_ended |= trainer.should_stop and may_stop
        trainer.should_stop |= self.tracker.has_ended
        if trainer.strategy.broadcast(self._progress.after_epoch(trainer)):
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """The journal gets the last weights, and `on_fit_end` those that are delivered."""
        self._progress.stop_if_told(trainer)
        if self._journal.folder is not None:
            self._save(trainer)
        if self._best is not None:
            restore(module, self._best)
        self._is_restored = True

    def state_dict(self) -> dict[str, Any]:
        return {"tracker": self.tracker.state_dict(), "best": self._best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tracker.load_state_dict(state["tracker"])
        self._best, self._moments = state["best"], state.get("moments")


def _scores(trainer: Trainer, logged: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """The first rank's, so that all ranks stop together."""
    numbers = trainer.strategy.broadcast({name: float(value) for name, value in logged.items()})
    return {name: np.array([value]) for name, value in numbers.items()}


def _take_up(trainer: Trainer, module: LightningModule, moments: dict[str, Any]) -> None:
    """Go on from format 1, which kept an optimizer's state by parameter, and none of a schedule."""
    for name, state in moments.items():
        parameter = module.get_parameter(name)
        trainer.optimizers[0].state[parameter] = {
            k: t.to(parameter) if t.ndim else t for k, t in state.items()
        }
    with quiet():
        for config in trainer.lr_scheduler_configs:
            for _ in range(trainer.global_step if config.interval == "step" else trainer.current_epoch):
                config.reduce_on_plateau or config.scheduler.step()


def _logging_to(place: Path, logger: Logger) -> Logger:
    """A logger that writes files gets a folder inside its own, and any other a prefix to its names."""
    if hasattr(logger, "_root_dir") and hasattr(logger, "_version"):  # TensorBoard's and the CSV logger
        version = Path(str(logger.log_dir)).name
        own: Any = copy.copy(logger)
        own._version, own._experiment = str(version / place), None
        return own
    _ = getattr(logger, "experiment", None)  # so that the copies share one
    own = copy.copy(logger)
    own.log_metrics = lambda metrics, step=None: logger.log_metrics(
        {f"{place.as_posix()}/{name}": value for name, value in metrics.items()}, step
    )
    return own


class _JournalIO(TorchCheckpointIO):
    """Sends a Trainer's own checkpoints to the journal, and those of a user's callback to their file."""

    def __init__(self, journal: Journal, name: str, saved: dict[str, Any] | None) -> None:
        self._journal, self._name, self._saved = journal, name, saved

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if str(path) != _IN_JOURNAL:
            self._journal.write_aside(Path(path), checkpoint)
            return
        # The header has the settings; a user's may hold objects that only unpickling could load.
        kept = {key: value for key, value in checkpoint.items() if not key.endswith("hyper_parameters")}
        self._journal.put(self._name, copy.deepcopy(kept))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return (
            copy.deepcopy(self._saved)
            if str(path) == _IN_JOURNAL
            else super().load_checkpoint(path, *args, **kwargs)
        )


class _Unchanged(Callback):
    """Puts the trained weights back, in case `setup` makes the layers anew for each stage."""

    def __init__(self, module: LightningModule, before: Callable[[], Any]) -> None:
        self._state, self._before = module.state_dict(), before

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        module.load_state_dict(self._state, strict=False)
        self._before()

    on_test_start = on_validation_start


def logged_by(
    recipe: Recipe, stage: str, module: Any, before: Callable[[], Any] = bool, **data: Any
) -> dict[str, float]:
    """What "validate" or "test" logs: on one device, with no limits and none of the user's callbacks."""
    bare = without_flags(recipe, "accelerator", "precision", "inference_mode")
    with quiet():
        trainer = make_trainer(bare, callbacks=[_Unchanged(module, before)], enable_checkpointing=False)
        by_loader = getattr(trainer, stage)(module, verbose=False, **data)
    return {name: float(value) for scores in by_loader for name, value in scores.items()}


def validated(recipe: Recipe, module: Any, split: Split, rows: np.ndarray) -> dict[str, float]:
    fold = recipe.data.fold(dataclasses.replace(split, watch=rows))
    noise = Noise(recipe.seed, [split.number], recipe.device)
    return logged_by(recipe, "validate", module, lambda: noise.seed(0), datamodule=fold)
