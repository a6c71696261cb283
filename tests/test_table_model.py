import numpy as np
import pandas as pd
import pytest
from samples import prices, shop
from sklearn import metrics as sklearn_metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

import lit_d2l
from lit_d2l import TableDataModule, TableModel, UsageError, cross_validate

QUICK = {"folds": 2, "trainer": {"max_epochs": 15}}


@pytest.mark.parametrize(
    ("truth", "noise", "peer"),
    [
        (lambda x: x[:, :3].sum(1), 1.0, RidgeCV),
        (
            lambda x: 3.0 * ((x[:, 0] > 0.3) & (x[:, 1] < 0)) + (x[:, 2] > 1),
            0.3,
            HistGradientBoostingRegressor,
        ),
    ],
    ids=["smooth", "sharp"],
)
def test_the_default_blend_keeps_up_with_the_right_specialist(truth, noise, peer):
    generator = np.random.default_rng(0)
    x = pd.DataFrame(generator.normal(size=(3000, 6))).add_prefix("x")
    y = truth(x.to_numpy()) + generator.normal(0, noise, len(x))
    model = cross_validate(TableModel, TableDataModule(x[:1000].assign(y=y[:1000]), "y")).model
    ours, theirs = model.predict(x[1000:])["y"], peer().fit(x[:1000], y[:1000]).predict(x[1000:])
    errors = [sklearn_metrics.root_mean_squared_error(y[1000:], p) for p in (ours, theirs)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("scale", [1e-12, 1e15])
def test_the_targets_scale_does_not_matter(scale):
    frame = prices(100)
    plain, scaled = (
        cross_validate(TableModel, TableDataModule(frame.assign(price=frame["price"] * s), "price"), **QUICK)
        for s in (1, scale)
    )
    assert scaled.mean["val/rmse"] / scale == pytest.approx(plain.mean["val/rmse"], rel=0.01)


@pytest.mark.long
def test_constant_columns_rare_classes_and_a_hundred_thousand_levels():
    generator = np.random.default_rng(0)
    x = generator.normal(size=200_000)
    frame = pd.DataFrame({"x": x, "same": 1, "user": [f"u{n % 100_000}" for n in range(len(x))]})
    frame["kind"] = np.where(x > 0, "up", "down")
    frame.loc[0, "kind"] = "rare"
    data = TableDataModule(frame, "kind", categories=["user"])
    result = cross_validate(TableModel(variants=1), data, 2, trainer={"max_epochs": 1})
    assert data.task.inputs < 300
    assert result.mean["val/accuracy"] > 0.98
    assert result.oof.notna().all(axis=None)


def test_class_scores_agree_with_scikit_learn():
    frame = prices(300)
    frame["dear"] = np.where(frame.pop("price") + np.random.default_rng(0).normal(size=300) > 5, "yes", "no")
    result = cross_validate(TableModel, TableDataModule(frame, "dear", cutoff=0.3, metric="auc"), **QUICK)
    oof, first = result.oof, result.oof[result.oof["fold"] == 0]
    assert (oof["prediction"] == "yes").equals(oof["probability_yes"] >= 0.3)
    for name, score in {"auc": sklearn_metrics.roc_auc_score, "log_loss": sklearn_metrics.log_loss}.items():
        assert result.folds[0][f"val/{name}"] == pytest.approx(
            score(first["target"], first["probability_yes"])
        )
    for name, score in {
        "precision": sklearn_metrics.precision_score,
        "recall": sklearn_metrics.recall_score,
    }.items():
        assert result.mean[f"val/{name}/yes"] == pytest.approx(
            score(oof["target"], oof["prediction"], pos_label="yes")
        )
    assert result.metrics["metric"] == "val/auc"


def test_predict_reads_any_file_with_the_training_types(cli):
    train = shop(120).drop(columns="price").assign(customer_id=[f"{n:03}" for n in range(120)])
    train.to_csv("train.csv", index=False)
    assert (
        "3 classes"
        in cli(
            "cv --config table --data.path train.csv --data.target Band --trainer.max_epochs 5 --out run"
        ).out
    )
    train[7:8].iloc[:, ::-1].assign(extra=1).to_csv("one.csv", index=False, sep=";", decimal=",")
    cli("predict --ckpt_path run/model.ckpt --input one.csv --output out.csv")
    written, model = pd.read_csv("out.csv", dtype={"customer_id": str}), lit_d2l.load("run/model.ckpt")
    assert list(written) == ["customer_id", "band", "probability_low", "probability_mid", "probability_top"]
    assert written["customer_id"][0] == "007"
    np.testing.assert_allclose(
        written.iloc[0, 2:].astype(float), model.predict(train).iloc[7, 2:].astype(float), atol=1e-6
    )
    assert model.predict(train.assign(town="Kyiv", size=np.nan)).notna().all(axis=None)
    with pytest.raises(UsageError, match="'town'"):
        model.predict(train.drop(columns="town"))


def test_a_setting_that_is_given_holds_for_every_variant():
    module = TableModel(dropout=0.0, lr=0.002)
    assert {(v["dropout"], v["lr"]) for v in module.variants()} == {(0.0, 0.002)}


def test_text_does_not_become_a_formula_in_our_files(cli):
    frame = shop(60).drop(columns="price").assign(id=["=1+1", "-5", *(f"a{n}" for n in range(58))])
    frame["band"] = np.where(frame["band"] == "low", "@SUM(A1)", "-1")
    frame.to_csv("train.csv", index=False)
    cli("cv --config table --data.path train.csv --data.target band --trainer.max_epochs 1 --out run")
    oof = pd.read_csv("run/oof.csv", dtype=str)
    assert oof["id"][:3].tolist() == ["'=1+1", "-5", "a0"]
    assert set(oof["target"]) == {"'@SUM(A1)", "-1"}
