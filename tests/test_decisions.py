"""Costs, cut-offs, metrics and weights."""

import numpy as np
import pandas as pd
import pytest
import torch
from samples import noise
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torchmetrics.classification import BinaryAUROC, BinaryMatthewsCorrCoef

import lit_d2l
from lit_d2l import TableDataModule, TableModel, UsageError, cross_validate, tune
from lit_d2l.metrics import Scored
from lit_d2l.task import Task

CHURN = "--config table --data.path train.csv --data.target y"
LOGISTIC = f"{CHURN} --model sklearn.linear_model.LogisticRegression"


def chance_of(frame):
    return 1 / (1 + np.exp(2.6 - 1.3 * frame["x0"]))


def churn(rows, seed=0):
    """About one row in eight is positive."""
    frame = noise(rows, 2, seed)
    return frame.assign(y=(np.random.default_rng([seed, 1]).random(rows) < chance_of(frame)).astype(int))


def two_crowds(rows):
    """Rows that look alike follow x0 up or down. Those that go up count nine times, so the slope is 0.8."""
    frame, up = noise(rows, 2), np.arange(rows) % 2 == 0
    return frame.assign(y=np.where(up, 1, -1) * frame["x0"], w=np.where(up, 9.0, 1.0))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_class_metrics_agree_with_scikit_learn(classes, is_weighted):
    draws = np.random.default_rng(0)
    p = draws.integers(1, 6, (300, classes)) + np.arange(classes) / 8  # with ties
    p, y = p / p.sum(1, keepdims=True), draws.integers(classes, size=300)
    w = draws.random(300) if is_weighted else None
    scored, task = (
        Scored(*map(torch.tensor, (p, y)), w if w is None else torch.tensor(w)),
        Task(0, classes, True),
    )
    hot, first, how = np.eye(classes)[y], int(classes == 2), "binary" if classes == 2 else "macro"
    assert scored.scores(task) == pytest.approx(
        {
            "accuracy": sk.accuracy_score(y, p.argmax(1), sample_weight=w),
            "log_loss": sk.log_loss(y, p, sample_weight=w),
            "auc": sk.roc_auc_score(hot[:, first:], p[:, first:], sample_weight=w),
            "average_precision": sk.average_precision_score(hot[:, first:], p[:, first:], sample_weight=w),
            "f1": sk.f1_score(y, p.argmax(1), average=how, sample_weight=w),
            "balanced_accuracy": sk.balanced_accuracy_score(y, p.argmax(1), sample_weight=w),
        }
    )
    found = scored.class_scores(task, "abcd"[:classes])
    assert found["precision/b"] == pytest.approx(
        sk.precision_score(y, p.argmax(1), average=None, sample_weight=w)[1]
    )


def test_a_rare_class_is_named_and_costs_move_the_cutoff(cli, metrics):
    churn(1500).to_csv("train.csv", index=False)
    (new := churn(4000, 1)).to_csv("new.csv", index=False)
    assert "--data.costs" in cli(f"cv {CHURN} --out plain").out
    assert metrics("plain")["diagnosis"] == "class_rarely_predicted"

    def cost(predicted):
        return (5 * (new["y"] > predicted) + (new["y"] < predicted)).mean()

    costs = "--data.costs '{miss: 5, false_alarm: 1}'"
    cli(f"predict --ckpt_path plain/model.ckpt --input new.csv {costs}")
    predicted = pd.read_csv("predictions.csv")
    assert (predicted["y"] == (predicted["probability_1"] >= 1 / 6)).all()
    assert (
        cost(predicted["y"])
        < 1.05 * cost(chance_of(new) > 1 / 6)
        < 0.9 * cost(predicted["probability_1"] > 0.5)
    )
    cli(f"test --ckpt_path plain/model.ckpt --input new.csv {costs} --out tested")
    assert metrics("tested")["test/cost"] == pytest.approx(cost(predicted["y"]))


