"""All folds of a `TableModel` as one batch, without the variants and layers that add nothing to it."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from lit_d2l.data.feature_product import FeatureProduct
from lit_d2l.data.rich_scaling import RichScaling
from lit_d2l.data.robust_scaling import RobustScaling
from lit_d2l.data.scaling import join_folds
from lit_d2l.data.target_scaling import unscaled_target
from lit_d2l.models.base import SmallModel
from lit_d2l.models.table_net import FrozenNets, TableNet
from lit_d2l.predictors.model import Model

#: Folds × rows × units that go through together, few enough to stay in the processor's cache.
_AT_ONCE, _FEWEST_ROWS = 2**18, 64
#: All folds' rows are encoded at once, so this bounds the memory for many folds of a wide table.
_MOST_FEATURES = 2**23


class JoinedNets:
    """Gives the mean of the models' values, as long as nobody has changed or hooked their modules."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._parts = [part for model in models for part in model.module.modules()]
        self._attributes = list(map(vars, self._parts))
        self._hooks = [
            own[name] for own in self._attributes for name in ("_forward_hooks", "_forward_pre_hooks")
        ]
        self._holders = [
            own[name] for own in self._attributes for name in ("_parameters", "_buffers", "_modules")
        ]
        self._holders = list(filter(None, self._holders))
        self._held = list(
            chain.from_iterable(map(dict.values, self._holders))
        )  # so that their ids stay theirs
        tensors = [each for each in self._held if isinstance(each, Tensor)]
        self._tensors = [each for each in tensors if not each.is_inference()]  # the others have no version
        self._state, self._classify, self._nets = self._state_now(), models[0].data.task.classify, None
        is_plain = self._state[:2] == (False, False) and len(self._tensors) == len(tensors)
        if is_plain and all(map(_is_built_in, models)) and len({repr(m.module.net) for m in models}) == 1:
            self._nets = nets = FrozenNets([model.module.net for model in models])
            self._statistics = join_folds([model.statistics or {} for model in models])
            self._product = FeatureProduct(models[0].scaling, self._statistics, nets.weight, nets.bias)
            most = _MOST_FEATURES // (len(models) * nets.weight.shape[1])
            self._rows = max(min(_AT_ONCE // nets.bias.shape[2], most), _FEWEST_ROWS)

    def _state_now(self) -> tuple[Any, ...]:
        """In a few loops that run in C, since it is asked for each prediction."""
        return (
            any(map(attrgetter("training"), self._parts)),
            any(self._hooks),
            list(map(len, self._attributes)),
            list(map(id, chain.from_iterable(map(dict.values, self._holders)))),
            list(map(attrgetter("_version"), self._tensors)),
        )

    @property
    def is_outdated(self) -> bool:
        return self._state_now() != self._state

    def __call__(self, x: Tensor) -> Tensor | None:
        """None where each module must be asked itself."""
        if self._nets is None:
            return None
        with torch.inference_mode():
            blocks = list(map(self._outputs, x.split(self._rows)))
        outputs = torch.cat(blocks, dim=2)
        if not self._classify:
            return unscaled_target(outputs.mT.double(), self._statistics).mean(0)
        sums = outputs.sum(0).double()
        return (sums / sums.sum(0)).T

    def _outputs(self, x: Tensor) -> Tensor:
        """`(folds, outputs, rows)`. The fewer the rows, the more folds go together."""
        assert self._nets is not None
        step = self._rows // max(len(x), 1)
        groups = [slice(first, first + step) for first in range(0, len(self._nets.bias), step)]
        return torch.cat([each.mT for each in map(self._nets, self._product(x, groups), groups)])


def _is_built_in(model: Model) -> bool:
    """Whether the module predicts as `TableModel` does, in float32 on the CPU."""
    module = model.module
    return (
        isinstance(model.scaling, RobustScaling | RichScaling)
        and isinstance(module, SmallModel)
        and (type(module).forward, type(module).as_input) == (SmallModel.forward, SmallModel.as_input)
        and type(module.net) is TableNet
        and module.net.can_freeze
        and all(vars(part).keys().isdisjoint({"forward", "as_input", "each"}) for part in module.modules())
        and all(weight.is_cpu and weight.dtype == torch.float32 for weight in module.net.parameters())
        and not model.changes_batches
        and model.blend is None
        and model.layout.entry == ""
        and not any("as" in each for each in model.layout.inputs)
    )
