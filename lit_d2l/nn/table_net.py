"""The net for tables: a perceptron beside a linear path, behind learned scales that select the inputs."""

import math

import torch
from torch import Tensor, nn

from lit_d2l.nn.draws import Draws
from lit_d2l.nn.layers import Linear
from lit_d2l.nn.members import Members
from lit_d2l.nn.mlp import MLP
from lit_d2l.nn.optimizer import Group
from lit_d2l.nn.task import Task

# Multiples of the learning rate. A layer's is 1 at this many inputs, and goes with their inverse root.
_USUAL_INPUTS = 64
_SCALE_RATE, _BIAS_RATE, _LINEAR_RATE = 8.0, 0.8, 0.3
#: A centred indicator or ramp varies about a quarter as much as a standardised number.
_INDICATOR_VARIANCE = 0.25
#: Spreads the first layer's bends over the range of the data.
_FIRST_BIAS_STD = 0.3
#: Stands in where a loader does not tell its length.
_USUAL_ROWS = 1000


class TableNet(MLP):
    """Each input is multiplied by its own scale and its column's, which an L1 penalty draws to zero.

    The scales are folded into the first weights, so that a fold's members go on sharing one batch.
    """

    gain: Tensor
    deep_gain: Tensor
    input_l1: Tensor
    column_l1: Tensor
    columns: Tensor

    def __init__(self, members: Members, task: Task) -> None:
        super().__init__(members, task.inputs, task.outputs)
        columns = torch.tensor(task.columns) if task.columns else torch.arange(task.inputs)
        self.skip = Linear(members, "skip", task.inputs, task.outputs, bias=False) if self.hidden else None
        self.input_scale = nn.Parameter(torch.ones(len(members), 1, task.inputs))
        self.column_scale = nn.Parameter(torch.ones(len(members), 1, int(columns.max()) + 1))
        is_ramp = torch.arange(task.inputs) >= task.inputs - task.ramps
        rows = task.rows or _USUAL_ROWS
        for name, values in {
            "gain": torch.where(is_ramp, members.numbers("ramp_gain"), 1).float(),
            "deep_gain": members.numbers("deep_gain").float(),
            "input_l1": (members.numbers("input_l1") / rows).float().view(-1),
            "column_l1": (members.numbers("column_l1") / rows).float().view(-1),
            "columns": columns,
        }.items():
            self.register_buffer(name, values, persistent=False)
        self._variance = task.numbers + _INDICATOR_VARIANCE * (task.inputs - task.numbers)
        self._start(members)

    def _layers(self) -> list[tuple[Linear, float]]:
        """The perceptron's layers, each with the summed variance of its inputs."""
        layers = [layer for layer in self.modules() if isinstance(layer, Linear) and layer is not self.skip]
        return [(layer, layer.weight.shape[2] if n else self._variance) for n, layer in enumerate(layers)]

    @torch.no_grad()
    def _start(self, members: Members) -> None:
        if self.skip is not None:
            self.skip.weight.zero_()
        *hidden, (output, _) = self._layers()
        if members.shared["own_init"]:  # the weights were drawn from N(0, 1)
            output.weight.zero_()
            for layer, variance in hidden:
                layer.weight.div_(math.sqrt(variance))
        if hidden:
            first = hidden[0][0]
            first.weight.mul_(members.numbers("init_gain"))
            if first.bias is not None and members.shared["own_init"]:
                shape = first.bias.shape[1:]
                draws = members.draw("first bias", lambda generator: torch.randn(shape, generator=generator))
                first.bias.copy_(draws * _FIRST_BIAS_STD)

    def groups(self) -> list[Group]:
        """The parameters by their multiples of the learning rate, the decay and the shrinking."""
        rates = {layer: math.sqrt(_USUAL_INPUTS / variance) for layer, variance in self._layers()}
        rates[self.skip or self.output] = _LINEAR_RATE * next(iter(rates.values()))
        groups = [
            *(Group([layer.weight], rate, shrink=1) for layer, rate in rates.items()),
            Group([self.input_scale], _SCALE_RATE, decay=0, shrink=0.5),
            Group([self.column_scale], _SCALE_RATE, decay=0),
        ]
        placed = {id(parameter) for group in groups for parameter in group.parameters}
        return [*groups, Group([p for p in self.parameters() if id(p) not in placed], _BIAS_RATE, decay=0)]

    def penalty(self) -> Tensor:
        """The L1 penalties on the scales, as `(members,)`."""
        inputs, columns = self.input_scale.abs().sum((1, 2)), self.column_scale.abs().sum((1, 2))
        return torch.addcmul(self.input_l1 * inputs, self.column_l1, columns)

    def forward(self, x: Tensor, draws: Draws, row_weight: Tensor | None = None) -> Tensor:
        x = self.disturbed(x, draws)
        scale = self.input_scale * self.column_scale.index_select(2, self.columns) * self.gain
        if self.skip is None:
            return self.output(x, scale)
        hidden = x
        for depth, block in enumerate(self.hidden):
            hidden = block(hidden, draws, row_weight, None if depth else scale)
        return torch.addcmul(self.skip(x, scale), self.output(hidden), self.deep_gain)
