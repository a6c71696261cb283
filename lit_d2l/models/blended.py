"""A module whose model is a blend of variants, with shares fitted to its validation rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_d2l.models.base import MemberModule
from lit_d2l.nn.batch import Batch
from lit_d2l.nn.blending import best_shares, error_products
from lit_d2l.nn.members import spread

#: Validation rows are few, so their verdict on the variants is taken with caution.
_EVENNESS = 10.0


class BlendedModule(MemberModule):
    """Scores the blend, not its variants. Each validation during training sets the shares for the next."""

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._products: list[Tensor] = []
        self._watched_rows: Any = 0

    def evaluate(self, stage: str, batch: Batch) -> None:
        def as_their_blend(_net: Any, _inputs: Any, outputs: Tensor) -> Tensor:
            if self.fits_blend and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
                real = None if batch.weight is None else batch.weight > 0
                self._products.append(error_products(outputs, batch.y, self.members.variants, real))
                self._watched_rows += np.array(batch.sizes if real is None else real.sum(1).tolist())
            return spread(self.blended(outputs), len(outputs))

        with self.net.register_forward_hook(as_their_blend):
            super().evaluate(stage, batch)

    def finish_evaluation(self, stage: str) -> None:
        super().finish_evaluation(stage)
        if not self._products:
            return
        products = self._over_ranks(torch.stack(self._products).sum(0).cpu().numpy())
        rows = self._over_ranks(self._watched_rows.astype(float)) * self.trainer.world_size
        by_model = zip(products, rows.repeat(len(products) // len(rows)), strict=True)
        self.blend.copy_(torch.from_numpy(np.concatenate([best_shares(*m, _EVENNESS) for m in by_model])))
        self._products, self._watched_rows = [], 0
