"""The stacked multilayer perceptron. Without hidden layers it is a linear model."""

from collections.abc import Sequence

from torch import Tensor, nn

from lit_d2l.nn.activations import ACTIVATIONS
from lit_d2l.nn.draws import Draws
from lit_d2l.nn.layers import BatchNorm, Dropout, Linear, Noise
from lit_d2l.nn.members import Members, Settings, spread


def hidden_widths(settings: Settings) -> list[int]:
    width = settings["width"]
    return list(width) if isinstance(width, Sequence) else [width] * settings["depth"]


def dropout_rate(settings: Settings, layer: int) -> float:
    rates = settings["dropout"]
    return rates[min(layer, len(rates) - 1)] if isinstance(rates, Sequence) else rates


class Block(nn.Module):
    """One hidden layer: linear, batch norm, activation, dropout, and a residual path around them."""

    def __init__(self, members: Members, layer: int, inputs: int, outputs: int) -> None:
        super().__init__()
        settings = members.shared
        rates = members.numbers(lambda trial: dropout_rate(trial, layer))
        bias = settings["bias"] and not settings["batch_norm"]  # the norm would subtract it again
        self.linear = Linear(members, f"hidden {layer}", inputs, outputs, bias)
        self.norm = BatchNorm(members, outputs) if settings["batch_norm"] else None
        self.activation = ACTIVATIONS[settings["activation"]]()
        self.dropout = Dropout(members, rates) if rates.any() else None
        self.residual = settings["residual"] and inputs == outputs

    def forward(
        self, x: Tensor, draws: Draws, row_weight: Tensor | None, scale: Tensor | None = None
    ) -> Tensor:
        hidden = self.linear(x, scale)
        if self.norm is not None:
            hidden = self.norm(hidden, row_weight)
        hidden = self.activation(hidden)
        if self.dropout is not None:
            hidden = self.dropout(hidden, draws)
        return hidden + spread(x, len(hidden)) if self.residual else hidden


class MLP(nn.Module):
    """Maps `(folds or members, inputs, rows)` to `(members, outputs, rows)`."""

    def __init__(self, members: Members, inputs: int, outputs: int) -> None:
        super().__init__()
        noise, rates = members.numbers("input_noise"), members.numbers("input_dropout")
        widths = [inputs, *hidden_widths(members.shared)]
        self.noise = Noise(members, noise) if noise.any() else None
        self.dropout = Dropout(members, rates) if rates.any() else None
        self.hidden = nn.ModuleList(Block(members, n, *widths[n : n + 2]) for n in range(len(widths) - 1))
        self.output = Linear(members, "output", widths[-1], outputs, members.shared["bias"])

    def disturbed(self, x: Tensor, draws: Draws) -> Tensor:
        """The inputs, with their noise and dropout."""
        if self.noise is not None:
            x = self.noise(x, draws)
        return x if self.dropout is None else self.dropout(x, draws)

    def forward(self, x: Tensor, draws: Draws, row_weight: Tensor | None = None) -> Tensor:
        x = self.disturbed(x, draws)
        for block in self.hidden:
            x = block(x, draws, row_weight)
        return self.output(x)
