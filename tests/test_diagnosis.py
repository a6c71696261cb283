from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from own import Net, line
from sklearn.datasets import load_diabetes
from torch import nn

import lit_d2l
from lit_d2l import PolynomialDataModule, PolynomialRegression, TableDataModule, TableModel
from lit_d2l.report.leaks import likely_leaks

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


def table(rows, seed=0):
    """Three columns, of which `a` moves the target, and a generator for more."""
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(draw.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return frame.assign(y=frame["a"] + draw.normal(size=rows) / 2), draw


def fitted(frame, model=TableModel, **options):
    return lit_d2l.fit(model, TableDataModule(frame, "y", **options)).metrics


@pytest.mark.parametrize(
    ("fault", "verdict", "flag"),
    [
        ("--model.lr 0.3", "learning_rate_too_high", "--model.lr"),
        ("--model.lr 0.00005", "learning_rate_too_low", "--model.lr"),
        ("--model.shrink 2000", "underfitting", "--model.shrink"),
        ("--model.depth 0", "underfitting", "--model.depth"),
        ("--trainer.max_epochs 2", "still_improving", "--trainer.max_epochs"),
    ],
)
def test_the_first_advice_undoes_what_keeps_a_table_from_being_learned(cli, metrics, fault, verdict, flag):
    frame, draw = table(400)
    frame.assign(y=np.sin(2 * frame["a"]) + frame["b"] * frame["c"] + draw.normal(size=400) / 5).to_csv(
        "wave.csv", index=False
    )
    line = f"fit --config table --data.path wave.csv --data.target y {fault}"
    cli(f"{line} --out before")
    before = metrics("before")
    assert (before["diagnosis"], before["advice"][0].split()[0]) == (verdict, flag)
    cli(f"{line} {before['advice'][0]} --out after")
    assert metrics("after")["val/mse"] < 0.9 * before["val/mse"]
    # The trees make up for part of the fault, so the nets show the whole gain.
    was, now = (
        next(row["score"] for row in metrics(run)["leaderboard"] if row["model"] == "nets")
        for run in ("before", "after")
    )
    assert now**2 < 0.7 * was**2


class ReluNet(Net):
    def __init__(self, lr: float):
        super().__init__(lr)
        self.layers = nn.Sequential(
            nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


def test_a_users_net_that_large_steps_have_ruined_is_not_called_too_small():
    for seed in range(3):
        metrics = lit_d2l.fit(partial(ReluNet, lr=0.5), line(400, seed), trainer={"max_epochs": 20}).metrics
        assert (metrics["diagnosis"], metrics["advice"][0]) == ("learning_rate_too_high", "--model.lr 0.1")


@pytest.mark.parametrize("classes", [False, True])
def test_pure_noise_gets_no_advice(classes):
    for seed in range(2):
        frame, draw = table(200, seed)
        metrics = fitted(frame.assign(y=draw.random(200) < 0.5 if classes else draw.normal(size=200)))
        assert (metrics["diagnosis"], metrics["advice"]) == ("cannot_tell", [])


def test_a_model_is_not_healthy_while_the_score_that_counts_is_a_constants():
    frame, draw = table(1500)
    frame["y"] = draw.random(1500) < np.where(frame["a"] > 0, 0.3, 0.005)
    assert fitted(frame)["diagnosis"] == "class_rarely_predicted"
    assert fitted(frame, metric="balanced_accuracy")["diagnosis"] == "healthy"
    assert fitted(frame, metric="accuracy")["diagnosis"] == "cannot_tell"


def test_drift_is_not_taken_for_overfitting():
    frame, draw = table(400)
    frame["date"] = pd.date_range("2020-01-01", periods=400)
    assert fitted(frame, time="date")["diagnosis"] == "healthy"
    metrics = fitted(frame.assign(y=frame["y"] + draw.normal(size=400).cumsum()), time="date")
    assert (metrics["diagnosis"], metrics["advice"]) == ("cannot_tell", [])
    assert "drifts" in metrics["evidence"]


@pytest.mark.parametrize(
    ("name", "cell", "advice"),
    [
        (
            "size",
            lambda n, v: f"{v}" if n % 5 else f"ask {n}",
            """--data.numbers '["size"]' --data.junk missing""",
        ),
        ("size_id", lambda n, v: v, """--data.numbers '["size_id"]'"""),
        ("remark", lambda n, v: f"lot/{n}/{'large' if v > 500 else 'small'}", "'large'"),
    ],
)
def test_a_dropped_column_is_named_only_if_it_matters(name, cell, advice):
    frame, draw = table(300)
    sizes = draw.permutation(1000)[:300]
    frame[name] = [cell(n, size) for n, size in enumerate(sizes)]
    assert fitted(frame)["diagnosis"] == "healthy"
    metrics = fitted(frame.assign(y=frame["y"] + sizes / 150))
    assert metrics["diagnosis"] == "column_left_out"
    assert repr(name) in metrics["evidence"]
    assert advice in metrics["advice"][0]


def test_numbers_read_as_categories_are_named_only_if_they_matter():
    frame, draw = table(600)
    sizes = draw.integers(1000, size=600)
    frame["size"] = [f"{size}" if n % 5 else f"ask {size}" for n, size in enumerate(sizes)]
    assert fitted(frame)["diagnosis"] != "column_left_out"
    metrics = fitted(frame.assign(y=frame["y"] + sizes / 150))
    assert metrics["diagnosis"] == "column_left_out"
    assert "categories" in metrics["evidence"]
    assert metrics["advice"][0] == """--data.numbers '["size"]' --data.junk missing"""


def test_an_id_that_only_tells_how_the_file_was_sorted_is_not_asked_for():
    frame = table(300)[0].sort_values("y").assign(id=range(300))
    assert fitted(frame)["diagnosis"] == "healthy"


def test_a_strong_cause_is_no_leak_and_a_restated_target_is_one():
    frame, draw = table(800)
    frame["area"], frame["rooms"] = draw.uniform(30, 200, 800), draw.integers(1, 7, 800)
    for cause in (frame["area"], 50 * frame["rooms"]):
        y = cause + 3 * draw.normal(size=800)
        assert likely_leaks(TableDataModule(frame.assign(y=y / 2), "y")) == []
    y = frame["y"]
    frame = frame.assign(estimate=y + draw.normal(size=800) / 20, band=np.floor(y), cents=100 * y)
    assert likely_leaks(TableDataModule(frame, "y")) == ["estimate", "band", "cents"]
