"""What a logged score's name says: whether it is the one that counts, and which way is better."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from lit_d2l.errors import UsageError, require, suggest

Mode = Literal["min", "max"]
_VALIDATION = re.compile(r"^(validation|valid|val)(?=[/_\-. ])|(?<=[/_\-.])(validation|valid|val)$")
_RISING = {"acc", "accuracy", "auc", "auroc", "r2", "f1", "precision", "recall", "iou", "dice"}
_FALLING = {"error", "err", "mse", "rmse", "mae", "mape", "rmsle", "nll", "perplexity"}


def training_name(name: str) -> str:
    """What a validation score is called when it is measured on the training rows."""
    return _VALIDATION.sub("train", name) if _VALIDATION.search(name) else f"train/{name}"


def standard_name(name: str) -> str:
    """A validation score's name in the form `val/NAME`."""
    return "val/" + _VALIDATION.sub("", name).strip("/_-. ")


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def candidates(monitor: str | None, logged: Iterable[str]) -> list[str]:
    """Of the names logged in validation: the one asked for, else the loss, else the first.

    There are several only if all are losses, and none is plainly the whole.
    """
    names = [name for name in logged if "train" not in _words(name)]
    require(names, "the module logs no validation score; call self.log('val/loss', ...) in validation_step")
    if monitor is not None:
        require(
            monitor in names, f"the module does not log {monitor!r} in validation; {suggest(monitor, names)}"
        )
        return [monitor]
    losses = [name for name in names if "loss" in name.lower()]
    whole = [name for name in losses if _words(standard_name(name)) <= {"val", "total", "loss", "epoch"}]
    return whole[:1] or losses or names[:1]


def is_maximised(name: str, mode: Mode | None, declared: Mapping[str, bool]) -> bool | None:
    """None where nothing says. `declared` has the `higher_is_better` of the module's metrics, by name."""
    if mode is not None:
        return mode == "max"
    for key in (name, standard_name(name)):
        if key in declared:
            return declared[key]
    words = _words(name)
    if "loss" in name.lower() and not words & {"neg", "negative"}:
        return False
    rises, falls = bool(words & _RISING), bool(words & _FALLING)
    return None if rises == falls or words & {"neg", "negative"} else rises


def sign_of(names: list[str], maximised: bool | None) -> int:
    """What turns a score into a loss. Nothing is chosen by a guess."""
    require(
        len(names) == 1,
        f"the module logs {' and '.join(names)}; say which counts with monitor (--cv.monitor)",
    )
    if maximised is None:
        raise UsageError(
            f"say whether {names[0]} is better low or high, with mode min or max "
            "(--cv.mode, or --early_stopping.mode)"
        )
    return -1 if maximised else 1
