"""Each model's share in a blend, and the blend's calibration, by the task's own loss on held-out rows."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from lit_d2l.learners.outcome import Outcome
from lit_d2l.metrics import BY_ROW, mean_of_rows
from lit_d2l.models.blending import best_shares, error_products
from lit_d2l.predictors.calibration import SMALLEST, Calibration
from lit_d2l.task import Task

_EVENNESS = 2.0
_MOST_ROWS, _MOST_CELLS = 20_000, 200_000
#: The priors, which keep a few rows from moving anything far: the standard deviation of a share from its
#: usual value, and of the calibration's sharpness and offsets.
_SHARE_DOUBT, _CALIBRATION_DOUBT = 0.25, 0.25
_LEAST_SHARPNESS = 0.05  # at 0, the order of the rows would be lost


def fit_shares(
    values: Sequence[Tensor],
    target: Tensor,
    task: Task,
    usual: np.ndarray,
    calibrates: bool,
    weights: Tensor | None = None,
) -> tuple[np.ndarray, Calibration | None]:
    """The most probable ones, given each model's `(rows, outputs)` and the `usual` shares."""
    stride = 1 + len(target) * task.outputs // _MOST_CELLS
    each, target = (
        torch.tensor(np.asarray(t)) for t in (torch.stack(list(values))[:, ::stride], target[::stride])
    )
    count, rows = len(usual), len(target)
    weights = None if weights is None else torch.tensor(np.asarray(weights[::stride]))
    if not rows or (count == 1 and not calibrates):
        return usual, None
    name = "log_loss" if task.classify else task.metric if task.metric in ("mae", "log_rmse") else "mse"
    base = each[0].mean(0).clamp(min=SMALLEST).log() if calibrates else None

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the logarithm of the posterior, for each row."""
        with torch.inference_mode(False), torch.enable_grad():
            free = torch.tensor(point, requires_grad=True)
            shares, changes = free[:count], free[count:]
            mixed = torch.tensordot(shares, each, 1)
            if base is not None:  # a sharpness near 0 leaves the classes' own shares
                evidence = mixed.clamp(min=SMALLEST).log() - base
                mixed = (base + (1 + changes[0]) * evidence + changes[1:]).softmax(1)
            error = mean_of_rows(BY_ROW[name](mixed, target, task), weights)
            if not task.classify:  # the noise has an unknown scale
                error = error.clamp(min=1e-300).log() / (1 if name == "mae" else 2)
            doubts = torch.cat(
                [(shares - torch.from_numpy(usual)) / _SHARE_DOUBT, changes / _CALIBRATION_DOUBT]
            )
            total = error + doubts.square().sum() / (2 * rows)
            return total.item(), torch.autograd.grad(total, free)[0].numpy()

    start = np.append(usual, np.zeros(calibrates * (1 + task.outputs)))
    is_share = (np.arange(len(start)) < count).astype(float)
    bounds = ([(0, 1)] * count + [(_LEAST_SHARPNESS - 1, None)] + [(None, None)] * task.outputs)[: len(start)]
    whole = {"type": "eq", "fun": lambda point: point @ is_share - 1, "jac": lambda _: is_share}
    point = minimize(loss, start, jac=True, method="SLSQP", bounds=bounds, constraints=whole, tol=1e-8).x
    point = point if np.isfinite(point).all() else start
    shares, changes = point[:count].clip(min=0), point[count:]
    if base is None:
        return shares / shares.sum(), None
    return shares / shares.sum(), Calibration(
        float(1 + changes[0]), (changes[1:] - changes[0] * base.numpy()).tolist()
    )


@torch.no_grad()
def held_out_shares(outcome: Outcome) -> np.ndarray:
    """The variants' shares that best predict the scored rows. They are for delivery, not for scoring."""
    stride, task = 1 + sum(len(member.split.scored) for member in outcome.members) // _MOST_ROWS, outcome.task
    data = outcome.recipe.data
    batches = [
        (
            m.model.module,
            list(map(m.model.finished, data.read_rows(data.by_weight(m.split.scored)[::stride]))),
        )
        for m in outcome.members
    ]
    if task is None or not task.classify or outcome.recipe.task is None or data.of_format_1:
        found = [error_products(*each) for each in batches]
        return best_shares(
            np.sum([products for products, _ in found], 0), sum(n for _, n in found), _EVENNESS
        )
    logits = torch.cat(
        [module.net.each(module.as_input(x)).cpu() for module, own in batches for x, _ in own], 2
    )
    target, even = (
        torch.cat([y.cpu() for _, own in batches for _, y in own]),
        np.full(len(logits), 1 / len(logits)),
    )
    return fit_shares(logits.double().softmax(1).mT.unbind(), target, task, even, calibrates=True)[0]


def with_shares(outcome: Outcome, shares: np.ndarray) -> Outcome:
    members = [dataclasses.replace(member, model=copy.copy(member.model)) for member in outcome.members]
    for member in members:
        member.model.module = copy.deepcopy(member.model.module)
        member.model.module.net.blend.copy_(torch.from_numpy(shares))
    return dataclasses.replace(outcome, members=members)
