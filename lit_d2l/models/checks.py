"""Refuses settings that make no sense, before any training."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, get_args

from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.models.layers import Activation, Init, Settings, hidden_widths
from lit_d2l.models.optimizers import OptimizerName, ScheduleName

_CHOICES = {
    "optimizer": get_args(OptimizerName),
    "schedule": get_args(ScheduleName),
    "activation": get_args(Activation),
    "init": get_args(Init),
    "decay": ("optimizer", "penalty"),
    "solver": ("gradient", "exact"),
}
_NOT_NEGATIVE = (
    *("weight_decay", "l1", "input_noise", "init_std"),
    *("shrink", "input_l1", "column_l1", "ramp_gain", "deep_gain", "init_gain"),
)
_RANGES: list[tuple[tuple[str, ...], str, Callable[[Any], bool]]] = [
    (("lr", "max_norm", "huber"), "above 0", lambda value: 0 < value < math.inf),
    (_NOT_NEGATIVE, "0 or more", lambda value: 0 <= value < math.inf),
    (("dropout", "input_dropout", "label_smoothing"), "from 0 to 1", lambda value: 0 <= value <= 1),
    (("momentum", "betas"), "at least 0 and below 1", lambda value: 0 <= value < 1),
    (("schedule_factor",), "above 0 and at most 1", lambda value: 0 < value <= 1),
    (("width", "schedule_epochs"), "a whole number from 1", lambda n: isinstance(n, Integral) and int(n) > 0),
    (("depth",), "a whole number from 0", lambda n: isinstance(n, Integral) and int(n) >= 0),
]
_MAY_BE_LISTS = ("dropout", "width", "betas")
_NOT_EXACTLY_SOLVABLE = ("l1", "max_norm", "huber", "input_noise", "input_dropout")


def check_settings(settings: Settings) -> None:
    for name, choices in _CHOICES.items():
        value = settings[name]
        if value not in choices:
            raise UsageError(f"model.{name} cannot be {value!r}; {suggest(str(value), choices)}")
    for names, wanted, holds in _RANGES:
        for name in filter(settings.__contains__, names):
            given = settings[name]
            values = given if name in _MAY_BE_LISTS and isinstance(given, Sequence) else [given]
            fine = all(isinstance(value, Real) and holds(value) for value in values)
            unbounded = name in ("max_norm", "huber") and given is None
            if not (fine or unbounded):
                raise UsageError(f"model.{name} must be {wanted}, not {given!r}")
    require(settings["dropout"] not in ([], ()), "model.dropout needs a rate; 0 turns it off")
    require(len(settings["betas"]) == 2, "model.betas must be two numbers")
    require(
        not settings["nesterov"] or (settings["optimizer"] == "sgd" and settings["momentum"] > 0),
        "model.nesterov needs model.optimizer sgd and a model.momentum above 0",
    )
    require(
        not settings["momentum"] or settings["optimizer"] in ("sgd", "rmsprop"),
        f"model.momentum is for sgd and rmsprop, not {settings['optimizer']}; Adam takes model.betas",
    )
    if settings["solver"] == "exact":
        require(not hidden_widths(settings), "model.solver exact fits linear models only; set model.depth 0")
        for name in _NOT_EXACTLY_SOLVABLE:
            require(not settings[name], f"model.solver exact cannot apply model.{name}; drop one of the two")
