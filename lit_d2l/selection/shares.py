"""The shares of a delivered blend. It is scored on no row, so all of them may decide its shares."""

import copy
import dataclasses

import numpy as np
import torch

from lit_d2l.learners.outcome import Outcome
from lit_d2l.models.blending import best_shares, error_products

_EVENNESS = 2.0
_MOST_ROWS = 20_000


def held_out_shares(outcome: Outcome) -> np.ndarray:
    """Each variant's share in the blend that best predicts the scored rows."""
    stride = 1 + sum(len(member.split.scored) for member in outcome.members) // _MOST_ROWS
    found = [
        error_products(
            m.model.module, map(m.model.finished, outcome.recipe.data.read_rows(m.split.scored[::stride]))
        )
        for m in outcome.members
    ]
    return best_shares(
        np.sum([products for products, _ in found], 0), sum(rows for _, rows in found), _EVENNESS
    )


def with_shares(outcome: Outcome, shares: np.ndarray) -> Outcome:
    members = [dataclasses.replace(member, model=copy.copy(member.model)) for member in outcome.members]
    for member in members:
        member.model.module = copy.deepcopy(member.model.module)
        member.model.module.net.blend.copy_(torch.from_numpy(shares))
    return dataclasses.replace(outcome, members=members)
