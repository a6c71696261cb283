"""Losses and penalties, for each member on its own."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_d2l.nn.members import Members, spread


def squared_error(output: Tensor, target: Tensor) -> Tensor:
    """`(members, outputs, rows)` twice, to `(members, rows)`."""
    errors = F.mse_loss(output, target, reduction="none")
    return errors.squeeze(1) if errors.shape[1] == 1 else errors.mean(1)


class Loss(nn.Module):
    """Squared error or cross-entropy of each row, and the penalties on the weights."""

    smoothing: Tensor | None
    sharpness: Tensor | None
    l1: Tensor | None
    l2: Tensor | None

    def __init__(self, members: Members, classify: bool) -> None:
        super().__init__()
        self.classify = classify
        as_penalty = members.shared["decay"] == "penalty"
        for name, values in {
            "smoothing": members.numbers("label_smoothing").view(-1, 1),
            "sharpness": members.numbers(lambda trial: trial["huber"] ** -2 if trial["huber"] else 0),
            "l1": members.numbers("l1").view(-1),
            "l2": members.numbers("weight_decay").view(-1) * as_penalty,
        }.items():
            self.register_buffer(name, values if values.any() else None, persistent=False)
        self.penalises = self.l1 is not None or self.l2 is not None

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        """`(members, outputs, rows)` and a batch's `y`, to `(members, rows)`."""
        if output.dtype.itemsize < 4:
            output = output.float()
        target = spread(target, output.shape[0])
        if not self.classify and self.sharpness is not None and self.training:
            # 2δ²(√(1 + e²/δ²) − 1), in a form that is exactly e² for a member without a δ.
            squares = (output - target.to(output.dtype)).square()
            return (2 * squares / ((1 + squares * self.sharpness.to(output.dtype)).sqrt() + 1)).mean(1)
        if not self.classify:
            return squared_error(output, target.to(output.dtype))
        log_probabilities = output.log_softmax(1)
        losses = F.nll_loss(log_probabilities, target, reduction="none")
        if self.smoothing is None or not self.training:
            return losses
        return torch.lerp(losses, -log_probabilities.mean(1), self.smoothing.to(losses.dtype))

    def penalty(self, weights: Sequence[Tensor]) -> Tensor:
        """l1·‖w‖₁ + weight_decay/2·‖w‖² as `(members,)`, whose gradient is an optimizer's decay."""
        total = weights[0].new_zeros(len(weights[0]))
        for weight in weights:
            if self.l1 is not None:
                total = total + self.l1.to(weight.dtype) * weight.abs().sum((1, 2))
            if self.l2 is not None:
                total = total + self.l2.to(weight.dtype) / 2 * weight.square().sum((1, 2))
        return total
