import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from samples import noise
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

import lit_d2l
from lit_d2l import LogRMSERegressor, TableDataModule, TableModel, cross_validate
from lit_d2l.learners import trees
from lit_d2l.learners.table_rows import Arrays
from lit_d2l.selection.shares import fit_shares
from lit_d2l.task import Task

BRIEF = {"folds": 2, "trainer": {"max_epochs": 4}}


def arrays(classes, rows=400):
    x = noise(rows, 4).to_numpy(np.float32).round(1)
    y = x[:, 0] * x[:, 1] + x[:, 2]
    return x, np.digitize(y, np.linspace(-1, 1, classes - 1)) if classes else y


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_forest_predicts_as_lightgbm_does(classes, monkeypatch):
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[0])
    (x, y), task = arrays(classes), Task(4, classes or 1, classes > 0)
    forest = trees.grow("boosting", task, Arrays(x[:300], y[:300]), Arrays(x[300:], y[300:]), seed=0)
    new = (3 * noise(9000, 4, seed=1)).to_numpy(np.float32).round(2)
    expected = boosters[0].predict(new).reshape(len(new), -1)
    np.testing.assert_allclose(forest(torch.from_numpy(new))[:, -expected.shape[1] :], expected, atol=1e-5)


def test_a_forest_predicts_as_scikit_learn_does_where_a_class_is_absent():
    x, y = arrays(3)
    forest = trees.grow("randomised trees", Task(4, 4, True), Arrays(x, y + 1), None, seed=5)
    expected = (
        ExtraTreesClassifier(60, max_features=2, max_depth=24, random_state=5)
        .fit(x, y)
        .predict_proba(x + 0.03)
    )
    np.testing.assert_allclose(
        forest(torch.from_numpy(x + 0.03)), np.c_[np.zeros(len(x)), expected], atol=1e-5
    )


def test_shares_find_the_least_squares_mixture_and_stay_near_the_usual_on_few_rows():
    draws = torch.Generator().manual_seed(0)
    target, *errors = torch.randn(3, 20_000, 1, dtype=torch.float64, generator=draws)
    values, usual = [target + 2 * errors[0], target + errors[1]], np.array([0.7, 0.3])
    assert fit_shares(values, target, Task(1), usual, False)[0] == pytest.approx([0.2, 0.8], abs=0.01)
    assert fit_shares([each[:3] for each in values], target[:3], Task(1), usual, False)[0][0] > 0.45


