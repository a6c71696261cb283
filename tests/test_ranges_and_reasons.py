"""`predict --interval` and `--explain`."""

import itertools
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import PRICES, noise, prices, shop
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import lit_d2l
from lit_d2l import TableDataModule, TableModel, UsageError, cross_validate
from lit_d2l.predictors.explanation import Explainer

pytestmark = pytest.mark.filterwarnings("ignore::lit_d2l.RangeWarning")


def uneven(rows, seed=0):
    """The noise is 0.2 or 1.5, by a column that does not move the mean."""
    table = noise(rows, 3, seed)
    return table.assign(y=3 * table["x0"] + table.pop("x2") * np.where(table["x1"] > 0, 1.5, 0.2))


def covered(predicted, truth):
    return truth.between(predicted["lower"], predicted["upper"])


def test_a_range_covers_as_it_says_and_follows_the_noise():
    model, new = cross_validate(TableModel, TableDataModule(uneven(1500), "y")).model, uneven(6000, 1)
    predicted = model.predict(new, interval=0.9)
    inside, width = covered(predicted, new["y"]), predicted["upper"] - predicted["lower"]
    assert 0.87 < inside.mean() < 0.93
    assert inside.groupby(pd.qcut(predicted["y"], 3), observed=True).mean().min() > 0.85
    assert width[new["x1"] > 0].mean() > 3 * width[new["x1"] < 0].mean()
    assert width.mean() < 0.9 * 2 * (new["y"] - predicted["y"]).abs().quantile(inside.mean())
    assert covered(model.predict(new, interval=0.5), new["y"]).mean() == pytest.approx(0.5, abs=0.06)


def test_a_range_of_log_prices_is_relative():
    table = uneven(2400).assign(y=lambda own: np.exp(own["y"]))
    model = cross_validate(
        Ridge, TableDataModule(table[:800], "y", metric="log_rmse", features="plain")
    ).model
    predicted = model.predict(table[800:], interval=0.8)
    assert covered(predicted, table["y"][800:]).mean() == pytest.approx(0.8, abs=0.05)
    np.testing.assert_allclose(predicted["lower"] * predicted["upper"], predicted["y"] ** 2, rtol=1e-6)


def test_later_rows_and_new_customers_get_the_range_of_their_own_errors():
    from sklearn.ensemble import ExtraTreesRegressor

    draws, days, trees = np.random.default_rng(0), pd.date_range("2020", periods=700), ExtraTreesRegressor(20)
    walk = pd.DataFrame({"day": days, "y": draws.normal(size=700).cumsum()})
    model = cross_validate(trees, TableDataModule(walk[:600], "y")).model
    known, later = model.predict(walk.iloc[[300, 650]], interval=0.9).eval("upper - lower")
    assert later > 3 * known

    ids = np.repeat(np.arange(100), 6)
    visits = noise(600, 1).assign(customer_id=[f"c{n}" for n in ids])
    visits["y"] = 5 * draws.normal(size=100)[ids] + visits["x0"] + draws.normal(0, 0.3, 600)
    model = cross_validate(Ridge(0.1), TableDataModule(visits, "y")).model
    known, new = model.predict({"x0": [0, 0], "customer_id": ["c3", "nobody"]}, interval=0.9).eval(
        "upper - lower"
    )
    assert new > 3 * known


def test_a_range_covers_new_groups():
    def shops(count, seed):
        draws, ids = np.random.default_rng(seed), np.repeat(np.arange(count), 20)
        table = (
            noise(count, 3, seed)
            .iloc[ids]
            .reset_index(drop=True)
            .assign(shop=ids, own=draws.normal(size=len(ids)))
        )
        return table.assign(y=table["own"] + draws.normal(size=count)[ids] + draws.normal(0, 0.2, len(ids)))

    new, shares = shops(400, 99), []
    for seed in range(6):
        model = cross_validate(Ridge, TableDataModule(shops(50, seed), "y", group="shop")).model
        shares.append(covered(model.predict(new, interval=0.9), new["y"]).mean())
    assert 0.86 < np.mean(shares) < 0.94