def test_validate_rescores_the_saved_predictions(cli, metrics):
    churn(500).to_csv("train.csv", index=False)
    cli(f"cv {LOGISTIC} --data.costs '{{miss: 3}}' --out run")
    oof = pd.read_csv("run/oof.csv")
    assert metrics("run")["cutoff"] == pytest.approx(0.25, abs=0.04) and "rarely" not in str(metrics("run"))
    for cutoff in (0.1, 0.5):
        cli(f"validate --ckpt_path run/model.ckpt --trust --data.cutoff {cutoff} --out at{cutoff}")
        found, predicted = metrics(f"at{cutoff}"), oof["probability_1"] >= cutoff
        assert found["val/recall/1"] == pytest.approx(sk.recall_score(oof["target"], predicted))
        assert found["val/cost"] == pytest.approx(
            (3 * (oof["target"] > predicted) + (oof["target"] < predicted)).mean()
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.costs '{miss: 0}'", "above 0"),
        ("--data.costs '{missed: 2}'", "false_alarm"),
        ("--data.costs '{miss: 2}' --data.target x1", "two classes"),
        ("--data.cutoff 0.3 --data.target x1", "two classes"),
        ("--data.metric cost", "needs data.costs"),
        ("--data.metric F1", "f1"),
        ("--data.metric no.such", "cannot import"),
        ("--data.weight x1", "is no weight"),
        ("--data.target '[y, x1]'", "MultiOutputRegressor"),
    ],
)
def test_senseless_settings_are_refused(cli, flags, message):
    churn(60).to_csv("train.csv", index=False)
    assert message in cli(f"cv {CHURN} {flags}", 2).err


@pytest.mark.parametrize(
    ("metric", "score"), [("f1", sk.f1_score), ("balanced_accuracy", sk.balanced_accuracy_score)]
)
@pytest.mark.parametrize(
    "model", [TableModel, LogisticRegression(class_weight={1: 3})], ids=["blend", "biased"]
)
def test_the_cutoff_is_chosen_for_the_metric(model, metric, score, tmp_path):
    result, new = (
        cross_validate(model, TableDataModule(churn(1500), "y", metric=metric), out=tmp_path),
        churn(8000, 1),
    )
    best = max(score(new["y"], chance_of(new) > cutoff) for cutoff in np.linspace(0.05, 0.5, 10))
    predicted = result.model.predict(new)
    assert score(new["y"], predicted["y"]) > best - 0.025
    assert lit_d2l.load(tmp_path / "model.ckpt", trust=True).predict(new)["y"].equals(predicted["y"])
    by_fold = [score(own["target"], own["prediction"]) for _, own in result.oof.groupby("fold")]
    assert result.mean[f"val/{metric}"] == pytest.approx(np.mean(by_fold))


def test_a_folds_cutoff_does_not_depend_on_the_rows_that_score_it():
    table, rows = churn(600), np.arange(600)
    other = table.assign(y=np.where(rows < 200, 1 - table["y"], table["y"]))
    runs = [
        cross_validate(LogisticRegression, TableDataModule(own, "y", metric="f1"), [(rows[200:], rows[:200])])
        for own in (table, other)
    ]
    assert runs[0].oof["prediction"].equals(runs[1].oof["prediction"])
    assert (runs[0].oof["prediction"] > (runs[0].oof["probability_1"] > 0.5)).any()


def test_costs_allow_for_a_model_that_is_not_calibrated(tmp_path):
    new, costs = churn(8000, 1), {"miss": 5}
    for n, model in enumerate([LogisticRegression(), LogisticRegression(class_weight="balanced")]):
        cross_validate(
            model, TableDataModule(churn(1500), "y", costs=costs, metric="cost"), out=tmp_path / str(n)
        )
    sound, biased = (lit_d2l.test(tmp_path / n / "model.ckpt", new, trust=True)["test/cost"] for n in "01")
    assert biased == pytest.approx(sound, rel=0.04)
    assert lit_d2l.compare(tmp_path / "0", tmp_path / "1").attrs["metric"] == "cost"
    ranked = lit_d2l.compare(tmp_path / "1", tmp_path / "0", metric=sk.brier_score_loss)
    assert ranked["verdict"].tolist() == ["best", "worse"] and ranked["run"][0].endswith("0")


