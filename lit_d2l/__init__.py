"""PyTorch Lightning modules for small models, with model selection built in.

Names are imported on first use, since torch and Lightning take seconds to load.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_d2l.callbacks.layer_statistics import LayerStatistics as LayerStatistics
    from lit_d2l.commands.estimators import TableClassifier as TableClassifier
    from lit_d2l.commands.estimators import TableRegressor as TableRegressor
    from lit_d2l.commands.exporting import export as export
    from lit_d2l.commands.model_files import load as load
    from lit_d2l.commands.studying import bias_variance_study as bias_variance_study
    from lit_d2l.commands.studying import capacity_study as capacity_study
    from lit_d2l.commands.studying import curve_study as curve_study
    from lit_d2l.commands.studying import gradients_study as gradients_study
    from lit_d2l.commands.studying import learning_study as learning_study
    from lit_d2l.commands.studying import lr_study as lr_study
    from lit_d2l.commands.training import cross_validate as cross_validate
    from lit_d2l.commands.training import fit as fit
    from lit_d2l.commands.tuning import tune as tune
    from lit_d2l.commands.using import predict as predict
    from lit_d2l.commands.using import test as test
    from lit_d2l.commands.using import validate as validate
    from lit_d2l.data.fashion_mnist import FashionMNISTDataModule as FashionMNISTDataModule
    from lit_d2l.data.hub import download as download
    from lit_d2l.data.kaggle_house import KaggleHouseDataModule as KaggleHouseDataModule
    from lit_d2l.data.linear import SyntheticLinearDataModule as SyntheticLinearDataModule
    from lit_d2l.data.polynomial import PolynomialDataModule as PolynomialDataModule
    from lit_d2l.data.table import TableDataModule as TableDataModule
    from lit_d2l.data.xor import XORDataModule as XORDataModule
    from lit_d2l.errors import DivergedError as DivergedError
    from lit_d2l.errors import UsageError as UsageError
    from lit_d2l.models.dropout import DropoutMLP as DropoutMLP
    from lit_d2l.models.log_rmse import LogRMSERegressor as LogRMSERegressor
    from lit_d2l.models.polynomial import PolynomialRegression as PolynomialRegression
    from lit_d2l.models.table import TableModel as TableModel
    from lit_d2l.models.weight_decay import WeightDecayRegression as WeightDecayRegression
    from lit_d2l.selection.settings import EarlyStopping as EarlyStopping

#: The classes that a checkpoint may name, and where they live.
BUILT_IN_CLASSES = {
    "PolynomialDataModule": "data.polynomial",
    "SyntheticLinearDataModule": "data.linear",
    "XORDataModule": "data.xor",
    "FashionMNISTDataModule": "data.fashion_mnist",
    "KaggleHouseDataModule": "data.kaggle_house",
    "TableDataModule": "data.table",
    "PolynomialRegression": "models.polynomial",
    "WeightDecayRegression": "models.weight_decay",
    "DropoutMLP": "models.dropout",
    "LogRMSERegressor": "models.log_rmse",
    "TableModel": "models.table",
}
_HOMES = {
    **BUILT_IN_CLASSES,
    "fit": "commands.training",
    "cross_validate": "commands.training",
    "validate": "commands.using",
    "test": "commands.using",
    "predict": "commands.using",
    "load": "commands.model_files",
    "tune": "commands.tuning",
    "export": "commands.exporting",
    "TableRegressor": "commands.estimators",
    "TableClassifier": "commands.estimators",
    "LayerStatistics": "callbacks.layer_statistics",
    "capacity_study": "commands.studying",
    "curve_study": "commands.studying",
    "learning_study": "commands.studying",
    "bias_variance_study": "commands.studying",
    "gradients_study": "commands.studying",
    "lr_study": "commands.studying",
    "download": "data.hub",
    "EarlyStopping": "selection.settings",
    "UsageError": "errors",
    "DivergedError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
