"""A member's module before training, and what can be learned from one without training it."""

import contextlib
import weakref
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_d2l.data.splitting import Split
from lit_d2l.errors import Unstackable, UsageError
from lit_d2l.learners.trainers import as_list
from lit_d2l.models.blending import FitShares
from lit_d2l.models.least_squares import LeastSquares
from lit_d2l.predictors.layout import Layout
from lit_d2l.predictors.model import Model
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seed_globally, seeded
from lit_d2l.stack.member import overrides
from lit_d2l.stand_in import set_up

_HOOKS_THAT_MAY_WATCH = (
    *("lr_scheduler_step", "on_validation_batch_end"),
    *("on_validation_epoch_end", "on_validation_end", "on_train_epoch_end"),
)
_SAMPLED_ROWS = 64
_watchers: weakref.WeakKeyDictionary[Recipe, bool] = weakref.WeakKeyDictionary()


def fresh_module(recipe: Recipe, split: Split) -> LightningModule:
    """A fold's trials start from the same draws, so that they differ by their settings and not by luck."""
    seed_globally(recipe.seed, split.number)
    return recipe.model.build()


def ready_module(recipe: Recipe, fold: Any) -> LightningModule:
    """As `Trainer.fit` would have it before it asks for the optimizers."""
    module = fresh_module(recipe, fold.split)
    set_up(module, fold, recipe.max_epochs, recipe.device, recipe.seed, fold.split.number)
    return module


def model_of(module: LightningModule, recipe: Recipe, fold: Any, layout: Layout | None = None) -> Model:
    return Model(module, recipe.data, None if recipe.data.task is None else fold.statistics, layout)


def foreign_callbacks(module: LightningModule) -> list[Any]:
    """Those that need a Trainer. The learners see to the other two themselves."""
    return [c for c in as_list(module.configure_callbacks()) if not isinstance(c, FitShares | LeastSquares)]


def _sample(recipe: Recipe) -> Any:
    """A fold of a few rows, for a module that is only looked at."""
    data = recipe.data
    if "sample" not in vars(data):
        rows = np.arange(0, data.structure.count, 1 + data.structure.count // _SAMPLED_ROWS)
        data.sample = data.fold(Split(rows, rows, rows))
    return data.sample


def may_watch(recipe: Recipe) -> bool:
    """Whether the module might act on its validation scores. In doubt, it might."""
    if recipe not in _watchers:
        _watchers[recipe] = not recipe.is_estimator and _watches(recipe)
    return _watchers[recipe]


def _watches(recipe: Recipe) -> bool:
    module = recipe.prototype
    if not module.automatic_optimization or any(overrides(module, hook) for hook in _HOOKS_THAT_MAY_WATCH):
        return True
    try:
        with seeded(recipe.seed):
            module = ready_module(recipe, _sample(recipe))
            return bool(foreign_callbacks(module)) or _holds_plateau(module.configure_optimizers())
    except UsageError:
        return False  # which training will raise again, if the flags do not mend it
    except (Exception, Unstackable):  # it needs a real Trainer before it can say
        return True


def _holds_plateau(config: Any) -> bool:
    if isinstance(config, dict):
        return bool(config.get("monitor")) or _holds_plateau(list(config.values()))
    if isinstance(config, list | tuple):
        return any(map(_holds_plateau, config))
    return isinstance(config, ReduceLROnPlateau)


def layout_of(model: Model, recipe: Recipe, split: Split) -> Layout:
    """How the module takes a batch, as a few training rows show."""
    return model.observe(next(recipe.data.read_rows(split.train[:_SAMPLED_ROWS])))


def label_path(recipe: Recipe) -> Any:
    """Where in a batch the module finds its target; None if that cannot be told."""
    with seeded(recipe.seed), contextlib.suppress(Unstackable), torch.no_grad():
        fold = _sample(recipe)
        return layout_of(model_of(ready_module(recipe, fold).eval(), recipe, fold), recipe, fold.split).label
    return None
