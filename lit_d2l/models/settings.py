"""For editors and mypy: the settings that each module hands on to `SmallModel`, which describes them.

A setting that a module names itself may not be in its `**settings` too, hence the small groups.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

from lit_d2l.models.layers import Activation, Init
from lit_d2l.models.optimizers import OptimizerName, ScheduleName


class _Common(TypedDict, total=False):
    momentum: float
    nesterov: bool
    schedule_epochs: int
    schedule_factor: float
    decay: Literal["optimizer", "penalty"]
    l1: float
    max_norm: float | None
    normalize_gradients: bool
    huber: float | None
    input_dropout: float
    input_noise: float
    batch_norm: bool
    residual: bool
    solver: Literal["gradient", "exact"]


class _Textbook(_Common, total=False):
    betas: tuple[float, float]
    schedule: ScheduleName
    label_smoothing: float
    width: int | list[int]
    activation: Activation


class _Layers(TypedDict, total=False):
    depth: int
    dropout: float | Sequence[float]


class _Decay(TypedDict, total=False):
    weight_decay: float
    init_std: float


class _Optimizer(TypedDict, total=False):
    optimizer: OptimizerName


class _Init(TypedDict, total=False):
    init: Init


class _Bias(TypedDict, total=False):
    bias: bool


class PolynomialSettings(_Textbook, _Layers, _Decay, _Optimizer, _Init, total=False):
    lr: float


class WeightDecaySettings(_Textbook, _Layers, _Optimizer, _Bias): ...


class DropoutSettings(_Textbook, _Decay, _Optimizer, _Bias): ...


class LogRMSESettings(_Textbook, _Layers, _Decay, _Init, _Bias): ...


class TableSettings(_Common, _Decay, _Bias): ...
