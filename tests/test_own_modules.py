"""Each half of a pair works beside a stranger's other half, and so do the commands."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from own import Lines, Net, line
from samples import prices, shop
from torch.utils.data import DataLoader, TensorDataset

import lit_d2l
from lit_d2l import UsageError, cross_validate

BARE = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
OWN = "--model own.Net --data own.Lines --trainer.max_epochs 6"


def test_folds_of_a_dataset_are_keyed_by_what_the_module_logs():
    result = cross_validate(Net, line(), folds=4, batch_size=8, trainer={"max_epochs": 6})
    errors = (result.oof["prediction"] - result.oof["target"]) ** 2
    np.testing.assert_allclose(
        [f["val_loss"] for f in result.folds], errors.groupby(result.oof["fold"]).mean(), 1e-4
    )
    assert result.mean["val_loss"] == result.mean["val/loss"] < 0.05
    assert result.mean["train_loss"] < 0.05


def test_folds_keep_the_loaders_batch_size_and_collate_function():
    sizes = []

    def collate(items):
        sizes.append(len(items))
        return torch.utils.data.default_collate(items)

    class Collated(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(line(), 7, collate_fn=collate)

    cross_validate(Net, Collated(), 2, trainer={"max_epochs": 1})
    assert max(sizes) == 7


@pytest.mark.parametrize("command", ["fit", "cv --cv.monitor val_loss --cv.mode min --cv.folds 2"])
def test_the_command_line_takes_a_users_classes(cli, metrics, command):
    cli(f"{command} {OWN} --model.hidden 4 --out run")
    assert metrics("run")["val/loss"] < 0.05
    assert "--trust" in cli("test --ckpt_path run/model.ckpt", status=2).err
    cli("test --ckpt_path run/model.ckpt --trust --out run")
    assert metrics("run")["test_loss"] < 0.05
    cli("predict --ckpt_path run/model.ckpt --model own.Net --data own.Lines --output p.csv")
    x = Lines().test_dataloader().dataset.tensors[0]
    expected = lit_d2l.load("run/model.ckpt", Net)(x).detach()[:, 0]
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], expected, atol=1e-5)


def test_tensors_cut_by_the_batch_train_as_rows_collated_one_by_one():
    part = torch.utils.data.Subset(line(), range(119, 20, -1))
    fast, plain = (cross_validate(Net, rows, 2, trainer={"max_epochs": 2}) for rows in (part, list(part)))
    assert fast.folds == plain.folds


def test_a_callback_that_needs_a_logger_works_without_a_run_folder():
    trainer = {"max_epochs": 3, "callbacks": [LearningRateMonitor()]}
    assert cross_validate(Net, line(), 2, batch_size=8, trainer=trainer).mean["val_loss"] < 0.5


def test_a_score_that_is_not_logged_is_named():
    with pytest.raises(UsageError, match="did you mean 'val_loss'"):
        cross_validate(Net, line(), 2, monitor="val_los", trainer={"max_epochs": 1})


@pytest.mark.parametrize(
    ("module", "data", "outputs"),
    [
        (lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule, 1),
        (lit_d2l.WeightDecayRegression, lit_d2l.SyntheticLinearDataModule, 1),
        (lit_d2l.DropoutMLP, lit_d2l.XORDataModule, 2),
        (
            lit_d2l.TableModel,
            lambda: lit_d2l.TableDataModule(shop(200), "band", drop=["price"], test_fraction=0.2),
            3,
        ),
    ],
)
def test_a_pair_trains_saves_and_loads_in_a_stock_trainer(tmp_path, module, data, outputs):
    net, data = module(), data()
    trainer = Trainer(max_epochs=8, **BARE)
    before = trainer.validate(net, data, verbose=False)[0]["val/loss"]
    trainer.fit(net, data)
    assert trainer.callback_metrics["val/loss"] < before
    assert trainer.test(net, data, verbose=False)[0]["test/loss"] > 0
    assert torch.cat(trainer.predict(net, data)).shape == (len(data.test_rows), outputs)
    trainer.save_checkpoint(tmp_path / "stock.ckpt")
    x, _ = next(iter(data.val_dataloader()))
    assert net.eval()(x).shape == (len(x), outputs)
    torch.testing.assert_close(
        module.load_from_checkpoint(tmp_path / "stock.ckpt", weights_only=True).eval()(x), net(x)
    )


@pytest.mark.parametrize("module", [lit_d2l.PolynomialRegression, lit_d2l.TableModel])
def test_a_built_in_module_learns_from_any_loader(module):
    net, (x, y) = module(), line().tensors
    Trainer(max_epochs=25, **BARE).fit(net, DataLoader(TensorDataset(x, y), 10, shuffle=True))
    assert torch.nn.functional.mse_loss(net.eval()(x), y) < 0.1


def test_a_built_in_data_module_feeds_any_module():
    data = lit_d2l.TableDataModule(prices(200), "price", features="plain")
    result = cross_validate(lambda: Net(inputs=data.task.inputs), data, 2, trainer={"max_epochs": 20})
    assert np.corrcoef(result.oof["prediction"], result.oof["target"])[0, 1] > 0.7
    assert result.oof["prediction"].mean() == pytest.approx(result.oof["target"].mean(), abs=0.3)


def test_one_fold_of_the_house_prices_for_any_trainer(real_file):
    real_file("kaggle_house_pred_train.csv")
    data = lit_d2l.KaggleHouseDataModule(folds=5, fold=2)
    x, y = next(iter(data.train_dataloader()))
    assert (x.shape, y.shape, len(data.val_dataloader().dataset)) == ((64, 331), (64, 1), 292)
