"""The mean and variance of each layer's activations and gradients, for any LightningModule."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from lit_d2l.errors import require

#: A signal this many times smaller or larger than it started has vanished or exploded.
#: Twenty well-initialised layers stay within 100, and Xavier's with ReLU, which still train, reach 1,000.
_FACTOR = 1e4


@dataclass(frozen=True)
class Layer:
    """The figures of one layer's output on one batch. A gradient that was not computed is None."""

    name: str
    activation_mean: float
    activation_variance: float
    gradient_mean: float | None = None
    gradient_variance: float | None = None


@dataclass(frozen=True)
class Fault:
    """Where a signal, "activation" or "gradient", first "vanishes", "explodes" or "turns NaN"."""

    signal: str
    kind: str
    layer: str

    def __str__(self) -> str:
        return f"the {self.signal} {self.kind} at layer {self.layer!r}"


def find_faults(layers: Sequence[Layer]) -> list[Fault]:
    """The first fault of each kind, in the order that the forward and then the backward pass meet them."""
    forward = [(layer.name, layer.activation_mean, layer.activation_variance) for layer in layers]
    backward = [(layer.name, layer.gradient_mean, layer.gradient_variance) for layer in reversed(layers)]
    first: dict[str, Fault] = {}
    for fault in (*_faults_along("activation", forward), *_faults_along("gradient", backward)):
        first.setdefault(fault.kind, fault)
    return list(first.values())


def _faults_along(signal: str, figures: Sequence[tuple[str, float | None, float | None]]) -> Iterator[Fault]:
    start = 0.0
    for name, mean, variance in figures:
        if mean is None or variance is None:
            continue
        size = math.hypot(mean, math.sqrt(variance))
        start = start or size
        if not math.isfinite(size):
            yield Fault(signal, "turns NaN", name)
        elif size > start * _FACTOR:
            yield Fault(signal, "explodes", name)
        elif size < start / _FACTOR:
            yield Fault(signal, "vanishes", name)


class LayerProbe(Callback):
    """Measures training batches. A layer is any module with parameters of its own.

    Attributes:
        layers: The latest figures, in the order that the layers were called.
    """

    def __init__(self, every_n_batches: int = 1) -> None:
        require(every_n_batches >= 1, f"every_n_batches must be at least 1, not {every_n_batches}")
        self.every_n_batches = every_n_batches
        self.layers: list[Layer] = []
        self._hooks: list[RemovableHandle] = []
        self._activations: dict[str, Tensor] = {}
        self._gradients: dict[str, Tensor] = {}
        self._loss_scale: float | None = None

    def on_measured(self, trainer: Trainer) -> None:
        """Called once `layers` holds a new batch's figures."""

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index % self.every_n_batches:
            return
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        self._loss_scale = scaler.get_scale() if scaler is not None and scaler.is_enabled() else None
        # Hooks last for one batch, so that validation, copies and checkpoints never meet them.
        self._hooks = [
            layer.register_forward_hook(partial(self._record, name or type(layer).__name__))
            for name, layer in module.named_modules()
            if next(layer.parameters(recurse=False), None) is not None
        ]

    def _record(self, name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        while isinstance(output, tuple | list) and output:  # recurrent and attention layers return more
            output = output[0]
        if name in self._activations or not (isinstance(output, Tensor) and output.is_floating_point()):
            return
        if output.numel():
            self._activations[name] = _moments(output)
            if output.requires_grad:
                self._hooks.append(output.register_hook(partial(self._record_gradient, name)))

    def _record_gradient(self, name: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._gradients[name] = _moments(gradient, self._loss_scale or 1)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if not self._hooks:
            return
        activations, gradients = _read(self._activations), _read(self._gradients)
        self._unhook()
        if self._loss_scale is not None and not all(math.isfinite(mean) for mean, _ in gradients.values()):
            gradients = {}  # fp16's scaler finds its scale by overflowing, and skips that step
        self.layers = [Layer(name, *pair, *gradients.get(name, ())) for name, pair in activations.items()]
        self.on_measured(trainer)

    def on_exception(self, *_: Any) -> None:
        self._unhook()

    def _unhook(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._hooks, self._activations, self._gradients = [], {}, {}


def _moments(values: Tensor, divisor: float = 1) -> Tensor:
    # The square of an exploding or vanishing float32 needs float64, which Apple's GPUs lack.
    wide = values.detach().to(torch.float32 if values.is_mps else torch.float64) / divisor
    variance, mean = torch.var_mean(wide, correction=0)
    return torch.stack([mean, variance])


def _read(moments: dict[str, Tensor]) -> dict[str, list[float]]:
    """Waits for the device once, and not once a layer."""
    return dict(zip(moments, torch.stack([*moments.values()]).tolist(), strict=True)) if moments else {}


class LayerStatistics(LayerProbe):
    """Logs each layer's figures, and warns of the first layer that vanishes, explodes or turns NaN.

    Attributes:
        faults: The first `Fault` of each kind so far.
    """

    def __init__(self, every_n_batches: int = 1) -> None:
        """The figures are logged as often as the Trainer's `log_every_n_steps` says, and at each new fault.

        Args:
            every_n_batches: How often to measure. Within a step a NaN spreads to every layer, so only 1 is
                sure to find where it began.
        """
        super().__init__(every_n_batches)
        self.faults: list[Fault] = []
        self._next_log = 0

    def on_fit_start(self, *_: Any) -> None:
        self.faults, self._next_log = [], 0

    def on_measured(self, trainer: Trainer) -> None:
        step, seen = trainer.global_step, {fault.kind for fault in self.faults}
        new = [fault for fault in find_faults(self.layers) if fault.kind not in seen]
        self.faults += new
        for fault in new:
            rank_zero_warn(f"At step {step}, {fault}.")
        if new or step >= self._next_log:
            self._next_log = step + trainer.log_every_n_steps  # type: ignore[attr-defined]
            figures = {
                f"{figure}/{layer.name}": value
                for layer in self.layers
                for figure, value in dataclasses.asdict(layer).items()
                if isinstance(value, float)
            }
            for logger in trainer.loggers:
                logger.log_metrics(figures, step)
