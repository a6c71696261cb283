import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from own import Net, line
from samples import PRICES, prices
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold
from torch.utils.data import TensorDataset

import lit_d2l
from lit_d2l import LogRMSERegressor, TableDataModule, TableModel, UsageError, cross_validate

FOLDS = KFold(3, shuffle=True, random_state=0)
SCORED = next(FOLDS.split(np.arange(120)))[1]
WATCHERS = {
    "early stopping": (LogRMSERegressor(lr=0.3), {"early_stopping": 2}),
    "plateau": (LogRMSERegressor(lr=0.3, schedule="plateau", schedule_epochs=1), {"early_stopping": None}),
    "blend": (TableModel(), {}),
    "bags": (TableModel(variants=2), {"bags": 2}),
    "callback": (
        LogRMSERegressor(lr=0.3),
        {
            "early_stopping": None,
            "trainer": {"max_epochs": 12, "callbacks": [EarlyStopping("val/loss", patience=1)]},
        },
    ),
}


def predictions(frame, model, options):
    data = TableDataModule(frame, "price", metric="rmse")
    oof = cross_validate(model, data, FOLDS, **{"trainer": {"max_epochs": 12}, **options}).oof
    return oof["prediction"].to_numpy()


@pytest.mark.parametrize("watcher", WATCHERS)
def test_a_folds_predictions_do_not_depend_on_its_scored_targets(watcher):
    frame = prices(120)
    changed = frame.copy()
    changed.loc[SCORED, "price"] = 100 - 7 * changed.loc[SCORED, "price"]
    before, after = (predictions(table, *WATCHERS[watcher]) for table in (frame, changed))
    np.testing.assert_allclose(before[SCORED], after[SCORED], atol=1e-6)
    assert np.abs(np.delete(before - after, SCORED)).mean() > 1


@pytest.mark.parametrize("watcher", ["early stopping", "blend"])
def test_scaling_and_imputation_do_not_learn_from_scored_rows(watcher):
    frame = prices(120)
    changed = frame.copy()
    changed.loc[SCORED[:10], ["size", "age"]] *= 3
    before, after = (predictions(table, *WATCHERS[watcher]) for table in (frame, changed))
    np.testing.assert_allclose(before[SCORED[10:]], after[SCORED[10:]], atol=1e-5)


def test_a_users_callback_watches_rows_from_the_training_set():
    x, y = line().tensors
    changed = y.index_fill(0, torch.from_numpy(SCORED), 50)
    trainer = {"max_epochs": 15, "callbacks": [EarlyStopping("val_loss", patience=1)]}
    before, after = (
        cross_validate(Net, TensorDataset(x, t), FOLDS, trainer=trainer).oof for t in (y, changed)
    )
    np.testing.assert_array_equal(before["prediction"][SCORED], after["prediction"][SCORED])


def test_every_row_is_scored_once_per_repeat_by_weights_of_its_own():
    result = cross_validate(
        TableModel(variants=1), TableDataModule(prices(53), "price"), 4, repeats=2, trainer={"max_epochs": 2}
    )
    assert result.oof["row"].value_counts().to_dict() == dict.fromkeys(range(53), 2)
    by_fold = [
        root_mean_squared_error(rows["target"], rows["prediction"]) for _, rows in result.oof.groupby("fold")
    ]
    np.testing.assert_allclose([fold["val/rmse"] for fold in result.folds], by_fold)
    assert result.mean["val/rmse"] == pytest.approx(np.mean(by_fold))


def test_an_instance_gets_fresh_weights_in_each_fold():
    module = Net(lr=0.0)
    members = cross_validate(module, line(), 2, trainer={"max_epochs": 1}).model.members
    weights = [net.layers[0].weight for net in (module, *members)]
    assert len({weight.sum().item() for weight in weights}) == 3


def test_leave_one_out_is_scored_on_its_pooled_predictions():
    data = TableDataModule(prices(30), "price", features="plain", metric="rmse")
    result = cross_validate(
        LogRMSERegressor(solver="exact", weight_decay=0.1), data, splitter="leave_one_out"
    )
    assert result.mean["val/rmse"] == pytest.approx(
        root_mean_squared_error(result.oof["target"], result.oof["prediction"])
    )
    assert "pooled" in " ".join(result.notes)


def test_the_test_split_plays_no_part_in_training():
    frame, options = prices(100), {"trainer": {"max_epochs": 3}}
    data = TableDataModule(frame, "price", test_fraction=0.2)
    changed = frame.copy()
    changed.loc[data.test_rows.source_rows, "price"] += 100
    before, after = (
        cross_validate(TableModel, TableDataModule(t, "price", test_fraction=0.2), **options)
        for t in (frame, changed)
    )
    pd.testing.assert_frame_equal(before.oof, after.oof)
    assert len(before.oof) == 80


def test_fashion_mnist_validates_on_training_images(fashion_mnist):
    data = lit_d2l.FashionMNISTDataModule()
    assert (len(data.holdout().train), len(data.holdout().scored), len(data.test_rows)) == (
        54_000,
        6000,
        10_000,
    )


def test_a_model_is_never_scored_on_rows_that_it_trained_on(cli, metrics):
    prices(90).to_csv("train.csv", index=False)
    pd.concat([prices(90)[:30], prices(25, seed=1)]).to_csv("mixed.csv", index=False)
    prices(25, seed=1).to_csv("new.csv", index=False)
    cli(f"cv {PRICES} --trainer.max_epochs 3 --out run")
    assert "no labelled rows" in cli("test --ckpt_path run/model.ckpt", status=2).err
    assert "has seen all" in cli("test --ckpt_path run/model.ckpt --input train.csv", status=2).err
    assert "30 rows are left out" in cli("test --ckpt_path run/model.ckpt --input mixed.csv --out mixed").out
    cli("test --ckpt_path run/model.ckpt --input new.csv --out new")
    assert metrics("mixed")["test/rmse"] == pytest.approx(metrics("new")["test/rmse"])
    assert lit_d2l.validate("run/model.ckpt")["val/rmse"] == metrics("run")["val/rmse"]
    assert "test --input" in cli("validate --ckpt_path best --out run --data.path new.csv", status=2).err
    with pytest.raises(UsageError, match="test split differs"):
        lit_d2l.test("run/model.ckpt", data={"test_fraction": 0.2})


def test_a_score_that_chose_something_is_labelled_optimistic():
    pair, trainer = (lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule), {"max_epochs": 2}
    assert "optimistic" in lit_d2l.fit(*pair, trainer=trainer).notes[0]
    assert "optimistic" in lit_d2l.tune(*pair, trials=2, trainer=trainer).notes[0]
    assert not lit_d2l.fit(*pair, trainer=trainer, early_stopping=None).notes
