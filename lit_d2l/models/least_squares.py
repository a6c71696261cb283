"""The exact fit of a linear model."""

from collections.abc import Iterable
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor, nn

from lit_d2l.errors import require


class LeastSquares(Callback):
    """Solves the module before any step, which in a stock Trainer then has nothing left to do."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        require(trainer.world_size == 1, "model.solver exact runs on one device; drop trainer.devices")
        module.solve(trainer.train_dataloader)
        trainer.should_stop = True

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        optimizer.zero_grad()


@torch.no_grad()
def solve(
    layer: nn.Linear, batches: Iterable[Any], weight_decay: float, weights: Tensor | None = None
) -> None:
    """Give `layer` the least MSE + weight_decay/2·‖w‖² on `(x, y)` batches, in float64.

    It keeps only the triangle of a QR factorisation of `[1, x, y]`: memory does not grow with the rows,
    and unlike the normal equations it does not square the condition number.
    """
    blocks: list[Tensor] = []
    rows, inputs, has_bias = 0, layer.in_features, layer.bias is not None
    for x, y in batches:
        columns = [part.reshape(len(x), -1).cpu().double() for part in (x, y)]
        blocks.append(torch.cat([torch.ones_like(columns[0][:, : int(has_bias)]), *columns], dim=1))
        if weights is not None:
            blocks[-1] *= (weights[rows : rows + len(x), None] / weights.mean()).sqrt()
        rows += len(x)
        if sum(map(len, blocks)) > 8 * blocks[0].shape[1]:
            blocks = [torch.linalg.qr(torch.cat(blocks), mode="r").R]
    triangle = torch.linalg.qr(torch.cat(blocks), mode="r").R
    # Past the first row and column, the triangle is that of the centred data.
    centred = triangle[1:, 1:] if has_bias else triangle
    solution = _ridge(centred[:, :inputs], centred[:, inputs:], weight_decay * layer.out_features * rows / 2)
    layer.weight.copy_(solution.T)
    if has_bias:
        means = triangle[0, 1:] / triangle[0, 0]
        layer.bias.copy_(means[inputs:] - means[:inputs] @ solution)


def _ridge(x: Tensor, y: Tensor, strength: float) -> Tensor:
    """The `(inputs, outputs)` minimiser of ‖xw − y‖² + strength·‖w‖²; of several, the shortest."""
    left, singular, right = torch.linalg.svd(x, full_matrices=False)
    resolved = singular > singular[:1] * torch.finfo(x.dtype).eps * max(x.shape)
    gains = torch.where(resolved, singular / (singular.square() + strength), 0)
    return right.T @ (gains.unsqueeze(1) * (left.T @ y))
