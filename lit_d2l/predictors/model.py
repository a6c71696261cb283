"""One trained module, with the scaling of the rows that it was trained on."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.target_scaling import unscaled_target
from lit_d2l.predictors.layout import Layout, as_rows, at, observe
from lit_d2l.stack.graph import mapped
from lit_d2l.stack.member import overrides


class Model:
    """Predicts batches as a data set's `read_rows` gives them.

    Attributes:
        statistics: With a first axis of one fold. None for data that does its own scaling.
    """

    def __init__(
        self, module: Any, data: Any, statistics: Statistics | None, layout: Layout | None = None
    ) -> None:
        self.module, self.data, self.statistics = module, data, statistics
        self.layout = layout or Layout()
        self._scaling: Any = None if statistics is None else data.scaling

    def make_later(self, make: Callable[[], Any]) -> None:
        """Of thousands of members, few are ever asked for their module."""
        del self.module
        self._make = make

    @cached_property
    def module(self) -> Any:
        return vars(self).pop("_make")()

    def observe(self, batch: Any) -> Layout:
        """Learn how the module reads batches like this one."""
        with self.on(torch.device("cpu")):
            batch = self.finished(batch)
            dtype = self.module.dtype
            self.layout = observe(
                self.module,
                mapped(
                    lambda t: t.to(dtype) if t.is_floating_point() and dtype != torch.float32 else t,
                    batch,
                    Tensor,
                )
                if type(batch) in (list, tuple, dict)
                else batch,
            )
        return self.layout

    @contextlib.contextmanager
    def on(self, device: torch.device) -> Iterator[None]:
        before = self.module.device
        if before.type != device.type:
            self.module.to(device)
        try:
            yield
        finally:
            if before.type != device.type:
                self.module.to(before)

    def finished(self, batch: Any) -> Any:
        """The batch as the module's steps get it."""
        if self.statistics is not None:
            x, *targets = (tensor.to(self.module.device) for tensor in batch)
            scaling, own = self._scaling, self._statistics_on(x.device)
            finished = [scaling.target(y[None], own)[0] if y.is_floating_point() else y for y in targets]
            batch = scaling.features(x[None], own)[0], *finished
        owner = self.data.hook_owner if self.statistics is None else None
        for hook, args in (
            ("on_before_batch_transfer", ()),
            ("transfer_batch_to_device", (self.module.device,)),
            ("on_after_batch_transfer", ()),
        ):
            holder = owner if owner is not None and overrides(owner, hook) else self.module
            if (args and self.statistics is None) or overrides(holder, hook):
                batch = getattr(holder, hook)(batch, *args, 0)
        return batch

    def _statistics_on(self, device: torch.device) -> Statistics:
        return {name: tensor.to(device) for name, tensor in (self.statistics or {}).items()}

    def outputs(self, finished: Any) -> Tensor:
        """The module's own `(rows, outputs)`."""
        return as_rows(self.layout.call(self.module, finished))

    def values(self, outputs: Tensor) -> Tensor:
        """Outputs as float64 class probabilities, or in the target's units."""
        outputs = outputs.double()
        if self.layout.classes if self.statistics is None else self.data.classes:
            return self.layout.probabilities(outputs)
        return unscaled_target(outputs[None], self._statistics_on(outputs.device))[0]

    def __call__(self, x: Tensor) -> Tensor:
        """The `values` of raw rows."""
        return self.values(self.outputs(self.finished((x,))))

    def target(self, batch: Any, finished: Any) -> Tensor | None:
        if self.statistics is not None:
            return batch[1]
        if self.layout.label is None:
            return None
        target = as_rows(at(finished, self.layout.label)).cpu()
        return target[:, 0].long() if self.layout.classes else target


def checkpoint_of(module: LightningModule) -> dict[str, Any]:
    """A copy of all that the module saves of itself."""
    checkpoint: dict[str, Any] = {"state_dict": module.state_dict()}
    module.on_save_checkpoint(checkpoint)
    return copy.deepcopy(checkpoint)


def restore(module: LightningModule, checkpoint: dict[str, Any]) -> None:
    checkpoint = copy.copy(checkpoint)
    module.on_load_checkpoint(checkpoint)
    module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
