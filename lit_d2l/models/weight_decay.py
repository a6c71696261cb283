"""Weight decay: a linear model with ten times more weights than rows."""

from typing import Any

from lit_d2l.models.base import MemberModule
from lit_d2l.nn.initialisers import Init


class WeightDecayRegression(MemberModule):
    """A linear model whose weights start large, so that only decay can make the idle ones small."""

    def __init__(
        self,
        lr: float = 0.003,
        weight_decay: float = 3.0,
        init: Init = "normal",
        init_std: float = 1.0,
        **settings: Any,
    ) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, init=init, init_std=init_std, **settings)
