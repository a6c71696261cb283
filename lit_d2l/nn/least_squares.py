"""The exact fit of a linear model."""

import torch
from torch import Tensor

from lit_d2l.nn.batch import Batch
from lit_d2l.nn.layers import Linear


class LeastSquares:
    """Minimises MSE + weight_decay/2·‖w‖² over the batches that it is given, in float64.

    It keeps only the triangle of a QR factorisation of `[1, x, y]`: memory does not grow with the rows,
    and unlike the normal equations it does not square the condition number.
    """

    def __init__(self, layer: Linear, decays: Tensor) -> None:
        self._layer, self._decays = layer, decays.view(-1).tolist()
        self._blocks: list[Tensor] = []
        self._waiting_rows = 0

    def add(self, batch: Batch) -> None:
        columns = [batch.x.double(), batch.y.double()]
        if self._layer.bias is not None:
            columns.insert(0, torch.ones_like(columns[0][:, :1]))
        block = torch.cat(columns, dim=1).mT
        self._blocks.append(block if batch.weight is None else block * (batch.weight > 0).unsqueeze(-1))
        self._waiting_rows += block.shape[1]
        if self._waiting_rows > 8 * block.shape[2]:
            self._blocks, self._waiting_rows = [self._triangles()], 0

    def _triangles(self) -> Tensor:
        return torch.linalg.qr(torch.cat(self._blocks, dim=1), mode="r").R

    @torch.no_grad()
    def solve(self, rows: list[int]) -> None:
        """Write the solution into the layer, given each fold's count of rows."""
        weight, bias = self._layer.weight, self._layer.bias
        members, outputs, inputs = weight.shape
        triangles = self._triangles().cpu()
        for member, decay in enumerate(self._decays):
            fold = member * len(triangles) // members
            triangle = triangles[fold]
            # Past the first row and column, the triangle is that of the centred data.
            centred = triangle if bias is None else triangle[1:, 1:]
            ridge = decay * outputs * rows[fold] / 2
            solution = _ridge(centred[:, :inputs], centred[:, inputs:], ridge)
            weight[member] = solution.T
            if bias is not None:
                means = triangle[0, 1:] / triangle[0, 0]
                bias[member, :, 0] = means[inputs:] - means[:inputs] @ solution


def _ridge(x: Tensor, y: Tensor, strength: float) -> Tensor:
    """The `(inputs, outputs)` minimiser of ‖xw − y‖² + strength·‖w‖²; of several, the shortest."""
    left, singular, right = torch.linalg.svd(x, full_matrices=False)
    resolved = singular > singular[:1] * torch.finfo(x.dtype).eps * max(x.shape)
    gains = torch.where(resolved, singular / (singular.square() + strength), 0)
    return right.T @ (gains.unsqueeze(1) * (left.T @ y))