def test_a_linear_models_reasons_are_its_terms():
    table = noise(500, 3).assign(
        x2=lambda own: np.exp(own["x2"]), town=["Oslo", "Bern", "Bern", "Bern"] * 125
    )
    terms = (table[["x0", "x1", "x2"]] * [2, 0, -3]).assign(town=4.0 * (table["town"] == "Oslo"))
    data = TableDataModule(table.assign(y=terms.sum(axis=1)), "y", features="plain", outliers="keep")
    found = cross_validate(LinearRegression, data, 2).model.predict(table[:5], explain=True)
    np.testing.assert_allclose(found.filter(like="contribution_"), (terms - terms.mean())[:5], atol=1e-4)
    np.testing.assert_allclose(found["base"], terms.mean().sum(), atol=1e-4)


@pytest.mark.parametrize(("columns", "error"), [(4, 1e-9), (8, 0.03)])
def test_reasons_are_shapley_values(columns, error):
    def predict(x):
        return (x[:, 0] * x[:, 1] * x[:, 2] + torch.maximum(x[:, 1], x[:, 3]) + x[:, -1].sin())[:, None]

    background = torch.tensor(noise(41, columns).to_numpy())
    row, background = background[0], background[1:]
    background[::2, 1] = row[1]
    exact = torch.zeros(columns, dtype=torch.float64)
    for known in map(torch.tensor, itertools.product([False, True], repeat=columns)):
        worth, size = predict(torch.where(known, row, background)).mean(), int(known.sum())
        inside, outside = (
            1 / (columns * math.comb(columns - 1, n)) if 0 <= n < columns else 0 for n in (size - 1, size)
        )
        exact += worth * (known.double() * inside - (~known).double() * outside)
    explain = Explainer(predict, background, torch.arange(columns))
    _, shares = explain(row[None], predict(row[None]), torch.tensor([0]))
    np.testing.assert_allclose(shares[0], exact, atol=error)


def test_a_classs_reasons_sum_to_its_probability():
    table = shop(300).drop(columns="price")
    found = cross_validate(LogisticRegression, TableDataModule(table, "band"), 2).model.predict(
        table[:8], explain=True
    )
    assert found["band"].nunique() > 1
    total = found["base"] + found.filter(like="contribution_").sum(axis=1)
    np.testing.assert_allclose(total, found.filter(like="probability_").max(axis=1))


def test_both_come_from_a_checkpoint_that_holds_no_row(cli):
    (table := prices(200)).to_csv("train.csv", index=False)
    prices(4, 1).to_csv("new.csv", index=False)
    cli(f"cv {PRICES} --trainer.max_epochs 10 --out run")
    cli("predict --ckpt_path run/model.ckpt --input new.csv --interval 0.9 --explain")
    found = pd.read_csv("predictions.csv")
    shares = found[[f"contribution_{name}" for name in ("size", "town", "age", "sold")]]
    np.testing.assert_allclose(found["base"] + shares.sum(axis=1), found["price"])
    assert found.eval("lower < price < upper").all()
    background = torch.load("run/model.ckpt", weights_only=True)["additions"]["background"].numpy()
    rows = TableDataModule(table, "price").rows.x.numpy()
    assert not np.isclose(background[:, None], rows, equal_nan=True).all(2).any()
    for flags, message in {
        "run/model.ckpt --interval 90": "such as 0.9",
        "run/model.ckpt --interval 0.999": "at most 0.995",
        "run/fold_0/model.ckpt --explain": "not a fold's",
        f"{Path(__file__).parent}/formats/1/classifier/model.ckpt --interval 0.9": "for classes",
    }.items():
        assert message in cli(f"predict --input new.csv --ckpt_path {flags}", 2).err
    assert pd.read_csv("predictions.csv").equals(found)


def test_the_estimators_give_both():
    table = uneven(200).set_axis(range(100, 300))
    x, quick = table.drop(columns="y"), {"folds": 2, "max_epochs": 10}
    regressor = pickle.loads(pickle.dumps(lit_d2l.TableRegressor(**quick).fit(x, table["y"])))
    found = regressor.predict(x[:3], interval=0.9, explain=True)
    assert list(found) == ["prediction", "lower", "upper", "base", "contribution_x0", "contribution_x1"]
    assert list(found.index) == [100, 101, 102]
    classifier = lit_d2l.TableClassifier(**quick).fit(x, np.where(table["y"] > 0, "up", "down"))
    assert (
        classifier.predict(x[:3], explain=True)["prediction"].tolist() == classifier.predict(x[:3]).tolist()
    )


def test_other_data_has_neither():
    model = lit_d2l.fit(
        lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule, trainer={"max_epochs": 1}
    ).model
    with pytest.raises(UsageError, match="on a table"):
        model.predict(torch.zeros(1, 4), interval=0.9)
