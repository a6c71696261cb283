"""The house recipe on other scales than the textbook's."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from samples import prices

from lit_d2l import KaggleHouseDataModule, LogRMSERegressor, TableDataModule, cross_validate


@pytest.mark.parametrize("module", [TableDataModule, KaggleHouseDataModule])
def test_raw_features_are_the_files_numbers_with_gaps_filled_from_training_rows(module):
    frame = prices(100).drop(columns="sold")
    raw, plain = (module(path=frame, target="price", features=kind) for kind in ("raw", "plain"))
    x, scaled = (torch.cat([x for x, _ in data.val_dataloader()]) for data in (raw, plain))
    numbers = frame[["size", "age"]]
    scored = numbers.iloc[raw.split.scored]
    assert scored["age"].isna().any()
    np.testing.assert_allclose(x[:, :2], scored.fillna(numbers.iloc[raw.split.train].mean()), rtol=1e-6)
    assert torch.equal(x[:, 2:], scaled[:, 2:])


def test_a_stored_model_of_raw_features_is_the_least_squares_line(cli):
    frame = prices(60).dropna()[["size", "age", "price"]]
    frame.to_csv("train.csv", index=False)
    data = "--data.path train.csv --data.target price --data.features raw --data.val_fraction 0"
    cli(f"fit --config house {data} --model.solver exact --out run")
    cli("predict --ckpt_path run/model.ckpt --input train.csv --output predicted.csv")
    x = np.c_[frame[["size", "age"]], np.ones(len(frame))]
    line = np.linalg.lstsq(x, frame["price"])[0]
    np.testing.assert_allclose(pd.read_csv("predicted.csv")["price"], x @ line, rtol=1e-4)
    weights = LogRMSERegressor.load_from_checkpoint("run/model.ckpt").weights[0]
    np.testing.assert_allclose(weights.detach()[0], line[:2], rtol=1e-4)


@pytest.mark.parametrize(
    ("given", "is_scaled", "used"), [(None, False, 5), (None, True, 0.001), (5.0, True, 5), (0.1, False, 0.1)]
)
def test_the_default_rate_follows_the_targets_scale_and_a_given_one_stands(given, is_scaled, used):
    trainer = Trainer(max_steps=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    data = TableDataModule(prices(40), "price", scale_target=is_scaled)
    trainer.fit(LogRMSERegressor(lr=given), datamodule=data)
    assert {group["lr"] for group in trainer.optimizers[0].param_groups} == {used}


def test_the_module_learns_any_table_with_the_defaults_of_both():
    result = cross_validate(LogRMSERegressor, TableDataModule(prices(300), "price"), folds=2)
    assert result.metrics["stacked"]
    assert result.mean["val/log_rmse"] < result.mean["baseline/log_rmse"] / 2
