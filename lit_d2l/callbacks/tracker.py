"""Follows each member through training: its curves, its best weights, and when it stops."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from lit_d2l.errors import UsageError, suggest

#: A loss this many times the first batch's has diverged, even if it has not yet overflowed.
_BLOWN_UP = 1e8
Scores = dict[str, np.ndarray]


@dataclass(frozen=True)
class Patience:
    """Stop a member after `checks` validations in which `monitor` got no better by `min_delta`."""

    monitor: str
    maximise: bool
    checks: int
    min_delta: float = 0.0


class Tracker(Checkpoint):
    """Keeps the record of a stack. A subclass says where a module's scores and weights are.

    A member that has stopped may go on computing with its stack, but nothing it does is recorded.
    Being a `Checkpoint` makes it run after the callbacks that may stop training, and stands in for
    Lightning's default checkpointing.

    Attributes:
        after_epoch: Called once the record is up to date. Another callback would slow every batch.
        epochs: The epochs that each member has trained.
        best_epoch: The epoch of each member's best score, from 1; 0 if it has none.
        diverged: Whether each member's loss blew up.
    """

    _ARRAYS = ("live", "epochs", "best_epoch", "diverged", "_best", "_waited", "_first_loss")

    def __init__(self, members: int, patience: Patience | None) -> None:
        self.patience = patience
        self.after_epoch: Callable[[Trainer], None] = lambda trainer: None
        self.live = np.ones(members, dtype=bool)
        self.epochs = np.zeros(members, dtype=np.int64)
        self.best_epoch = np.zeros(members, dtype=np.int64)
        self.diverged = np.zeros(members, dtype=bool)
        self._best = np.full(members, np.inf)
        self._waited = np.zeros(members, dtype=np.int64)
        self._first_loss = np.full(members, np.nan)
        self._best_weights: dict[str, Tensor] = {}
        self._history: list[Scores] = []
        self._validation: Scores = {}
        self._ended = False

    def validation_scores(self, trainer: Trainer, module: Any) -> Scores:
        raise NotImplementedError

    def training_scores(self, trainer: Trainer, module: Any) -> Scores:
        """This epoch's scores, among them "train/loss"."""
        raise NotImplementedError

    def first_loss(self, module: Any) -> np.ndarray:
        """Each member's loss on this epoch's first batch."""
        raise NotImplementedError

    def weights(self, module: Any) -> dict[str, Tensor]:
        """The module's live tensors, each with a first axis of members."""
        raise NotImplementedError

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._weights = self.weights(module)
        self._best_weights = {
            name: t.to(self._weights[name].device) for name, t in self._best_weights.items()
        }
        if self._ended:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        self._validation = self.validation_scores(trainer, module)
        patience = self.patience
        if patience is None:
            return
        if patience.monitor not in self._validation:
            raise UsageError(
                f"early stopping watches {patience.monitor!r}, which validation does not log; "
                f"set --early_stopping.monitor ({suggest(patience.monitor, self._validation)})"
            )
        losses = self._validation[patience.monitor] * (-1 if patience.maximise else 1)
        improved = self.live & (losses < self._best - patience.min_delta)
        self._waited = np.where(improved, 0, self._waited + 1)
        if improved.any():
            self._best = np.where(improved, losses, self._best)
            self.best_epoch[improved] = trainer.current_epoch + 1
            self._keep_weights(improved)

    def _keep_weights(self, improved: np.ndarray) -> None:
        if improved.all() or not self._best_weights:
            self._best_weights = {name: tensor.clone() for name, tensor in self._weights.items()}
            return
        chosen = torch.from_numpy(np.flatnonzero(improved))
        for name, tensor in self._weights.items():
            index = chosen.to(tensor.device)
            self._best_weights[name].index_copy_(0, index, tensor.index_select(0, index))

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        scores, self._validation = {**self.training_scores(trainer, module), **self._validation}, {}
        if not self._history:
            first = trainer.strategy.broadcast(self.first_loss(module))
            self._first_loss = np.nan_to_num(first).clip(min=1)
        self._history.append(scores)
        self.epochs += self.live
        self.diverged |= self.live & ~(np.abs(scores["train/loss"]) <= _BLOWN_UP * self._first_loss)
        self.live &= ~self.diverged
        may_stop = len(self._history) >= (trainer.min_epochs or 0) and trainer.global_step >= (
            trainer.min_steps or 0
        )
        if self.patience is not None and may_stop:
            self.live &= self._waited < self.patience.checks
        self._ended = not self.live.any() or (trainer.should_stop and may_stop)
        trainer.should_stop |= self._ended
        self.after_epoch(trainer)

    @property
    def latest(self) -> Scores:
        return self._history[-1] if self._history else {}

    @property
    def delivered_epochs(self) -> np.ndarray:
        """The epoch that each member's delivered weights are from."""
        return np.where(self.best_epoch > 0, self.best_epoch, self.epochs)

    def curves(self) -> Scores:
        """Each score as `(members, epochs)`, NaN where it was not measured or the member had stopped."""
        missing = np.full(len(self.live), math.nan)
        stopped = np.arange(len(self._history)) >= self.epochs[:, None]
        names = dict.fromkeys(name for scores in self._history for name in scores)
        return {
            name: np.where(stopped, math.nan, np.stack([s.get(name, missing) for s in self._history], axis=1))
            for name in names
        }

    def delivered_weights(self, module: Any) -> dict[str, Tensor]:
        """Each member's best weights under early stopping, and otherwise its last."""
        return self._best_weights or self.weights(module)

    def state_dict(self) -> dict[str, Any]:
        """Every tensor here has a first axis of members."""
        return {
            **{name: torch.tensor(getattr(self, name)) for name in self._ARRAYS},
            "curves": {name: torch.from_numpy(curve) for name, curve in self.curves().items()},
            "best_weights": self._best_weights,
            "ended": self._ended,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self._ARRAYS:
            setattr(self, name, state_dict[name].numpy().copy())
        curves = {name: curve.numpy().T for name, curve in state_dict["curves"].items()}
        self._history = [
            dict(zip(curves, epoch, strict=True)) for epoch in zip(*curves.values(), strict=True)
        ]
        self._best_weights = {name: tensor.clone() for name, tensor in state_dict["best_weights"].items()}
        self._ended = state_dict["ended"]


class MemberTracker(Tracker):
    """Tracks a built-in module's stack."""

    def validation_scores(self, trainer: Trainer, module: Any) -> Scores:
        return module.scores

    def training_scores(self, trainer: Trainer, module: Any) -> Scores:
        return module.training_scores()

    def first_loss(self, module: Any) -> np.ndarray:
        return module.training_losses.means[0].cpu().double().numpy()

    def weights(self, module: Any) -> dict[str, Tensor]:
        return module.member_state()


class LoggedTracker(Tracker):
    """Tracks any module as a stack of one, by what it logs and the loss that it returns."""

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._losses: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        super().on_train_start(trainer, module)
        self._losses = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if isinstance(loss, Tensor):
            self._losses.append(loss.detach().mean())

    def validation_scores(self, trainer: Trainer, module: Any) -> Scores:
        self._weights = self.weights(module)  # a module may have replaced or first created some
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        return {name: np.array([value]) for name, value in trainer.strategy.broadcast(logged).items()}

    def training_scores(self, trainer: Trainer, module: Any) -> Scores:
        loss = (
            torch.stack(self._losses).float().mean()
            if self._losses
            else torch.zeros((), device=module.device)
        )
        self._validation.pop("train/loss", None)
        return {
            "train/loss": np.array([trainer.strategy.reduce(loss).item() * trainer.accumulate_grad_batches])
        }

    def first_loss(self, module: Any) -> np.ndarray:
        return np.array([abs(self._losses[0].item()) if self._losses else 0.0])

    def weights(self, module: Any) -> dict[str, Tensor]:
        return {name: value[None] for name, value in module.state_dict().items() if isinstance(value, Tensor)}
