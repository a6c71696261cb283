"""One trained module, with the scaling of the rows that it was trained on."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torch.utils import _pytree as pytree

from lit_d2l.data.datasets import BATCH_HOOKS
from lit_d2l.data.scaling import Statistics
from lit_d2l.data.target_scaling import unscaled_target
from lit_d2l.predictors.blend import Blend
from lit_d2l.predictors.layout import Layout, as_rows, at, observe
from lit_d2l.stack.member import call_step, overrides
from lit_d2l.stand_in import StandIn


class Model:
    """Predicts batches as a data set's `read_rows` gives them.

    Attributes:
        statistics: With a first axis of one fold. None for data that does its own scaling.
        saved: The module's checkpoint, if its hook has added to that.
        blend: What stands around the module, where it is scored as part of one.
    """

    blend: Blend | None = None

    def __init__(
        self, module: Any, data: Any, statistics: Statistics | None, layout: Layout | None = None
    ) -> None:
        self.module, self.data, self.statistics = module, data, statistics
        self.layout = layout or Layout()
        self.saved: dict[str, Any] | None = None
        self.scaling: Any = None if statistics is None else data.scaling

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
            if (dtype := self.module.dtype) != torch.float32:
                batch = pytree.tree_map_only(
                    Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, batch
                )
            self.layout = observe(self.module, batch)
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
        """The batch as the module's steps get it. Raw rows without targets get blank ones."""
        device, owner = self.module.device, None
        if self.statistics is None:
            owner = self.data.hook_owner
        else:
            x, *targets = (tensor.to(device) for tensor in batch)
            own, task = self._statistics_on(x.device), self.data.task
            finished = [self.scaling.target(y[None], own)[0] if y.is_floating_point() else y for y in targets]
            x = self.scaling.features(x[None], own)[0]
            blank = (
                x.new_zeros(x.shape[0], dtype=torch.int64)
                if task.classify
                else x.new_zeros(x.shape[0], task.outputs)
            )
            batch = x, *(finished or [blank])
        for hook, args in zip(BATCH_HOOKS, ((), (device,), ()), strict=True):
            holder = owner if owner is not None and overrides(owner, hook) else self.module
            if overrides(holder, hook):
                holder.trainer = StandIn(self.module, owner, 1, device).at_rest()
                batch = getattr(holder, hook)(batch, *args, 0)
            elif args and self.statistics is None:
                batch = move_data_to_device(batch, device)
        return batch

    @property
    def changes_batches(self) -> bool:
        holders = [self.module, *filter(None, [self.statistics is None and self.data.hook_owner])]
        return any(overrides(holder, hook) for holder in holders for hook in BATCH_HOOKS)

    def _statistics_on(self, device: torch.device) -> Statistics:
        return {name: tensor.to(device) for name, tensor in (self.statistics or {}).items()}

    def outputs(self, finished: Any) -> Tensor:
        """The module's own `(rows, outputs)`."""
        return self.layout.rows(self.layout.call(self.module, finished))

    def values(self, outputs: Tensor) -> Tensor:
        """Outputs as float64 class probabilities, or in the target's units."""
        outputs = outputs.double()
        if self.layout.classes if self.statistics is None else self.data.classes:
            return self.layout.probabilities(outputs)
        return unscaled_target(outputs[None], self._statistics_on(outputs.device))[0]

    def stepped(self, finished: Any, x: Any) -> Tensor:
        """What the module's own `predict_step` gives. One that cannot take the whole batch gets its input."""
        try:
            output = call_step(self.module, "predict_step", finished, 0)
        except (TypeError, AttributeError):
            output = call_step(self.module, "predict_step", x, 0)
        given = pytree.tree_leaves(finished)
        return as_rows([leaf for leaf in pytree.tree_leaves(output) if all(leaf is not own for own in given)])

    def __call__(self, x: Tensor) -> Tensor:
        """The `values` of raw rows."""
        return self._alone(x) if self.blend is None else self.blend(x, self._alone)

    def _alone(self, x: Tensor) -> Tensor:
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
    trainer = module._trainer if isinstance(module._trainer, Trainer) else None
    usual = {"epoch": trainer.current_epoch, "global_step": trainer.global_step} if trainer else {}
    checkpoint: dict[str, Any] = {
        **usual,
        "state_dict": module.state_dict(),
        "hyper_parameters": dict(module.hparams),
    }
    module.on_save_checkpoint(checkpoint)
    checkpoint.pop("hyper_parameters", None)
    return copy.deepcopy(checkpoint)


def restore(module: LightningModule, checkpoint: dict[str, Any]) -> None:
    checkpoint = copy.copy(checkpoint)
    module.on_load_checkpoint(checkpoint)
    module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
