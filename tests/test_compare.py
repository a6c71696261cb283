"""`compare`."""

from pathlib import Path

import numpy as np
import pytest
from own import Lines, Net
from samples import PRICES, noise, prices, shop
from scipy.stats import sem, ttest_rel
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict

from lit_d2l import TableDataModule, UsageError, compare, cross_validate, fit, tune
from lit_d2l.selection.comparison import Entrant, comparison
from lit_d2l.selection.scored_rows import ScoredRows

FORMAT_1 = Path(__file__).parent / "formats" / "1"


def entrant(values, y, folds=None, units=None, **metrics):
    rows = np.arange(len(y))
    folds, units = 0 * rows if folds is None else folds, rows if units is None else units
    scored = ScoredRows(rows, folds, units, values[:, None], y[:, None], [])
    return Entrant("run", "model", {"metric": "val/mse", **metrics}, scored)


def test_on_one_split_it_is_a_paired_t_test():
    y, one, other = noise(40, 3).to_numpy().T * [[1], [0.5], [0.9]]
    losses = (other - y) ** 2, (one - y) ** 2
    worse = comparison([entrant(other, y), entrant(one, y)], None).iloc[1]
    assert worse["standard_error"] == pytest.approx(sem(np.subtract(*losses)))
    assert worse["p_value"] == pytest.approx(ttest_rel(*losses).pvalue, rel=1e-4)

    searched = comparison([entrant(other, y, trials=30), entrant(one, y, trials=30)], None).iloc[1]
    assert searched["p_value"] > 2 * worse["p_value"]


def test_copies_of_a_row_add_no_evidence():
    y, one, other = noise(40, 3).to_numpy().T
    once = comparison([entrant(one, y), entrant(other, y)], None)
    y, one, other, units = (np.repeat(each, 9) for each in (y, one, other, np.arange(40)))
    copied = comparison([entrant(one, y), entrant(other, y, units=units)], None)
    assert copied["p_value"][1] == pytest.approx(once["p_value"][1])


@pytest.mark.parametrize(("weights", "fewest", "most"), [([0.5, 0.5], 0, 2), ([0.9, 0.2], 26, 30)])
def test_it_seldom_cries_wolf_and_sees_a_real_difference(weights, fewest, most):
    alarms = 0
    for seed in range(30):
        x = noise(300, 3, seed).to_numpy()
        y, folds = x @ [*weights, 1], np.arange(300) // 60
        runs = [entrant(cross_val_predict(Ridge(), x[:, [n]], y, cv=KFold(5)), y, folds) for n in (0, 1)]
        alarms += comparison(runs, None)["verdict"][1] == "worse"
    assert fewest <= alarms <= most


def test_runs_with_other_columns_folds_and_metrics_are_ranked(cli):
    prices(150).to_csv("train.csv", index=False)
    ridge = f"{PRICES} --model sklearn.linear_model.Ridge"
    cli(f"cv {ridge} --data.drop size --data.metric mae --cv.folds 3 --out blind")
    cli(f"cv {ridge} --seed_everything 3 --cv.repeats 2 --out whole")
    lines = cli("compare blind whole").out.splitlines()
    assert [(line.split()[0], line.split()[-2]) for line in lines[1:3]] == [
        ("whole", "best"),
        ("blind", "worse"),
    ]
    assert "went by mae and rmse" in lines[4]
    assert "does not suit" in cli("compare blind whole --metric auc", 2).err
    assert "no finished run" in cli("compare blind missing", 2).err
    assert "two runs" in cli("compare blind", 2).err
    Path("whole/scored.npz").write_bytes(b"")
    assert "damaged" in cli("compare blind whole", 2).err


def test_a_fit_is_compared_on_its_held_out_rows(tmp_path):
    data = TableDataModule(prices(100), "price")
    single, searched = (
        fit(Ridge, data, out=tmp_path),
        tune(Ridge, data, {"model.alpha": [300, 900]}, sampler="grid"),
    )
    frame, oof = compare(searched, tmp_path), searched.oof.set_index("row").loc[single.oof["row"]]
    assert frame["run"].tolist() == [str(tmp_path), "run 1"]
    expected = [single.mean["val/rmse"], root_mean_squared_error(oof["target"], oof["prediction"])]
    assert frame["score"].tolist() == pytest.approx(expected)
    assert frame.equals(compare(searched, single))
    assert any("out of 2 trials" in note for note in frame.attrs["notes"])


def test_auc_is_ranked_high_to_low_whichever_class_is_positive():
    table = prices(120).assign(price=lambda own: np.where(own["price"] > 4.2, "high", "low"))
    constant = cross_validate(DummyClassifier, TableDataModule(table, "price", positive="low"))
    model = cross_validate(LogisticRegression, TableDataModule(table, "price", positive="high"))
    frame, oof = compare(constant, model, model, metric="auc"), model.oof
    assert frame["verdict"].tolist() == ["best", "within noise", "worse"]
    assert frame["score"][0] == pytest.approx(roc_auc_score(oof["target"] == "high", oof["probability_high"]))


def test_runs_that_answer_different_questions_get_no_verdict():
    table = prices(150)
    runs = [
        cross_validate(Ridge, TableDataModule(table, "price"), splitter=kind) for kind in ("auto", "time")
    ]
    frame = compare(*runs)
    assert frame["verdict"][1] == "cannot tell" and "run 2 on later rows" in frame.attrs["notes"][-1]
    table["price"] = np.where(table["price"] > 4.2, "high", "low")
    runs = [
        cross_validate(DummyClassifier, TableDataModule(table, "price", positive=own))
        for own in ("low", "high")
    ]
    with pytest.raises(UsageError, match="different positive classes"):
        compare(*runs, metric="f1")


def test_a_runs_groups_count_once():
    table = prices(100).assign(owner=np.arange(100) // 5)
    runs = [cross_validate(Ridge, TableDataModule(table, "price", **own)) for own in ({"group": "owner"}, {})]
    assert "in 20 independent groups" in compare(*runs).attrs["notes"][0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (prices(60, seed=1), "targets differ"),
        (prices(60)[:50], "rows differ"),
        (prices(60)[::-1], "targets differ"),
    ],
)
def test_other_data_is_refused(other, message):
    runs = [cross_validate(Ridge, TableDataModule(table, "price"), 2) for table in (prices(60), other)]
    with pytest.raises(UsageError, match=message):
        compare(*runs)


def test_runs_of_format_1_compare_where_they_have_predictions(metrics):
    now = cross_validate(LogisticRegression, TableDataModule(shop(60), "band", drop=["price"]), 2)
    scores = compare(FORMAT_1 / "classifier", now).set_index("model")["score"]
    assert scores["TableModel"] == pytest.approx(metrics(FORMAT_1 / "classifier")["val/log_loss"])
    own = cross_validate(Net, Lines, 2, trainer={"max_epochs": 1})
    assert compare(own, FORMAT_1 / "own")["run"][0] == str(FORMAT_1 / "own")
    with pytest.raises(UsageError, match="no held-out predictions"):
        compare(FORMAT_1 / "awkward", now)
