"""The shares of a delivered blend. It is scored on no row, so all of them may decide its shares."""

import dataclasses

import numpy as np
import torch

from lit_d2l.nn.blending import best_shares, error_products
from lit_d2l.selection.outcome import Outcome
from lit_d2l.selection.predictor import Predictor

_EVENNESS = 2.0
_MOST_ROWS = 20_000
_FITS_AT_ONCE = 64


@torch.no_grad()
def held_out_shares(outcome: Outcome) -> np.ndarray:
    """Each variant's share in the blend that best predicts the scored rows."""
    job, fits = outcome.job, outcome.fits
    stride = 1 + sum(len(fit.split.scored) for fit in fits) // _MOST_ROWS
    products, rows = [], 0
    for start in range(0, len(fits), _FITS_AT_ONCE):
        some = fits[start : start + _FITS_AT_ONCE]
        predictor = Predictor.of(job, some)
        splits = [dataclasses.replace(fit.split, watch=fit.split.scored[::stride]) for fit in some]
        data = job.data.feeding(splits, "stack", predictor.rows_at_once)
        data.statistics, module = predictor.statistics, predictor.module
        for batch in data.val_dataloader():
            real = None if batch.weight is None else batch.weight > 0
            outputs = module.member_outputs(batch.x)
            products.append(error_products(outputs, batch.y, module.members.variants, real).sum(0))
            rows += sum(batch.sizes)
    return best_shares(torch.stack(products).sum(0).numpy(), rows, _EVENNESS)


def with_shares(outcome: Outcome, shares: np.ndarray) -> Outcome:
    blend = torch.from_numpy(shares).float()
    fits = [dataclasses.replace(fit, weights={**fit.weights, "blend": blend}) for fit in outcome.fits]
    return dataclasses.replace(outcome, fits=fits)
