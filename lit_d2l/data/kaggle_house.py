"""Kaggle's house prices: the Ames housing data of Dean De Cock."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

from lit_d2l.data import hub
from lit_d2l.data.base import BatchSize
from lit_d2l.data.settings import HouseSettings
from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables import Source


class KaggleHouseDataModule(TableDataModule):
    """A preset of `TableDataModule` that finds the two files by itself."""

    def __init__(
        self,
        root: str | None = None,
        target: str = "SalePrice",
        metric: str | Callable[..., Any] | None = "log_rmse",
        features: Literal["robust", "plain", "raw"] = "plain",
        scale_target: bool = False,
        batch_size: BatchSize = 64,
        **settings: Unpack[HouseSettings],
    ) -> None:
        """Where the files are.

        Args:
            root: The data folder; by default $LIT_D2L_DATA or the user's cache.
            target: The column to predict.
            metric: The score that counts.
            features: The textbook's are "plain"; "raw" are not standardised; "robust" suit `TableModel`.
            scale_target: Train on a standardised log price, not on dollars as the textbook does.
            batch_size: Rows in a training batch, or "full".
        """
        super().__init__(
            target=target,
            metric=metric,
            features=features,
            scale_target=scale_target,
            batch_size=batch_size,
            **settings,
        )

    def source(self) -> Source:
        return hub.fetch("kaggle_house_train", self.hparams["root"]) if self._path is None else self._path

    def test_source(self) -> Source:
        return (
            hub.fetch("kaggle_house_test", self.hparams["root"])
            if self._test_path is None
            else self._test_path
        )
