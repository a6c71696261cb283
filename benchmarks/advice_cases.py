"""Runs with a known fault, or none. A seed draws each one's table, command and size of fault."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import advice_data as tables
import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import lit_d2l

_UNSEEN_ROWS = 2000


class Net(LightningModule):
    """A module as a user would write it."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        lr: float,
        width: int,
        weight_decay: float,
        deep: bool = False,
        sgd: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        second = [nn.Linear(width, width), nn.ReLU()] if deep else []
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), *second, nn.Linear(width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        x, y = batch
        return (nn.functional.mse_loss if y.is_floating_point() else nn.functional.cross_entropy)(self(x), y)

    def validation_step(self, batch: list[Tensor], _: int) -> None:
        self.log("val_loss", self.training_step(batch, _))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        kind = torch.optim.SGD if self.hparams["sgd"] else torch.optim.Adam
        return kind(self.parameters(), self.hparams["lr"], weight_decay=self.hparams["weight_decay"])


@dataclass
class Case:
    """`unseen` is a frame, or inputs and targets. `settings` are dotted, and hold the fault."""

    fault: str
    table: str
    model: Any
    data: Any
    unseen: Any
    settings: dict[str, Any] = field(default_factory=dict)
    command: str = "cv"
    seed: int = 0


# A pair of floats is a range to draw from, evenly in its logarithm. A pair of whole numbers likewise.
Faults = list[tuple[str, dict[str, Any]]]
_UNRESTRAINED = {"model.variants": 1, "model.shrink": 0, "model.dropout": 0, "model.column_l1": 0}
TABLE_FAULTS: Faults = [
    ("none", {}),
    ("rate too high", {"model.lr": (0.15, 0.8)}),
    ("rate too low", {"model.lr": (1e-5, 5e-4)}),
    ("too few epochs", {"trainer.max_epochs": (1, 7)}),
    ("too small", {"model.width": (1, 3), "data.ramps": 0}),
    ("too small", {"model.depth": 0, "data.features": "plain"}),
    ("too large", {**_UNRESTRAINED, "model.width": (96, 160)}),
    ("too much decay", {"model.shrink": (300.0, 3000.0)}),
    ("too much decay", {"model.weight_decay": (3.0, 30.0)}),
    ("too much dropout", {"model.dropout": (0.85, 0.97), "model.variants": 1}),
    ("too little decay", _UNRESTRAINED),
]
OWN_SETTINGS = {"lr": 0.003, "width": 32, "weight_decay": 0.003}
OWN_FAULTS: Faults = [
    ("none", {}),
    ("rate too high", {"model.lr": (0.1, 2.0)}),
    ("rate too high", {"model.lr": (0.05, 0.5), "model.deep": True, "model.weight_decay": 0.0}),
    ("rate too high", {"model.lr": (0.2, 1.0), "model.sgd": True}),
    ("rate too low", {"model.lr": (3e-6, 1e-4)}),
    ("rate too low", {"model.lr": (1e-4, 2e-3), "model.sgd": True, "model.deep": True}),
    ("too few epochs", {"trainer.max_epochs": (2, 8)}),
    ("too small", {"model.width": (1, 3), "model.lr": 0.01}),
    ("too large", {"model.width": (200, 500), "model.weight_decay": 0.0, "trainer.max_epochs": 100}),
    ("too much decay", {"model.weight_decay": (0.2, 2.0)}),
    ("tiny batches", {"data.batch_size": (1, 3), "model.lr": 0.02, "trainer.max_epochs": 10}),
]
_POLYNOMIAL = lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule
_DECAY = lit_d2l.WeightDecayRegression, lit_d2l.SyntheticLinearDataModule
_XOR = partial(lit_d2l.DropoutMLP, depth=1, width=16, dropout=0.0), lit_d2l.XORDataModule
TEXTBOOK_FAULTS = [
    (_POLYNOMIAL, "none", {}),
    (_POLYNOMIAL, "too small", {"data.features": (2, 4)}),
    (_POLYNOMIAL, "too large", {"data.features": (14, 21), "model.solver": "exact"}),
    (_POLYNOMIAL, "too few epochs", {"trainer.max_epochs": (8, 40)}),
    (_POLYNOMIAL, "too much decay", {"model.weight_decay": (0.3, 3.0), "trainer.max_epochs": 150}),
    (_POLYNOMIAL, "rate too high", {"model.optimizer": "rmsprop", "model.lr": (0.3, 2.0)}),
    (_DECAY, "none", {}),
    (_DECAY, "too little decay", {"model.weight_decay": (0.01, 0.5)}),
    (_XOR, "none", {"trainer.max_epochs": 100}),
    (_XOR, "too small", {"model.depth": 0, "trainer.max_epochs": 40}),
    (_XOR, "rate too low", {"model.lr": (1e-4, 5e-3), "trainer.max_epochs": 40}),
    (_XOR, "rate too high", {"model.lr": (8.0, 30.0), "trainer.max_epochs": 40}),
]
#: The fault is in the data, and the model is as it comes.
DATA_FAULTS: list[tuple[str, tables.Maker, dict[str, Any]]] = [
    *[("pure noise", tables.noise, {})] * 4,
    *[("drift", tables.drifting, {"data.time": "date"})] * 4,
    *[("strong column", tables.priced, {})] * 2,
    *[("leak", tables.leaking, {})] * 2,
    ("dropped column", tables.hiding("mixed"), {}),
    ("encoded column", tables.hiding("prose"), {}),
    ("dropped column", tables.hiding("code"), {}),
    ("dropped column", tables.hiding("id"), {}),
    ("encoded column", tables.hiding("levels"), {}),
]


def _drawn(settings: dict[str, Any], draw: Generator) -> dict[str, Any]:
    def value(low: Any, high: Any) -> Any:
        return type(low)(float(f"{np.exp(draw.uniform(np.log(low), np.log(high))):.3g}"))

    return {name: value(*each) if isinstance(each, tuple) else each for name, each in settings.items()}


def _divided(make: tables.Maker, draw: Generator, rows: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = rows or int(draw.integers(200, 900))
    frame = make(draw, rows + (rows // 4 if make is tables.drifting else _UNSEEN_ROWS)).reset_index(drop=True)
    rows = rows if len(frame) > 1.2 * rows else len(frame) * 2 // 3
    return frame[:rows], frame[rows:]


def _on_table(fault: str, name: str, make: tables.Maker, draw: Generator) -> Case:
    seen, unseen = _divided(make, draw, 2000 * (fault in ("dropped column", "encoded column")))
    return Case(fault, name, lit_d2l.TableModel, lit_d2l.TableDataModule(seen, "y"), unseen)


def _standardised(table: pd.DataFrame) -> Tensor:
    return torch.tensor(((table - table.mean()) / table.std()).fillna(0).to_numpy(np.float32))


def _on_tensors(fault: str, name: str, make: tables.Maker, draw: Generator) -> Case:
    seen, unseen = _divided(make, draw)
    frame, count = pd.concat([seen, unseen]), len(seen)
    target = frame.pop("y")
    x = _standardised(pd.get_dummies(frame.drop(columns="customerID", errors="ignore"), dtype=float))
    is_number = pd.api.types.is_numeric_dtype(target)
    y = _standardised(target.to_frame()) if is_number else torch.tensor(target.factorize()[0])
    model = partial(Net, inputs=x.shape[1], outputs=1 if is_number else target.nunique(), **OWN_SETTINGS)
    data = TensorDataset(x[:count], y[:count])
    return Case(fault, name, model, data, (x[count:], y[count:]), {"trainer.max_epochs": 40})


def cases(makers: dict[str, tables.Maker], seed: int) -> Iterator[Case]:
    draw = np.random.default_rng(seed)

    def finished(case: Case, settings: dict[str, Any], commands: list[str]) -> Case:
        case.settings |= _drawn(settings, draw)
        case.command, case.seed = str(draw.choice(commands)), int(draw.integers(1000))
        return case

    for make_case, faults in ((_on_table, TABLE_FAULTS), (_on_tensors, OWN_FAULTS)):
        for fault, settings in faults:
            for name in draw.choice(list(makers), 4 if fault == "none" else 2, replace=False):
                case = make_case(fault, str(name), makers[name], draw)
                yield finished(case, settings, ["fit", "cv", "cv"] + ["tune"] * (fault == "none"))
    for fault, make, settings in DATA_FAULTS:
        yield finished(_on_table(fault, "generated", make, draw), settings, ["fit", "cv"] * 2 + ["tune"])
    for (model, data), fault, settings in TEXTBOOK_FAULTS:
        case = finished(Case(fault, data.__name__, model, data, None), settings, ["fit", "fit", "cv"])
        yield case
