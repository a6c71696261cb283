"""Under- and overfitting: a linear model of polynomial features."""

from typing import Any

from lit_d2l.models.base import MemberModule


class PolynomialRegression(MemberModule):
    """A linear model with no bias, since the first feature is the constant 1."""

    epochs = 400
    patience = 50  # the small weights settle slowly, under SGD's noise

    def __init__(self, bias: bool = False, **settings: Any) -> None:
        super().__init__(bias=bias, **settings)
