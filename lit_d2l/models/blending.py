"""Choosing each variant's share in a blend."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from scipy.optimize import nnls
from torch import Tensor
from torch.nn import functional as F

#: Validation rows are few, so their verdict on the variants is taken with caution.
_EVENNESS = 10.0


class FitShares(Callback):
    """Fits the shares to the validation rows, for each checkpoint and once training has ended."""

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if isinstance(loader := trainer.val_dataloaders, Iterable) and loader:
            self.apply(module, loader)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        is_training = trainer.state.fn == "fit" and not trainer.state.finished
        if is_training and isinstance(loader := trainer.val_dataloaders, Iterable) and loader:
            checkpoint["training_shares"] = module.net.blend.clone()
            checkpoint["state_dict"]["net.blend"] = _fitted(module, loader)

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and "training_shares" in checkpoint:  # so that the curves go on unbroken
            module.net.blend.copy_(checkpoint["training_shares"])

    def apply(self, module: Any, batches: Iterable[Any]) -> None:
        module.net.blend.copy_(_fitted(module, batches))


def _fitted(module: Any, batches: Iterable[Any]) -> Tensor:
    return module.net.blend.new_tensor(best_shares(*error_products(module, batches), _EVENNESS))


@torch.no_grad()
def error_products(module: Any, batches: Iterable[Any]) -> tuple[np.ndarray, int]:
    """The `(variants, variants)` sums of one variant's error times another's, and the count of rows.

    They give the squared error of any blend.
    """
    products, rows, mode = 0, 0, module.training
    module.eval()
    for x, y in batches:
        outputs: Tensor = module.net.each(module.as_input(x.to(module.device))).cpu().double()
        y = y.cpu()
        if module.task.classify:
            outputs, y = outputs.softmax(1), F.one_hot(y.flatten().long(), outputs.shape[1])
        errors = (outputs - y.reshape(len(y), -1).T).flatten(1)
        products, rows = products + (errors @ errors.T).numpy(), rows + len(y)
    module.train(mode)
    return np.asarray(products), rows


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