def test_what_is_typed_last_decides_the_cutoff(cli):
    churn(200).to_csv("train.csv", index=False)
    cli(f"fit {LOGISTIC} --data.cutoff 0.3 --out run")
    costs = "validate --ckpt_path run/model.ckpt --trust --data.costs '{miss: 9}'"
    assert "probability of 0.1." in cli(costs).out
    assert "probability of 0.3." in cli(f"{costs} --data.cutoff 0.3").out


def test_several_classes_get_a_cutoff_each():
    table = noise(3000, 2)
    table["y"] = np.digitize(table["x0"] + table.pop("x1"), [1.2, 2.0])
    plain, chosen = (
        cross_validate(LogisticRegression, TableDataModule(table, "y", task="multiclass", metric=metric))
        for metric in (None, "balanced_accuracy")
    )
    assert chosen.mean["val/balanced_accuracy"] > plain.mean["val/balanced_accuracy"] + 0.08
    assert "--data.metric balanced_accuracy" in str(plain.metrics)


@pytest.mark.parametrize(
    ("metric", "name", "expected", "column"),
    [
        (sk.cohen_kappa_score, "cohen_kappa_score", sk.cohen_kappa_score, "prediction"),
        (sk.brier_score_loss, "brier_score_loss", sk.brier_score_loss, "probability_1"),
        (BinaryMatthewsCorrCoef(), "BinaryMatthewsCorrCoef", sk.matthews_corrcoef, "prediction"),
        (BinaryAUROC, "BinaryAUROC", sk.roc_auc_score, "probability_1"),
        (
            lambda guess, target: guess[target > 0].double().mean(),
            "own_metric",
            sk.recall_score,
            "prediction",
        ),
    ],
)
def test_a_metric_of_ones_own_counts(metric, name, expected, column):
    result = cross_validate(
        LogisticRegression, TableDataModule(churn(400), "y", metric=metric, cutoff=0.2), 2
    )
    by_fold = [expected(own["target"], own[column]) for _, own in result.oof.groupby("fold")]
    assert result.metrics["metric"] == f"val/{name}"
    assert result.mean[f"val/{name}"] == pytest.approx(np.mean(by_fold), rel=1e-5)


def test_a_search_goes_by_an_own_metric_and_does_not_guess_its_direction():
    def closeness(y_true, y_pred):
        return -np.abs(y_true - y_pred).mean()

    data, space = TableDataModule(two_crowds(200)[::2], "y", metric=closeness), {"model.alpha": [1, 1000]}
    with pytest.raises(UsageError, match="mode"):
        tune(Ridge, data, space, sampler="grid")
    assert tune(Ridge, data, space, sampler="grid", mode="max").best == {"model.alpha": 1}
    data = TableDataModule(two_crowds(200)[::2], "y", metric=sk.d2_absolute_error_score)
    assert tune(Ridge, data, space, sampler="grid").best == {"model.alpha": 1}


def test_a_stored_metric_is_imported_only_with_trust(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "house_metric.py").write_text("def worst_error(y, guess):\n    return abs(y - guess).max()\n")
    two_crowds(80).to_csv("train.csv", index=False)
    two_crowds(200)[100:].to_csv("new.csv", index=False)
    assert (
        "worst_error"
        in cli(f"cv {CHURN} --data.metric house_metric.worst_error --trainer.max_epochs 2 --out run").out
    )
    opened = "--ckpt_path run/model.ckpt --input new.csv"
    assert "is left out" not in cli(f"test {opened} --trust").out
    monkeypatch.delattr("house_metric.worst_error")
    cli(f"predict {opened}")
    assert "is left out" in cli(f"test {opened}").out
    assert "--trust" in cli("cv --ckpt_path run/last.ckpt", 2).err


