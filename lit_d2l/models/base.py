"""How the built-in modules train and are scored, in any Trainer."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lit_d2l.errors import require
from lit_d2l.models.stacked import StackedModule
from lit_d2l.nn.batch import Batch
from lit_d2l.nn.draws import Draws
from lit_d2l.nn.least_squares import LeastSquares
from lit_d2l.nn.members import spread
from lit_d2l.nn.metrics import BY_ROW, ROOTED
from lit_d2l.nn.optimizer import MemberOptimizer
from lit_d2l.nn.schedules import NEEDS_LENGTH, Schedule
from lit_d2l.nn.tally import Tally
from lit_d2l.nn.task import DescribesTask, Task


class MemberModule(StackedModule):
    """Trains each member of the stack as if it were alone, with automatic optimization.

    It logs `train/loss`, `weight_norm`, `val/loss` and `val/METRIC` once an epoch, as means over members.
    """

    #: The score that counts for numbers, and for classes, unless the data module names one.
    metrics: ClassVar[tuple[str, str]] = ("mse", "accuracy")
    #: How long lit-d2l's commands train, and wait for a better score, unless told otherwise.
    epochs: ClassVar[int] = 100
    patience: ClassVar[int | None] = 20
    #: How many models, each from other initial weights, a refit on all rows averages.
    refit_copies: ClassVar[int] = 1
    #: The range in which `tune` looks for a weight decay, if the module has none.
    usual_decays: ClassVar[tuple[float, float]] = (1e-5, 1.0)

    #: Above 1 while lit-d2l's commands hand Lightning a whole epoch as one batch.
    batches_per_step = 1
    #: `self.log` costs more than a small epoch, so the commands turn it off when nobody listens.
    logs_scores = True
    #: Each member's latest scores, by their logged names.
    scores: dict[str, np.ndarray]

    def default_epochs(self, task: Task, batches_per_epoch: int) -> int:
        return self.epochs

    def default_trials(self, task: Task) -> int:
        return 32

    def search_space(self) -> dict[str, Any]:
        """What `tune` searches unless told otherwise: a wide range around this module's own settings."""
        lr, decay = self.hparams["lr"], self.hparams["weight_decay"]
        low, high = (decay / 100, decay * 10) if decay else self.usual_decays
        space = {"model.weight_decay": {"low": low, "high": high, "log": True}}
        if self.hparams["solver"] == "exact":
            return space
        return {"model.lr": {"low": lr / 10, "high": lr * 10, "log": True}, **space}

    def closes_search(self, space: Mapping[str, Any]) -> bool:
        """Whether a search of `space` ends with a `closing_trial`."""
        return False

    def closing_trial(self, ranked: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Dotted settings for a search's last trial, from those of the others, best first."""
        raise NotImplementedError

    def metric_for(self, task: Task) -> str:
        return task.metric or self.metrics[task.classify]

    def watched_score(self, task: Task) -> str:
        """What early stopping watches. For classes that is the loss, which is less noisy than accuracy."""
        metric = self.metric_for(task)
        return f"val/{metric}" if metric in BY_ROW and not task.classify else "val/loss"

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        self._described = data if isinstance(data, DescribesTask) else None
        self._tallies: dict[str, dict[str, Tally]] = {}
        self.scores = {}
        if self._described is not None:
            self._scoring = self._described.describe_task()
            if not self.is_built:
                self.build(self._scoring)
        elif stage == "fit" and not self.is_built:
            self.build(self._task_of_loader())

    def _task_of_loader(self) -> Task:
        self.trainer.fit_loop.setup_data()
        loader: Any = self.trainer.train_dataloader
        x, y = next(iter(loader))
        inputs, rows = x[0].numel(), len(getattr(loader, "sampler", None) or ())
        classes = self.classes_in(loader, y)
        return Task(inputs, classes or y[0].numel(), classify=classes > 0, numbers=inputs, rows=rows)

    def classes_in(self, loader: Any, first_targets: Tensor) -> int:
        """How many classes a loader from elsewhere holds; 0 for regression."""
        if not self.default_classes or first_targets.is_floating_point():
            return 0
        return self.default_classes

    def configure_optimizers(self) -> MemberOptimizer:
        trainer, settings = self.trainer, self.hparams
        total_steps = trainer.estimated_stepping_batches * self.batches_per_step
        require(
            0 <= total_steps < math.inf or settings["schedule"] not in NEEDS_LENGTH,
            f"model.schedule {settings['schedule']} must know the length of training; set trainer.max_steps",
        )
        trainer.fit_loop.setup_data()
        batches = min(trainer.num_training_batches * self.batches_per_step, 2**62)
        schedule = Schedule(
            settings["schedule"],
            steps_per_epoch=max(math.ceil(batches / trainer.accumulate_grad_batches), 1),
            total_steps=int(min(max(total_steps, 1), 2**62)),
            epochs_between_drops=settings["schedule_epochs"],
            drop=settings["schedule_factor"],
        )
        self._optimizer = MemberOptimizer(self.members, self.parameter_groups(), self.weights, schedule)
        return self._optimizer

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        if gradient_clip_val:
            optimizer.clip(gradient_clip_val, by_value=gradient_clip_algorithm == "value")

    def on_train_epoch_start(self) -> None:
        self._begin_epoch()

    def on_train_start(self) -> None:
        self._begin_epoch()  # a run resumed in mid-epoch skips the hook above

    def _begin_epoch(self) -> None:
        self.draws = Draws(self.members.seed, self.members.folds, self.current_epoch, self.global_rank)
        self.training_losses = Tally()
        self._solver = None
        if self.hparams["solver"] == "exact":
            require(
                self.trainer.world_size == 1, "model.solver exact runs on one device; drop trainer.devices"
            )
            self._solver = LeastSquares(self.net.output, self.members.numbers("weight_decay"))  # type: ignore[arg-type]

    def objectives(self, batch: Batch) -> Tensor:
        """What each member minimises on this batch, as `(members,)`."""
        self.draws.sizes = None if batch.weight is None else batch.sizes
        losses = batch.mean(self.loss(self.member_outputs(batch.x, batch.weight), batch.y))
        self.training_losses.add(losses.detach(), batch.sizes)
        if self._solver is not None:
            self._solver.add(batch)
        return losses + self.loss.penalty(self.weights) if self.loss.penalises else losses

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        # A sum, since a mean would shrink each member's gradient by the size of the stack.
        return self.objectives(self._stacked(batch)).sum()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._solver is not None and self.trainer.is_last_batch:
            self._solver.solve(self.training_losses.rows())
            self.trainer.should_stop = True

    def training_scores(self) -> dict[str, np.ndarray]:
        """Each member's mean loss over this epoch's batches, penalties left out, and its ‖w‖."""
        return {
            "train/loss": self._over_ranks(self.training_losses.result()),
            "weight_norm": self.weight_norms().cpu().double().numpy(),
        }

    def on_train_epoch_end(self) -> None:
        if self.logs_scores and self.training_losses.means:
            self._log_means(self.training_scores())

    def _stacked(self, batch: Any) -> Batch:
        if not self.is_built:
            self(batch[0][:1])
        return Batch.of(batch, self.task.classify, len(self.members.folds))

    def evaluate(self, stage: str, batch: Batch) -> None:
        """Add a batch to the scores of "val" or "test"."""
        outputs = self.member_outputs(batch.x)
        tallies = self._tallies.setdefault(stage, defaultdict(Tally))
        tallies["loss"].add(batch.mean(self.loss(outputs, batch.y)), batch.sizes)
        task = self.task if self._described is None else self._scoring
        metric = self.metric_for(task)
        if task.classify:
            names = {"accuracy", metric} & BY_ROW.keys()
            values, target = outputs.float().softmax(1), batch.y
        else:
            names = {metric} & BY_ROW.keys()
            values, target = outputs.double(), batch.y.double()
            if self._described is not None:
                values, target = map(self._described.in_target_units, (values, target))
        for name in sorted(names):
            by_row = BY_ROW[name](values, spread(target, len(values)), task)
            tallies[name].add(batch.mean(by_row), batch.sizes)

    def finish_evaluation(self, stage: str) -> None:
        """Turn the batches of a stage into `scores`."""
        means = {name: self._over_ranks(t.result()) for name, t in self._tallies.pop(stage, {}).items()}
        self.scores = {f"{stage}/{name}": np.sqrt(m) if name in ROOTED else m for name, m in means.items()}
        if self.logs_scores:
            self._log_means(self.scores)
        in_training = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if self.hparams["schedule"] == "plateau" and in_training and means:
            self._optimizer.observe(torch.from_numpy(means["loss"]))

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.evaluate("val", self._stacked(batch))

    def on_validation_epoch_end(self) -> None:
        self.finish_evaluation("val")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.evaluate("test", self._stacked(batch))

    def on_test_epoch_end(self) -> None:
        self.finish_evaluation("test")

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Logits, or values in the target's own units."""
        outputs = self(batch if isinstance(batch, Tensor) else batch[0])
        if self.task.classify or self._described is None:
            return outputs
        return self._described.in_target_units(outputs.T[None])[0].T

    def _over_ranks(self, means: np.ndarray) -> np.ndarray:
        if self.trainer.world_size == 1:
            return means
        return self.trainer.strategy.reduce(torch.from_numpy(means).to(self.device)).cpu().numpy()

    def _log_means(self, scores: dict[str, np.ndarray]) -> None:
        for name, values in scores.items():
            self.log(name, values.mean().item(), prog_bar=name.startswith("val/"), sync_dist=True)

    def scoring_task(self, task: Task) -> Task:
        """`task` with its metric decided."""
        return dataclasses.replace(task, metric=self.metric_for(task))
