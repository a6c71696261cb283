"""Merging the variants of a model, and choosing each one's share."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn import functional as F

from lit_d2l.nn.members import spread


def blend_outputs(outputs: Tensor, shares: Tensor, classify: bool) -> Tensor:
    """`(members, outputs, rows)` and `(models, variants)` to `(models, outputs, rows)`.

    Classes are blended as probabilities, and come back as their logarithms.
    """
    values = (outputs.softmax(1) if classify else outputs).unflatten(0, shares.shape)
    blend = (values * shares[..., None, None]).sum(1)
    return blend.clamp(min=torch.finfo(blend.dtype).tiny).log() if classify else blend


def error_products(outputs: Tensor, target: Tensor, variants: int, real: Tensor | None = None) -> Tensor:
    """Each model's `(variants, variants)` sums over rows of one variant's error times another's.

    They give the squared error of any blend. `target` is a batch's `y`; `real` is 0 for padded rows.
    """
    outputs, target = outputs.double(), spread(target, len(outputs))
    if not target.is_floating_point():
        outputs, target = outputs.softmax(1), F.one_hot(target, outputs.shape[1]).mT
    errors = outputs - target
    if real is not None:
        errors = errors * spread(real, len(errors)).unsqueeze(1)
    by_variant = errors.flatten(1).unflatten(0, (-1, variants))
    return by_variant @ by_variant.mT


def best_shares(products: np.ndarray, rows: int, evenness: float) -> np.ndarray:
    """The shares, none negative and summing to 1, with the least squared error plus `evenness`·‖shares‖².

    The error is counted in rows of the best variant's, so that few rows leave the shares nearly equal.
    """
    # The floor keeps the matrix positive definite where one variant is perfect.
    count, least = len(products), max(products.diagonal().min(), 1e-9 * products.diagonal().max())
    if not (np.isfinite(products).all() and least > 0):
        return np.full(count, 1 / count)
    # The minimiser of v'Av - 2·sum(v) over v ≥ 0 is a multiple of that of w'Aw over the simplex.
    lower = np.linalg.cholesky(products * (rows / least) + evenness * np.eye(count))
    shares, _ = nnls(lower.T, np.linalg.solve(lower, np.ones(count)))
    return shares / shares.sum()
