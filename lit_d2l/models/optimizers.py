"""The toolbox's optimizers and schedules, which are torch's own."""

import math
from typing import Any, Literal

from lightning import Trainer
from torch import optim
from torch.optim import lr_scheduler

from lit_d2l.errors import require
from lit_d2l.models.layers import Settings

OptimizerName = Literal["sgd", "adagrad", "rmsprop", "adam", "adamw"]
ScheduleName = Literal["constant", "step", "inverse_sqrt", "cosine", "one_cycle", "triangle", "plateau"]
NEEDS_LENGTH = ("cosine", "one_cycle", "triangle")
OPTIMIZERS: dict[str, tuple[type[optim.Optimizer], tuple[str, ...]]] = {
    "sgd": (optim.SGD, ("momentum", "nesterov")),
    "adagrad": (optim.Adagrad, ()),
    "rmsprop": (optim.RMSprop, ("momentum",)),
    "adam": (optim.Adam, ("betas",)),
    "adamw": (optim.AdamW, ("betas",)),
}
_WARM_UP, _FIRST, _LAST = 0.3, 1 / 25, 1 / 25e4  # the defaults of torch's OneCycleLR
_TRIANGLE_PEAK = 0.2


def optimizer_of(settings: Settings) -> tuple[Any, dict[str, Any]]:
    """The optimizer's class, and its arguments."""
    kind, names = OPTIMIZERS[settings["optimizer"]]
    given = {name: tuple(settings[name]) if name == "betas" else settings[name] for name in names}
    return kind, {"lr": settings["lr"], **given}


def scheduled(optimizer: optim.Optimizer, settings: Settings, trainer: Trainer) -> dict[str, Any]:
    """What `configure_optimizers` returns."""
    name, every, drop = settings["schedule"], settings["schedule_epochs"], settings["schedule_factor"]
    config: dict[str, Any]
    if name == "constant":
        return {"optimizer": optimizer}
    if name == "plateau":
        plateau = lr_scheduler.ReduceLROnPlateau(
            optimizer, factor=min(drop, 1 - 1e-12), patience=every, eps=0
        )
        config = {"scheduler": plateau, "monitor": "val/loss", "strict": False}
    elif name == "step":
        config = {"scheduler": lr_scheduler.StepLR(optimizer, every, drop)}
    elif name == "inverse_sqrt":
        config = {"scheduler": lr_scheduler.LambdaLR(optimizer, lambda epoch: (epoch + 1) ** -0.5)}
    else:
        # Unlike torch's classes for these, a function stores no length, so a run can be made longer.
        steps, shape = trainer.estimated_stepping_batches, _SHAPES[name]
        require(
            0 <= steps < math.inf,
            f"model.schedule {name} must know the length of training; set trainer.max_steps",
        )
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: shape(step, max(steps, 1)))
        config = {"scheduler": scheduler, "interval": "step"}
    return {"optimizer": optimizer, "lr_scheduler": config}


def _anneal(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


def _cosine(step: int, steps: float) -> float:
    return _anneal(1, 0, step / steps)


def _one_cycle(step: int, steps: float) -> float:
    peak = max(_WARM_UP * steps - 1, 0)
    if step < peak:
        return _anneal(_FIRST, 1, step / peak)
    return _anneal(1, _LAST, (step - peak) / max(steps - 1 - peak, 1))


def _triangle(step: int, steps: float) -> float:
    rise = max(_TRIANGLE_PEAK * steps, 1)
    return max(min((step + 1) / rise, (steps - step) / max(steps - rise, 1), 1), 0)


_SHAPES = {"cosine": _cosine, "one_cycle": _one_cycle, "triangle": _triangle}
