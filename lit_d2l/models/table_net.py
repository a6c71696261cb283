"""The net for tables: a perceptron beside a linear path, behind learned scales that select the inputs.

It holds several variants side by side. Its activations are `(variants, features, rows)`, so that the first
layers of all variants are one matmul.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_d2l.models.layers import ACTIVATIONS, Settings, dropout_rate, fill, hidden_widths
from lit_d2l.task import Task

# Multiples of the learning rate. A layer's is 1 at this many inputs, and goes with their inverse root.
_USUAL_INPUTS = 64
_SCALE_RATE, _BIAS_RATE, _LINEAR_RATE = 8.0, 0.8, 0.3
#: A centred indicator or ramp varies about a quarter as much as a standardised number.
_INDICATOR_VARIANCE = 0.25
#: Spreads the first layer's bends over the range of the data.
_FIRST_BIAS_STD = 0.3
#: Stands in where a loader does not tell its length.
_USUAL_ROWS = 1000
#: A solver leaves such shares where it means 0. They are below a float32's precision.
_NO_SHARE = 1e-9


def by_variant(variants: Sequence[Settings], setting: str | Callable[[Settings], float]) -> Tensor:
    """`(variants, 1, 1)`."""
    values = [variant[setting] if isinstance(setting, str) else setting(variant) for variant in variants]
    return torch.tensor(values, dtype=torch.get_default_dtype()).view(-1, 1, 1)


class Linears(nn.Module):
    """An `nn.Linear` for each variant."""

    def __init__(self, variants: Sequence[Settings], inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(len(variants), outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(len(variants), outputs, 1)) if bias else None
        for weight, settings in zip(self.weight.detach(), variants, strict=True):
            fill(weight, settings)

    def forward(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """All variants share an `x` of `(inputs, rows)`. A `(variants, 1, inputs)` scale multiplies it."""
        weight = self.weight if scale is None else self.weight * scale
        if x.ndim == 3:
            product = torch.bmm(weight, x)
        else:
            product = (weight.flatten(0, 1) @ x).unflatten(0, weight.shape[:2])
        return product if self.bias is None else product + self.bias.to(product.dtype)


class Dropouts(nn.Module):
    """Dropout at each variant's own rate. Variants of one rate share their mask."""

    def __init__(self, rates: list[float]) -> None:
        super().__init__()
        distinct = list(dict.fromkeys(rates))
        self.each, self.places = nn.ModuleList(map(nn.Dropout, distinct)), [distinct.index(r) for r in rates]

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or len(self.places) == 1:
            return self.each[0](x)
        masks = [dropout(x.new_ones(x.shape[-2:])) for dropout in self.each]
        return x * torch.stack([masks[place] for place in self.places])