def test_calibration_undoes_a_known_distortion():
    logits = 2 * torch.randn(20_000, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    classes = torch.multinomial(logits.softmax(1), 1, generator=torch.Generator().manual_seed(1))[:, 0]
    distorted = (1.6 * logits + torch.tensor([0.8, 0, 0])).softmax(1)
    _, calibration = fit_shares([distorted], classes, Task(1, 3, True), np.ones(1), True)
    torch.testing.assert_close(calibration(distorted), logits.softmax(1), atol=0.03, rtol=0)


def clusters(rows, seed):
    """Classes that lie in many small islands."""
    centres, draw = np.random.default_rng(9).uniform(-3, 3, (150, 4)), np.random.default_rng(seed)
    which = draw.integers(150, size=rows)
    return (
        pd.DataFrame(centres[which] + 0.15 * draw.normal(size=(rows, 4))).add_prefix("x").assign(y=which % 3)
    )


def test_trees_join_by_default_and_come_back_from_the_checkpoint(tmp_path):
    frame, new = clusters(900, 0), clusters(2000, 1)
    result = cross_validate(TableModel, TableDataModule(frame, "y"), 3, out=tmp_path)
    alone = cross_validate(TableModel(trees=False), TableDataModule(frame, "y"), 3)
    blend, nets = (each.model.predict(new).iloc[:, 1:] for each in (result, alone))
    assert log_loss(new["y"], blend) < 0.8 * log_loss(new["y"], nets)
    assert "blend" in torch.load(tmp_path / "model.ckpt", weights_only=True)
    pd.testing.assert_frame_equal(lit_d2l.load(tmp_path / "model.ckpt").predict(new).iloc[:, 1:], blend)
    board = pd.DataFrame(result.metrics["leaderboard"]).set_index("model")
    assert set(board.index) == {"blend", "nets", "linear", "constant", *list(trees.KINDS)[:3]}
    assert board["score"].is_monotonic_increasing and board["share"].sum() == pytest.approx(1)
    assert board["score"]["blend"] == result.mean["val/log_loss"] < board["score"]["nets"]


def test_a_folds_probabilities_do_not_depend_on_its_scored_classes():
    frame = clusters(300, 0)
    folds = [(np.arange(200), np.arange(200, 300)), (np.arange(100, 300), np.arange(100))]
    before, after = (
        cross_validate(
            TableModel, TableDataModule(table, "y"), folds, trainer={"max_epochs": 4}
        ).oof.set_index("row")
        for table in (frame, frame.assign(y=(frame["y"] + (frame.index >= 200)) % 3))
    )
    np.testing.assert_allclose(before.loc[200:].iloc[:, -3:], after.loc[200:].iloc[:, -3:], atol=1e-6)


@pytest.mark.parametrize("classes", [0, pytest.param(3, marks=pytest.mark.long)])
def test_onnx_holds_the_trees_and_the_trend(classes, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    frame = clusters(400, 0)
    frame["y"] = frame["y"] if classes else 5 * frame["y"] + 10 * frame["x0"]
    model = cross_validate(TableModel(2), TableDataModule(frame, "y"), **BRIEF, out=tmp_path).model
    assert model.blend.forests and (classes or model.blend.trend)
    x = 1.5 * clusters(300, 1).iloc[:, :4].to_numpy()
    session = runtime.InferenceSession(lit_d2l.export(tmp_path / "model.ckpt", tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], model.values(torch.from_numpy(x)), atol=1e-4)


def test_the_leaderboards_linear_model_is_ridge():
    frame = noise(200, 3).assign(y=lambda own: own["x0"] + np.random.default_rng(1).normal(size=200))
    data = TableDataModule(frame, "y", features="plain", metric="rmse")
    result = cross_validate(LogRMSERegressor, data, **BRIEF, early_stopping=None)
    errors = []
    for _, scored in result.oof.groupby("fold"):
        train, x = frame.drop(scored["row"]), frame.iloc[:, :3]
        x = (x - x.loc[train.index].mean()) / x.loc[train.index].std(ddof=0)
        predicted = Ridge(3).fit(x.loc[train.index], train["y"]).predict(x.loc[scored["row"]])
        errors.append(root_mean_squared_error(scored["target"], predicted))
    board = {row["model"]: row["score"] for row in result.metrics["leaderboard"]}
    assert board.keys() == {"LogRMSERegressor", "linear", "constant"}
    assert board["linear"] == pytest.approx(np.mean(errors), rel=1e-4)


def test_a_search_delivers_a_blend_with_every_kind_of_tree():
    result = lit_d2l.tune(TableModel, TableDataModule(clusters(150, 0), "y"), trials=3, **BRIEF)
    assert len(result.best["model.variants"]) == 9
    assert {row["model"] for row in result.metrics["leaderboard"]} >= {"blend", *trees.KINDS}
    assert result.trials["score"].iloc[-1] == result.mean["val/log_loss"]


def test_a_trend_in_time_is_followed():
    frame = noise(1095, 2).assign(day=pd.date_range("2020-01-01", periods=1095))
    frame["y"] = 100 + 0.1 * frame.index + 2 * frame["x0"] + np.random.default_rng(1).normal(size=1095)
    result = cross_validate(TableModel, TableDataModule(frame[:730], "y"), 3)
    with pytest.warns(lit_d2l.RangeWarning):
        assert root_mean_squared_error(frame["y"][730:], result.model.predict(frame[730:])["y"]) < 2
    assert result.metrics["time_ordered/rmse"] < 2


@pytest.mark.filterwarnings("ignore::lit_d2l.RangeWarning")
def test_a_line_is_followed_but_not_a_curve_that_levels_off_nor_a_wild_value():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"area": draw.uniform(30, 200, 600), "age": draw.uniform(0, 60, 600)})
    frame["y"] = (
        2000 * frame["area"] - 3000 * frame["age"].clip(upper=30) + 5000 * draw.normal(size=600) + 1e5
    )
    model = cross_validate(TableModel, TableDataModule(frame, "y"), 3).model
    predicted = model.predict({"area": [400, 100, 1e6], "age": [30, 120, 30]})["y"]
    np.testing.assert_allclose(predicted, [810_000, 210_000, 410_000], rtol=0.06)
