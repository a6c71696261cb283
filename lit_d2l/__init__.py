"""PyTorch Lightning modules for small models, with model selection built in.

Names are imported on first use, since torch and Lightning take seconds to load.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_d2l.api.comparing import compare as compare
    from lit_d2l.api.estimators import TableClassifier as TableClassifier
    from lit_d2l.api.estimators import TableRegressor as TableRegressor
    from lit_d2l.api.exporting import export as export
    from lit_d2l.api.fitting import cross_validate as cross_validate
    from lit_d2l.api.fitting import fit as fit
    from lit_d2l.api.predicting import predict as predict
    from lit_d2l.api.scoring import test as test
    from lit_d2l.api.scoring import validate as validate
    from lit_d2l.api.studying import bias_variance_study as bias_variance_study
    from lit_d2l.api.studying import capacity_study as capacity_study
    from lit_d2l.api.studying import curve_study as curve_study
    from lit_d2l.api.studying import gradients_study as gradients_study
    from lit_d2l.api.studying import learning_study as learning_study
    from lit_d2l.api.studying import lr_study as lr_study
    from lit_d2l.api.tuning import tune as tune
    from lit_d2l.callbacks.layer_statistics import LayerStatistics as LayerStatistics
    from lit_d2l.data.fashion_mnist import FashionMNISTDataModule as FashionMNISTDataModule
    from lit_d2l.data.hub import download as download
    from lit_d2l.data.kaggle_house import KaggleHouseDataModule as KaggleHouseDataModule
    from lit_d2l.data.linear import SyntheticLinearDataModule as SyntheticLinearDataModule
    from lit_d2l.data.polynomial import PolynomialDataModule as PolynomialDataModule
    from lit_d2l.data.table import TableDataModule as TableDataModule
    from lit_d2l.data.xor import XORDataModule as XORDataModule
    from lit_d2l.errors import DivergedError as DivergedError
    from lit_d2l.errors import RangeWarning as RangeWarning
    from lit_d2l.errors import UsageError as UsageError
    from lit_d2l.models.dropout import DropoutMLP as DropoutMLP
    from lit_d2l.models.log_rmse import LogRMSERegressor as LogRMSERegressor
    from lit_d2l.models.polynomial import PolynomialRegression as PolynomialRegression
    from lit_d2l.models.table import TableModel as TableModel
    from lit_d2l.models.weight_decay import WeightDecayRegression as WeightDecayRegression
    from lit_d2l.recipe import EarlyStopping as EarlyStopping
    from lit_d2l.runs.model_files import load as load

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
    "fit": "api.fitting",
    "cross_validate": "api.fitting",
    "validate": "api.scoring",
    "test": "api.scoring",
    "predict": "api.predicting",
    "load": "runs.model_files",
    "tune": "api.tuning",
    "compare": "api.comparing",
    "export": "api.exporting",
    "TableRegressor": "api.estimators",
    "TableClassifier": "api.estimators",
    "LayerStatistics": "callbacks.layer_statistics",
    "capacity_study": "api.studying",
    "curve_study": "api.studying",
    "learning_study": "api.studying",
    "bias_variance_study": "api.studying",
    "gradients_study": "api.studying",
    "lr_study": "api.studying",
    "download": "data.hub",
    "EarlyStopping": "recipe",
    "UsageError": "errors",
    "DivergedError": "errors",
    "RangeWarning": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