class Block(nn.Module):
    """One hidden layer, as `layers.Hidden`."""

    def __init__(self, variants: Sequence[Settings], layer: int, inputs: int, outputs: int) -> None:
        super().__init__()
        settings, rates = variants[0], [dropout_rate(variant, layer) for variant in variants]
        self.linear = Linears(variants, inputs, outputs, settings["bias"] and not settings["batch_norm"])
        self.norm = nn.BatchNorm1d(len(variants) * outputs) if settings["batch_norm"] else None
        self.activation = ACTIVATIONS[settings["activation"]]()
        self.dropout = Dropouts(rates)
        self.is_residual = settings["residual"] and inputs == outputs

    def forward(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        hidden = self.linear(x, scale)
        if self.norm is not None:
            hidden = self.norm(hidden.flatten(0, 1)[None]).view_as(hidden)
        hidden = self.dropout(self.activation(hidden))
        return hidden + x if self.is_residual else hidden


class TableNet(nn.Module):
    """Each input is multiplied by its own scale and its column's, which an L1 penalty draws to zero.

    The scales are folded into the first weights, so that the variants go on sharing one batch.

    Attributes:
        blend: Each variant's share in the output.
    """

    gain: Tensor
    deep_gain: Tensor
    input_l1: Tensor
    column_l1: Tensor
    input_noise: Tensor | None
    columns: Tensor
    blend: Tensor

    def __init__(self, variants: Sequence[Settings], task: Task, shares: Sequence[float]) -> None:
        super().__init__()
        settings, count, self.classify = variants[0], len(variants), task.classify
        columns = torch.tensor(task.columns) if task.columns else torch.arange(task.inputs)
        widths = [task.inputs, *hidden_widths(settings)]
        rates = [variant["input_dropout"] for variant in variants]
        self.input_scale = nn.Parameter(torch.ones(count, 1, task.inputs))
        self.column_scale = nn.Parameter(torch.ones(count, 1, int(columns.max()) + 1))
        self.dropout = Dropouts(rates) if any(rates) else None
        self.hidden = nn.ModuleList(Block(variants, n, *widths[n : n + 2]) for n in range(len(widths) - 1))
        self.output = Linears(variants, widths[-1], task.outputs, settings["bias"])
        self.skip = Linears(variants, task.inputs, task.outputs, bias=False) if self.hidden else None
        is_ramp, rows = torch.arange(task.inputs) >= task.inputs - task.ramps, task.rows or _USUAL_ROWS
        noise = by_variant(variants, "input_noise")
        for name, values in {
            "gain": torch.where(is_ramp, by_variant(variants, "ramp_gain"), 1),
            "deep_gain": by_variant(variants, "deep_gain"),
            "input_l1": by_variant(variants, "input_l1") / rows,
            "column_l1": by_variant(variants, "column_l1") / rows,
            "input_noise": noise if noise.any() else None,
            "columns": columns,
        }.items():
            self.register_buffer(name, values, persistent=False)
        self.register_buffer("blend", torch.tensor(shares, dtype=self.gain.dtype) / sum(shares))
        self._variance = task.numbers + _INDICATOR_VARIANCE * (task.inputs - task.numbers)
        self._start(variants)

    def _layers(self) -> list[tuple[Linears, float]]:
        """The perceptron's layers, each with the summed variance of its inputs."""
        layers = [layer for layer in self.modules() if isinstance(layer, Linears) and layer is not self.skip]
        return [(layer, layer.weight.shape[2] if n else self._variance) for n, layer in enumerate(layers)]

    @torch.no_grad()
    def _start(self, variants: Sequence[Settings]) -> None:
        if self.skip is not None:
            self.skip.weight.zero_()
        *hidden, (output, _) = self._layers()
        if variants[0]["own_init"]:  # the weights were drawn from N(0, 1)
            output.weight.zero_()
            for layer, variance in hidden:
                layer.weight.div_(math.sqrt(variance))
        if hidden:
            first = hidden[0][0]
            first.weight.mul_(by_variant(variants, "init_gain"))
            if first.bias is not None and variants[0]["own_init"]:
                first.bias.normal_(std=_FIRST_BIAS_STD)

    def groups(self) -> list[tuple[list[Any], float, float, float]]:
        """Parameters, with their multiples of the learning rate, the decay and the shrinking."""
        rates = {layer: math.sqrt(_USUAL_INPUTS / variance) for layer, variance in self._layers()}
        rates[self.skip or self.output] = _LINEAR_RATE * next(iter(rates.values()))
        groups = [([layer.weight], rate, 1.0, 1.0) for layer, rate in rates.items()]
        groups += [([self.input_scale], _SCALE_RATE, 0, 0.5), ([self.column_scale], _SCALE_RATE, 0, 0)]
        placed = {id(parameter) for parameters, *_ in groups for parameter in parameters}
        return [*groups, ([p for p in self.parameters() if id(p) not in placed], _BIAS_RATE, 0, 0)]

    def penalty(self) -> Tensor:
        """The L1 penalties on the scales, summed over the variants."""
        of_inputs = (self.input_l1 * self.input_scale.abs()).sum()
        return of_inputs + (self.column_l1 * self.column_scale.abs()).sum()

    def scale(self) -> Tensor:
        """What each variant multiplies each input by, as `(variants, 1, inputs)`."""
        return self.input_scale * self.column_scale.index_select(2, self.columns) * self.gain

    def each(self, x: Tensor) -> Tensor:
        """`(rows, ...)` to every variant's own `(variants, outputs, rows)`."""
        x = x.flatten(1).T
        if self.training and self.input_noise is not None:
            x = x + torch.randn_like(x) * self.input_noise
        if self.dropout is not None:
            x = self.dropout(x)
        scale = self.scale()
        if self.skip is None:
            return self.output(x, scale)
        hidden = x
        for depth, block in enumerate(self.hidden):
            hidden = block(hidden, None if depth else scale)
        return self.skip(x, scale) + self.output(hidden) * self.deep_gain

    def forward(self, x: Tensor) -> Tensor:
        """The blend, as `(rows, outputs)`. For classes, the logarithms of blended probabilities."""
        outputs = self.each(x)
        if len(self.blend) == 1:
            return outputs[0].T
        blend = _blended(outputs, self.blend, self.classify)
        return blend.clamp(min=torch.finfo(blend.dtype).tiny).log() if self.classify else blend

    @property
    def can_freeze(self) -> bool:
        """Whether it is built as `FrozenNets` expects, of layers whose work is known."""
        known = {TableNet, Block, Linears, Dropouts, nn.Dropout, nn.ModuleList, *ACTIVATIONS.values()}
        is_usual = self.skip is not None and not any(block.is_residual for block in self.hidden)
        return is_usual and all(type(part) in known for part in self.modules())


class FrozenNets:
    """Trained nets of one shape, for prediction. Each has a batch of its own.

    The scales and gains are multiplied into the weights once. Variants without a share are left out, and
    so are the hidden layers of the linear ones.

    Attributes:
        weight: `(nets, inputs, width)`: all that reads the inputs, which is left to the caller.
        bias: `(nets, 1, width)`.
    """

    def __init__(self, nets: Sequence[Any]) -> None:
        shares, gains = (torch.stack([getattr(net, name) for net in nets]) for name in ("blend", "deep_gain"))
        is_used, has_depth = (shares > _NO_SHARE).any(0), (gains != 0).any(0).flatten()
        deep = (is_used & has_depth).nonzero()[:, 0]
        used = torch.cat([deep, (is_used & ~has_depth).nonzero()[:, 0]])
        scale = torch.stack([net.scale() for net in nets])

        def joined(layers: Sequence[Linears], variants: Tensor = deep) -> Tensor:
            """`(nets, variants, outputs, inputs + 1)`, with the biases last."""
            weight = torch.stack([layer.weight[variants] for layer in layers])
            biases = [layer.bias[variants] for layer in layers if layer.bias is not None]
            if not biases:
                return nn.functional.pad(weight, (0, 1))
            return torch.cat([weight, torch.stack(biases)], dim=3)

        first, *later = map(
            joined, zip(*([block.linear for block in net.hidden] for net in nets), strict=True)
        )
        later.append(joined([net.output for net in nets]) * gains[:, deep])
        skip = joined([net.skip for net in nets], used)
        first[..., :-1] *= scale[:, deep]
        skip[..., :-1] *= scale[:, used]
        both = torch.cat([first.flatten(1, 2), skip.flatten(1, 2)], dim=1).mT
        self.weight, self.bias = both[:, :-1], both[:, -1:]
        self._later = [[part.contiguous() for part in (w[..., -1:], w[..., :-1])] for w in later]
        self._activations = [block.activation.forward for block in nets[0].hidden]
        self._hidden, self._outputs = first.shape[1:3], skip.shape[1:3]
        self._shares, self._classify = shares[:, used], nets[0].classify

    def __call__(self, product: Tensor, nets: slice) -> Tensor:
        """Some nets' `x @ weight + bias` to `(nets, rows, outputs)`: values, or probabilities."""
        hidden, skipped = product.split([self._hidden.numel(), self._outputs.numel()], dim=2)
        hidden = hidden.unflatten(2, self._hidden).transpose(1, 2).flatten(0, 1).mT
        for (bias, weight), activation in zip(self._later, self._activations, strict=True):
            hidden = torch.baddbmm(bias[nets].flatten(0, 1), weight[nets].flatten(0, 1), activation(hidden))
        outputs = skipped.mT.contiguous().unflatten(1, self._outputs)
        outputs[:, : self._hidden[0]] += hidden.unflatten(0, (len(product), self._hidden[0]))
        return _blended(outputs, self._shares[nets], self._classify)


def _blended(outputs: Tensor, shares: Tensor, classify: bool) -> Tensor:
    """`(..., variants, outputs, rows)` to `(..., rows, outputs)` of values or of probabilities."""
    return ((outputs.softmax(-2) if classify else outputs) * shares[..., None, None]).sum(-3).mT
