"""What a trained module logs in a pass of a stock Trainer."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from lit_d2l.data.splitting import Split
from lit_d2l.learners.trainers import make_trainer, quiet, without_flags
from lit_d2l.recipe import Recipe
from lit_d2l.score_names import training_name
from lit_d2l.stack.noise import Noise


class _Unchanged(Callback):
    """Puts the trained weights back, in case `setup` makes the layers anew for each stage."""

    def __init__(self, module: LightningModule, before: Callable[[], Any]) -> None:
        self._state, self._before = module.state_dict(), before

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        module.load_state_dict(self._state, strict=False)
        self._before()

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_validation_start(trainer, module)


def logged_by(
    recipe: Recipe, stage: str, module: Any, before: Callable[[], Any] = bool, **data: Any
) -> dict[str, float]:
    """What "validate" or "test" logs: on one device, with no limits and none of the user's callbacks."""
    bare = without_flags(recipe, "accelerator", "precision", "inference_mode")
    with quiet():
        trainer = make_trainer(bare, callbacks=[_Unchanged(module, before)], enable_checkpointing=False)
        getattr(trainer, stage)(module, verbose=False, **data)
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


def validated(recipe: Recipe, module: Any, split: Split, rows: np.ndarray) -> dict[str, float]:
    fold = recipe.data.fold(dataclasses.replace(split, watch=rows))
    noise = Noise(recipe.seed, [split.number], recipe.device)
    return logged_by(recipe, "validate", module, lambda: noise.seed(0), datamodule=fold)


def final_logs(recipe: Recipe, module: Any, split: Split) -> dict[str, float]:
    """What a trained module logs on the scored rows, and under `training_name`s on the training rows."""
    logged = validated(recipe, module, split, split.scored)
    logged |= {training_name(n): value for n, value in validated(recipe, module, split, split.train).items()}
    module.eval().trainer = None
    return logged
