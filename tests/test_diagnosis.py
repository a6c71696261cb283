import numpy as np
import pandas as pd
import pytest
from own import Net, line
from sklearn.datasets import load_diabetes

import lit_d2l
from lit_d2l import PolynomialDataModule, PolynomialRegression, TableDataModule, TableModel

SHORT = {"trainer": {"max_epochs": 50}}
UNSTOPPED = {"early_stopping": None}
#: For each verdict: the run that provokes it, and on how many of ten seeds it must.
RUNS = {
    "healthy": (PolynomialRegression, PolynomialDataModule, {}, 9),
    "underfitting": (PolynomialRegression, PolynomialDataModule(features=2), {}, 9),
    "overfitting": (
        lit_d2l.WeightDecayRegression(weight_decay=0),
        lit_d2l.SyntheticLinearDataModule,
        UNSTOPPED,
        9,
    ),
    "still_improving": (PolynomialRegression, PolynomialDataModule, {"trainer": {"max_epochs": 30}}, 8),
    "learning_rate_too_low": (PolynomialRegression(lr=1e-5), PolynomialDataModule, SHORT, 8),
    "learning_rate_too_high": (
        PolynomialRegression(lr=0.3, optimizer="rmsprop"),
        PolynomialDataModule,
        SHORT,
        8,
    ),
    "batch_too_small": (
        PolynomialRegression(lr=0.1, optimizer="adam"),
        PolynomialDataModule(batch_size=1),
        SHORT | UNSTOPPED,
        8,
    ),
    "cannot_tell": (PolynomialRegression, PolynomialDataModule(weights=[5.0], noise=1.0), {}, 8),
}


@pytest.mark.parametrize("verdict", RUNS)
def test_each_verdict_has_a_run_that_provokes_it(verdict):
    model, data, options, least = RUNS[verdict]
    verdicts = [lit_d2l.fit(model, data, seed=seed, **options).metrics["diagnosis"] for seed in range(10)]
    assert verdicts.count(verdict) >= least, verdicts


def test_a_real_table_is_overfitted_without_restraints():
    data = TableDataModule(load_diabetes(as_frame=True).frame, "target")
    free = TableModel(variants=1, shrink=0, dropout=0, column_l1=0)
    assert lit_d2l.cross_validate(free, data).metrics["diagnosis"] == "overfitting"
    assert lit_d2l.cross_validate(TableModel, data).metrics["diagnosis"] == "healthy"


def test_a_real_table_is_underfitted_by_a_linear_model(real_file):
    data = TableDataModule(real_file("seoul_bike.csv"), "Rented Bike Count", features="plain")
    assert lit_d2l.fit(TableModel(depth=0, solver="exact"), data).metrics["diagnosis"] == "underfitting"


def test_the_advice_cures_the_fault(cli, metrics):
    line = "fit --config polynomial_underfit"
    assert "try --data.features 4" in cli(f"{line} --out before").out
    cli(f"{line} {metrics('before')['advice'][0]} --out after")
    assert metrics("after")["val/mse"] < metrics("before")["val/mse"] / 10


def test_a_users_module_gets_a_verdict_too():
    slow, fine = (lit_d2l.fit(Net(lr=lr), line(), trainer={"max_epochs": 20}) for lr in (1e-5, 0.05))
    assert (slow.metrics["diagnosis"], fine.metrics["diagnosis"]) == ("learning_rate_too_low", "healthy")


@pytest.mark.parametrize("classes", [False, True])
def test_a_column_that_gives_the_target_away_is_named(classes):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "noise"])
    frame["y"] = frame["a"] + frame["b"] > 0 if classes else frame["a"] + frame["b"]
    frame["invoice"] = np.where(frame["y"], "sent", "none") if classes else np.exp(frame["y"]).round(1)
    result = lit_d2l.fit(TableModel, TableDataModule(frame, "y"), trainer={"max_epochs": 1})
    assert result.metrics["likely_leaks"] == ["invoice"]


def test_a_constant_target_is_no_fault_of_the_rate():
    data = TableDataModule(pd.DataFrame({"x": range(60), "y": 1.5}), "y")
    result = lit_d2l.cross_validate(TableModel, data, 2, trainer={"max_epochs": 6})
    assert (result.metrics["diagnosis"], result.notes) == ("cannot_tell", [])
