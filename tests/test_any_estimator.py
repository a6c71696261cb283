"""A scikit-learn estimator as the model."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from samples import PRICES, noise, prices, shop
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor, VotingClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import lit_d2l
from lit_d2l import TableDataModule, UsageError, cross_validate, fit, tune

FOLDS = KFold(3, shuffle=True, random_state=1)
FOREST = "--model sklearn.ensemble.RandomForestRegressor --model.n_estimators 5"
X = noise(90, 3)
Y = 500 + 40 * X["x0"] + 10 * noise(90, 1, seed=1)["x0"]
LABELS = np.where(Y > 510, "yes", "no")


def plain(target, **settings):
    return TableDataModule(X.assign(y=target), "y", features="plain", **settings)


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def test_a_regressor_predicts_as_in_scikit_learn_and_is_left_unfitted():
    lasso = Lasso(alpha=3)
    expected = cross_val_predict(scaled(lasso), X, Y, cv=FOLDS)
    result = cross_validate(lasso, plain(Y), FOLDS)
    assert result.oof["prediction"].to_numpy() == pytest.approx(expected, abs=1e-3)
    assert not hasattr(lasso, "coef_")
    refit = cross_validate(Lasso, plain(Y), FOLDS, final="refit").model.predict(X)["y"]
    assert refit.to_numpy() == pytest.approx(scaled(Lasso()).fit(X, Y).predict(X), abs=1e-3)


def test_class_weights_go_by_the_names_of_the_classes():
    model = LogisticRegression(class_weight={"no": 4}, tol=1e-8)
    by_number = scaled(LogisticRegression(class_weight={0: 4}, tol=1e-8))
    expected = cross_val_predict(by_number, X, LABELS, cv=FOLDS, method="predict_proba")
    oof = cross_validate(model, plain(LABELS, positive="no"), FOLDS).oof
    assert oof[["probability_no", "probability_yes"]].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_a_search_of_a_pipeline_picks_what_a_grid_search_does():
    grid, pipeline = {"svc__C": [0.01, 1.0, 1000.0]}, scaled(SVC())
    expected = GridSearchCV(pipeline, grid, cv=FOLDS).fit(X, LABELS)
    space = {"model.svc__C": [*grid["svc__C"], -1]}
    result = tune(pipeline, plain(LABELS, metric="accuracy"), space, sampler="grid", folds=FOLDS)
    trials = result.trials.set_index("model.svc__C")
    assert trials["score"][grid["svc__C"]].tolist() == pytest.approx(expected.cv_results_["mean_test_score"])
    assert result.best == {"model.svc__C": expected.best_params_["svc__C"]}
    assert trials["state"][-1] == "invalid" and "'C' parameter" in trials["note"][-1]


@pytest.mark.parametrize("model", [LogisticRegression, SVC])
def test_a_fold_may_lack_a_class(model):
    oof = cross_validate(model, plain(["a", *LABELS[1:]]), FOLDS).oof
    assert oof["probability_a"][0] == 0
    assert oof.filter(like="probability").sum(axis=1).to_numpy() == pytest.approx(1)
    assert (oof["prediction"] == oof["target"]).mean() > 0.8


def test_an_unset_random_state_follows_the_seed():
    def predicted(seed, **settings):
        forest = make_pipeline(RandomForestRegressor(3, **settings))
        return cross_validate(forest, plain(Y), FOLDS, seed=seed).oof["prediction"].tolist()

    assert predicted(7) == predicted(0, random_state=7) != predicted(0)


def test_a_codes_effect_does_not_hold_the_training_rows_own_target():
    generator = np.random.default_rng(0)
    code = generator.integers(0, 150, 900)
    frame = pd.DataFrame({"code": code, "y": generator.normal(size=150)[code] + generator.normal(size=900)})
    seen = []

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            seen.append((x.shape[1], np.corrcoef(x[:, 0], y)[0, 1]))

        def predict(self, x):
            return x[:, 0]

    oof = cross_validate(Spy, TableDataModule(frame, "y"), 3).oof
    widths, correlations = zip(*seen, strict=True)
    assert set(widths) == {1}
    assert 0.4 < np.mean(correlations) < oof["prediction"].corr(oof["target"]) + 0.03


@pytest.mark.parametrize(
    ("model", "target", "options", "message"),
    [
        (Ridge, LABELS, {}, "Ridge is a regressor"),
        (scaled(SVC()), Y, {}, "Pipeline is a classifier"),
        (VotingClassifier([("one", SVC())]), LABELS, {}, "no predict_proba"),
        (StandardScaler, Y, {}, "no predict"),
        (Ridge(alpha=-1), Y, {}, "Ridge failed: The 'alpha' parameter"),
        (Ridge, Y, {"trainer": {"max_epochs": 3}}, "no use for trainer.max_epochs"),
        (Ridge, Y, {"early_stopping": 3}, "no use for early_stopping"),
        (Ridge, Y, {"batch_size": 8}, "no use for data.batch_size"),
        (Ridge, Y, {"monitor": "val_loss"}, "logs no val_loss"),
    ],
)
def test_what_an_estimator_cannot_do_is_refused(model, target, options, message):
    with pytest.raises(UsageError, match=message):
        cross_validate(model, plain(target), **options)


@pytest.mark.parametrize(
    ("library", "name", "settings"),
    [
        ("lightgbm", "LGBMClassifier", {"n_estimators": 20, "verbose": -1, "min_child_samples": 5}),
        ("catboost", "CatBoostClassifier", {"iterations": 20, "depth": 2, "allow_writing_files": False}),
    ],
)
def test_the_boosters_wrappers_work(library, name, settings):
    model, data = getattr(pytest.importorskip(library), name)(**settings), shop(120).drop(columns="price")
    result = tune(
        model, TableDataModule(data, "band"), {"model.learning_rate": [1e-4, 0.2]}, trials=2, folds=2
    )
    assert result.best == {"model.learning_rate": 0.2}
    assert result.mean["val/log_loss"] < 0.8 * result.mean["baseline/log_loss"]


def test_the_command_line_trains_and_applies_an_estimator(cli, metrics):
    prices(80).to_csv("train.csv", index=False)
    prices(20, seed=1).to_csv("new.csv", index=False)
    line = f"cv {PRICES} {FOREST} --model.max_depth 4 --cv.folds 2 --out run"
    cli(line)
    result = cross_validate(RandomForestRegressor(5, max_depth=4), TableDataModule("train.csv", "price"), 2)
    assert metrics("run")["val/rmse"] == result.mean["val/rmse"]
    assert "cv of RandomForestRegressor" in Path("run/report.html").read_text()
    assert (
        torch.load("run/model.ckpt", weights_only=True)["folds"][1]["pickled_estimator"].dtype == torch.uint8
    )

    cli(line.replace("--config table", ""))
    assert "model.max_depth 4, not 5" in cli(f"{line} --model.max_depth 5", 2).err
    assert "did you mean 'max_depth'" in cli(f"{line} --model.max_dept 5", 2).err
    assert "'Ridg'" in cli(f"cv {PRICES} --model sklearn.linear_model.Ridg", 2).err
    assert "no epochs" in cli(f"study lr {PRICES} {FOREST}", 2).err
    opened = "--ckpt_path run/model.ckpt --trust"
    cli(f"predict {opened} --input new.csv")
    assert pd.read_csv("predictions.csv")["price"].tolist() == pytest.approx(
        result.model.predict("new.csv")["price"]
    )
    cli(f"test {opened} --input new.csv --out run")
    assert metrics("run")["test/rmse"] < metrics("run")["test_baseline/rmse"]
    assert "out-of-fold" in cli(f"validate {opened}").out
    assert "cannot be changed" in cli(f"validate {opened} --model.max_depth 5", 2).err
    assert "cannot write an estimator" in cli(f"export {opened}", 2).err


def test_a_pipelines_best_settings_run_again(cli, metrics):
    prices(60).to_csv("train.csv", index=False)
    pipeline = make_pipeline(MinMaxScaler((0, 2)), SelectKBest(f_regression, k=4), Ridge())
    data, space = TableDataModule("train.csv", "price"), {"model.ridge__alpha": [0.1, 30]}
    first, again = (tune(pipeline, data, space, sampler="grid", folds=2, out="run") for _ in range(2))
    cli("cv --config run/best.yaml --out best")
    assert metrics("best")["val/rmse"] == first.mean["val/rmse"] == again.mean["val/rmse"]


class Telltale(DecisionTreeRegressor):
    unpickled = 0

    def __setstate__(self, state):
        Telltale.unpickled += "tree_" in state
        super().__setstate__(state)


def test_only_trust_unpickles(cli):
    model = make_pipeline(FunctionTransformer(lambda x: x[:, :1]), Telltale())
    X.assign(y=Y).to_csv("train.csv", index=False)
    result, _ = (fit(model, TableDataModule("train.csv", "y"), out="run") for _ in range(2))
    for given in (None, model, type(model), {}, lit_d2l.TableModel):
        with pytest.raises(UsageError, match="trust=True"):
            lit_d2l.load("run/model.ckpt", given)
    assert "--trust" in cli("validate --ckpt_path run/model.ckpt --model sklearn.pipeline.Pipeline", 2).err
    assert "--trust" in cli("fit --ckpt_path run/last.ckpt --model sklearn.pipeline.Pipeline", 2).err

    disguised = torch.load("run/model.ckpt", weights_only=True)
    del disguised["pickled_estimator"]
    torch.save(disguised, "disguised.ckpt")
    with pytest.raises(UsageError, match="only with trust"):
        lit_d2l.load("disguised.ckpt", model)
    assert Telltale.unpickled == 0

    assert lit_d2l.load("run/model.ckpt", trust=True).predict(X).equals(result.model.predict(X))
    assert Telltale.unpickled == 1
    assert lit_d2l.validate("run/model.ckpt", trust=True)["val/rmse"] == pytest.approx(
        result.mean["val/rmse"]
    )
    assert not any(word in str(result.metrics["advice"]) for word in ("epoch", "rate", "dropout", "stopping"))


def test_a_configuration_is_utf_8_in_any_locale(cli, monkeypatch):
    Path("own.yaml").write_text("model:\n  lr: 1e-3\ndata:\n  target: цена\n", encoding="utf-8")
    monkeypatch.setattr("jsonargparse._paths.open", partial(open, encoding="cp1252"), raising=False)
    config = yaml.safe_load(cli("cv --config table --config own.yaml --print_config").out)
    assert (config["data"]["init_args"]["target"], config["model"]["init_args"]["lr"]) == ("цена", 0.001)