@pytest.mark.parametrize(
    "model",
    [
        TableModel,
        TableModel(solver="exact", depth=0, trees=False),
        lit_d2l.WeightDecayRegression(weight_decay=0.0),
        make_pipeline(StandardScaler(), LinearRegression()),
    ],
    ids=["blend", "exact", "module", "pipeline"],
)
def test_weights_reach_the_learner_and_the_scores(model):
    table = two_crowds(1000)
    features = "robust" if model is TableModel else "plain"  # ramps need a restraint that the others lack
    result = cross_validate(model, TableDataModule(table, "y", weight="w", features=features), 2)
    low, high = result.model.predict({"x0": [-1.0, 1.0], "x1": [0.0, 0.0]})["y"]
    assert (high - low) / 2 == pytest.approx(0.8, abs=0.2)
    oof = result.oof.assign(w=table["w"])
    for name, score in (("rmse", sk.root_mean_squared_error), ("r2", sk.r2_score)):
        by_fold = [
            score(own["target"], own["prediction"], sample_weight=own["w"]) for _, own in oof.groupby("fold")
        ]
        assert result.mean[f"val/{name}"] == pytest.approx(np.mean(by_fold))
    # Ignoring the weights would give about 1, as trees do that are grown to single rows.
    assert all(
        row["score"] < 0.85
        for row in result.metrics["leaderboard"]
        if row["model"] not in ("constant", "randomised trees")
    )


def test_a_row_without_weight_is_as_good_as_absent(tmp_path):
    table = churn(300).assign(w=np.arange(300) % 3)
    table.loc[table["w"] == 0, "y"] = 7
    model = make_pipeline(StandardScaler(), LinearSVC())
    whole, part = (
        cross_validate(model, TableDataModule(own, "y", weight="w"), 2)
        for own in (table, table[table["w"] > 0])
    )
    assert whole.mean == part.mean
    with pytest.raises(UsageError, match="sample_weight"):
        cross_validate(KNeighborsRegressor, TableDataModule(two_crowds(50), "y", weight="w"))


def test_a_weight_may_be_a_group_too():
    table = two_crowds(100).assign(w=1 + np.arange(100) // 10)
    oof = cross_validate(Ridge, TableDataModule(table, "y", weight="w", group="w"), 3).oof
    assert oof.groupby(table["w"])["fold"].nunique().max() == 1


def test_test_rows_are_weighted_too(tmp_path):
    table = two_crowds(300)
    result = cross_validate(Ridge, TableDataModule(table[:200], "y", weight="w"), out=tmp_path)
    new, path = table[200:], tmp_path / "model.ckpt"
    expected = sk.mean_absolute_error(new["y"], result.model.predict(new)["y"], sample_weight=new["w"])
    assert lit_d2l.test(path, new, trust=True)["test/mae"] == pytest.approx(expected)
    other = lit_d2l.test(path, new.rename(columns={"w": "v"}), data={"weight": "v"}, trust=True)
    assert other["test/mae"] == pytest.approx(expected)
    assert "count alike" in str(lit_d2l.test(path, new.drop(columns="w"), trust=True)["notes"])


def test_the_estimators_take_weights_costs_and_a_grid():
    table, quick = two_crowds(400), {"folds": 2, "model": {"trees": False, "variants": 1}}
    x, regressor = table[["x0", "x1"]], lit_d2l.TableRegressor(**quick, max_epochs=30)
    assert np.polyfit(x["x0"], regressor.fit(x, table["y"], table["w"]).predict(x), 1)[0] > 0.5
    search = GridSearchCV(regressor, {"model__lr": [1e-6, 0.02]}, cv=2).fit(x, x["x0"])
    assert search.best_estimator_.model == {**quick["model"], "lr": 0.02} and "lr" not in regressor.model
    with pytest.raises(ValueError, match="lr"):
        regressor.set_params(model__lrr=1)
    with pytest.raises(ValueError, match="MultiOutputRegressor"):
        regressor.fit(x, table[["y", "w"]])
    table = churn(400)
    labels = np.where(table["y"], "churn", "stay")  # the positive class is the first in order
    for data in ({"costs": {"miss": 5}}, {"metric": "f1", "positive": "churn"}):
        classifier = lit_d2l.TableClassifier(**quick, data=data, max_epochs=30).fit(x, labels)
        assert ((classifier.predict(x) == "churn") > (classifier.predict_proba(x)[:, 0] > 0.5)).sum() > 20
        assert "val/recall/churn" in classifier.scores_
