"""A user's module is read as it was meant, and gets all that a built-in one does."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import pytorch_lightning
import torch
import zoo
from lightning import LightningDataModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from own import Lines, Net, line
from samples import prices, shop
from sklearn.model_selection import KFold
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassCohenKappa
from zoo import Base, X, Y

import lit_d2l
from lit_d2l import TableDataModule, UsageError, cross_validate, tune

SHORT = {"max_epochs": 3, "enable_progress_bar": False}
cv = partial(cross_validate, folds=3, trainer=SHORT)
search = partial(tune, data=Base.data, space={"model.lr": [1e-6, 0.1]}, folds=2, trainer=SHORT)


def logging(**scores):
    """A module that logs these functions of its loss and its accuracy."""

    class Logging(Base):
        def validation_step(self, batch, _):
            accuracy = (self(batch[0]).argmax(1) == batch[1]).float().mean()
            self.log_dict({name: score(self.loss(batch), accuracy) for name, score in scores.items()})

    return Logging


def test_a_metric_says_which_way_is_better():
    class Collected(Base):
        def make(self):
            self.scores = MetricCollection([MulticlassCohenKappa(3)], prefix="val_")
            return super().make()

        def validation_step(self, batch, _):
            self.scores.update(self(batch[0]), batch[1])
            self.log_dict(self.scores)

    assert search(Collected).best == search(Collected, stack=False).best == {"model.lr": 0.1}


def test_a_direction_is_asked_for_and_never_guessed():
    module = logging(val_mcc=lambda _, accuracy: accuracy)
    for call in (search, partial(cv, data=Base.data, early_stopping=2)):
        with pytest.raises(UsageError, match="mode min or max"):
            call(module)
    assert search(module, mode="max").best == {"model.lr": 0.1}
    assert cv(module, Base.data).mean["val_mcc"] > 0.4


def test_the_whole_loss_counts_and_not_the_first():
    found = search(logging(val_penalty_loss=lambda loss, _: -loss, val_loss=lambda loss, _: loss))
    assert (found.metrics["metric"], found.best) == ("val_loss", {"model.lr": 0.1})
    with pytest.raises(UsageError, match="say which counts"):
        search(logging(val_kl_loss=lambda loss, _: -loss, val_fit_loss=lambda loss, _: loss))


@pytest.mark.parametrize("stack", [True, False])
def test_early_stopping_watches_validation_and_not_a_training_loss(stack):
    class Logging(Base):
        def training_step(self, batch, _):
            self.log("loss", loss := self.loss(batch), on_epoch=True, on_step=False)
            return loss

    noise = TensorDataset(X, Y.roll(7))
    result = cv(Logging(lr=0.05), noise, trainer={"max_epochs": 60}, early_stopping=3, stack=stack)
    for member in result.outcome.members:
        assert member.best_epoch == member.curves["val_loss"].argmin() + 1 == member.epochs - 3


def test_on_fit_end_sees_the_best_weights_also_when_no_epoch_was_left(tmp_path):
    class Scaled(Base):
        def on_fit_end(self):
            self.net[-1].weight.data /= self.net[-1].weight.norm()

    noise, settings = TensorDataset(X, Y.roll(7)), {"trainer": {"max_epochs": 8}, "early_stopping": 20}
    first, again = (cv(Scaled(lr=0.05), noise, **settings, out=tmp_path) for _ in range(2))
    assert any(member.best_epoch < member.epochs == 8 for member in first.outcome.members)
    for member in again.outcome.members:
        assert member.model.module.net[-1].weight.norm().item() == pytest.approx(1)
    assert again.mean == first.mean


class Memorising(Base):
    draws = torch.Generator().manual_seed(0)
    data = TensorDataset(torch.randn(90, 30, generator=draws), torch.randint(2, (90,), generator=draws))

    def __init__(self, net=None):
        super().__init__()
        self.net = net or self.net

    def make(self):
        return nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 2))


def test_no_fold_inherits_what_another_or_the_instance_has_learned():
    shared, trained = Memorising().net, Memorising()
    Trainer(max_epochs=30, logger=False, enable_checkpointing=False).fit(
        trained, DataLoader(trained.data, 32)
    )
    for model in (lambda: Memorising(shared), trained, Memorising(trained.net)):
        assert cv(model, Memorising.data, trainer={"max_epochs": 10}).mean["val/accuracy"] < 0.75


@pytest.mark.parametrize("is_recorded", [False, True])
def test_an_instance_keeps_its_initialisation_and_its_frozen_weights(is_recorded):
    class Prepared(Base):
        def __init__(self, lr: float = 0.0):
            super().__init__(lr)
            if is_recorded:
                self.save_hyperparameters()
            self.extra = nn.Linear(40, 40)
            nn.init.orthogonal_(self.extra.weight)

    module = Prepared()
    module.net[0].requires_grad_(False)
    nn.init.zeros_(module.net[3].weight)
    one, other, _ = cv(module, Base.data).model.members
    assert torch.equal(one.net[0].weight, module.net[0].weight)
    assert not one.net[3].weight.any()
    torch.testing.assert_close(one.extra.weight @ one.extra.weight.T, torch.eye(40))
    assert not torch.equal(one.extra.weight, other.extra.weight)


class Arrays(torch.utils.data.Dataset):
    def __init__(self, shift=0.0):
        self.x = X.numpy() + np.float32(shift)

    def __len__(self):
        return len(Y)

    def __getitem__(self, row):
        return self.x[row], int(Y[row])


@pytest.mark.parametrize(
    ("model", "data", "folds"),
    [
        (Base(lr=0.5), Arrays(), KFold(3)),
        (lambda: Base(lr=0.5), Arrays(), KFold(3)),
        (None, Arrays(1.0), KFold(3)),
        (None, Arrays(), KFold(2)),
    ],
)
def test_a_used_folder_refuses_another_module_data_or_splitter(tmp_path, model, data, folds):
    first = Base() if isinstance(model, Base) else lambda: Base()
    scores = cv(first, Arrays(), folds=KFold(3), out=tmp_path).mean
    assert cv(first, Arrays(), folds=KFold(3), out=tmp_path).mean == scores
    with pytest.raises(UsageError, match="another --out"):
        cv(model or first, data, folds=folds, out=tmp_path)


@pytest.mark.parametrize("hook", ["setup", "configure_model"])
@pytest.mark.parametrize("stack", [True, False])
def test_layers_made_in_a_hook_are_scored_delivered_and_loaded(tmp_path, hook, stack):
    def make_layers(self, stage=None):
        self.net = Base.make(self)

    late = type("Late", (Base,), {"make": lambda self: None, hook: make_layers})
    result = cv(late, Base.data, trainer={"max_epochs": 15}, stack=stack, out=tmp_path)
    assert result.mean["val_loss"] == pytest.approx(result.mean["val/log_loss"], rel=1e-4)
    assert result.mean["val_loss"] < 0.7
    torch.testing.assert_close(
        lit_d2l.load(tmp_path / "model.ckpt", late).predict(X), result.model.predict(X)
    )


class Hooked(Base):
    """Its state is in a checkpoint hook, and its optimizer's holds a NumPy scalar."""

    def make(self):
        self.scale = np.ones(3, "f")
        return super().make()

    def forward(self, x):
        return self.net(x) * torch.from_numpy(self.scale), x

    def loss(self, batch):
        return F.cross_entropy(self(batch[0])[0], batch[1])

    def on_train_epoch_end(self):
        self.scale = self.scale * np.float32(1.1)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["scale"] = self.scale

    def on_load_checkpoint(self, checkpoint):
        self.scale = checkpoint["scale"]

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), np.float64(0.1))
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "val_loss"}


def test_hooks_tuples_and_numpy_survive_saving_and_extending(tmp_path):
    cv(Hooked, Base.data, out=tmp_path)
    longer, whole = (cv(Hooked, Base.data, trainer={"max_epochs": 5}, out=out) for out in (tmp_path, None))
    assert longer.folds == whole.folds
    logits, x = lit_d2l.load(tmp_path / "model.ckpt", Hooked)(X)
    torch.testing.assert_close((logits, x), (whole.model.predict(X), X))
    fold = Hooked.load_from_checkpoint(tmp_path / "fold_1" / "model.ckpt", weights_only=True)
    torch.testing.assert_close(fold.net.state_dict(), whole.model.members[1].net.state_dict())


@pytest.mark.parametrize("model", [Hooked, zoo.OnPlateau], ids=["alone", "stacked"])
def test_an_interrupted_plateau_schedule_ends_as_an_unbroken_one(tmp_path, monkeypatch, model):
    from lit_d2l.storage.journal import Journal

    run, saves, save = partial(cv, model, Base.data, trainer={"max_epochs": 6}), [], Journal.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "is_due", lambda _: True)
        patch.setattr(Journal, "save", lambda own: saves.append(save(own)) or len(saves) < 3 or interrupt())
        run(out=tmp_path)
    assert run(out=tmp_path).folds == run().folds


def interrupt():
    raise KeyboardInterrupt


def test_pytorch_lightnings_classes_get_the_import_to_use():
    class Old(pytorch_lightning.LightningModule):
        pass

    class OldData(pytorch_lightning.LightningDataModule):
        pass

    for model, data in ((Old, Base.data), (Old(), Base.data), (Base, OldData())):
        with pytest.raises(UsageError, match=r"import lightning\.pytorch as pl"):
            cv(model, data)


RARE = (torch.arange(len(X)) < 6).long()


class OnFloats(Base):
    def loss(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch[0])[:, 0], batch[1])


@pytest.mark.parametrize(
    ("model", "data", "splitter"),
    [
        (Base, TensorDataset(X, torch.arange(len(X)) % 2, RARE), "auto"),
        (
            zoo.OnDicts,
            [{"y": y, "x": x, "id": n} for n, (x, y) in enumerate(zip(X, RARE, strict=True))],
            "stratified",
        ),
        (OnFloats, TensorDataset(X, RARE.float()), "auto"),
    ],
)
def test_folds_are_stratified_by_what_the_loss_takes_for_the_label(model, data, splitter):
    oof = cv(model, data, splitter=splitter).oof
    assert oof["target"].tolist() == RARE.tolist()
    assert oof.groupby("fold")["target"].sum().tolist() == [2, 2, 2]


@pytest.mark.parametrize(("draws", "replacement"), [(20, False), (400, True), (None, False)])
def test_a_samplers_settings_are_obeyed(draws, replacement):
    epochs = []

    class Noting(Base):
        def on_train_epoch_start(self):
            epochs.append([])

        def training_step(self, batch, _):
            epochs[-1] += batch[1].tolist()
            return self.loss(batch)

    sampler = draws and WeightedRandomSampler(torch.ones(76), draws, replacement)
    cv(Noting, DataLoader(TensorDataset(X[:76], torch.arange(76), Y[:76]), 8, sampler=sampler), folds=2)
    for rows in epochs:
        assert len(rows) == (draws or 76) // 2
        assert (len(set(rows)) < len(rows), rows == sorted(rows)) == (replacement, not draws)


@pytest.mark.parametrize("stack", [True, False])
def test_batch_norm_never_gets_a_last_batch_of_one_row(stack):
    assert cv(zoo.Normed, Base.data, batch_size=17, stack=stack).mean["val_loss"] < 1.2
    data = lit_d2l.XORDataModule(train_rows=51)
    assert lit_d2l.fit(lit_d2l.DropoutMLP(width=4, batch_norm=True), data, stack=stack).mean["epochs"]


def test_each_fold_has_its_own_logs_and_checkpoints(tmp_path):
    trainer = {**SHORT, "logger": CSVLogger(tmp_path), "callbacks": [ModelCheckpoint(tmp_path / "kept")]}
    cv(Base, Base.data, trainer=trainer)
    assert [len(pd.read_csv(path)) for path in tmp_path.rglob("metrics.csv")] == [3, 3, 3]
    assert sorted(path.parent.name for path in tmp_path.rglob("*.ckpt")) == ["fold_0", "fold_1", "fold_2"]


def test_bags_give_that_many_models_a_fold():
    result = cv(Base, Base.data, bags=2)
    assert len({member.net[0].weight.sum().item() for member in result.model.members}) == 6
    assert len(result.oof) == len(X)


def test_a_model_predicts_tensors_datasets_loaders_and_files_alike(cli):
    cli("cv --model own.Net --data own.Lines --trainer.max_epochs 2 --cv.folds 2 --out run")
    model, rows = lit_d2l.load("run/model.ckpt", Net), line(9, seed=5)
    x = rows.tensors[0]
    expected = sum(member(x) for member in model.members).detach() / 2
    for source in (x, x.double().numpy(), rows, TensorDataset(x), DataLoader(rows, 4)):
        torch.testing.assert_close(model.predict(source), expected)
    np.save("new.npy", x.numpy())
    pd.DataFrame(x.numpy(), columns=list("abc")).to_csv("new.csv", index=False)
    for name in ("new.npy", "new.csv"):
        cli(f"predict --ckpt_path run/model.ckpt --trust --input {name} --output out.csv")
        np.testing.assert_allclose(pd.read_csv("out.csv"), expected, atol=1e-6)
    for wrong, cause in ((x[:, :2], r"takes \(rows, 3\)"), (x.byte(), "not bytes")):
        with pytest.raises(UsageError, match=cause):
            model.predict(wrong)


def test_test_scores_the_delivered_average_and_never_training_rows(tmp_path):
    model = cv(Net, Lines, trainer={"max_epochs": 1}, out=tmp_path).model
    x, y = Lines().test_dataloader().dataset.tensors
    scores = lit_d2l.test(tmp_path / "model.ckpt", trust=True)
    assert scores["test_loss"] == pytest.approx(F.mse_loss(model.predict(x), y).item(), rel=1e-5)
    with pytest.raises(UsageError, match="has trained on"):
        lit_d2l.test(tmp_path / "model.ckpt", line(), trust=True)


def test_a_data_modules_batch_hooks_reach_the_predictions(tmp_path):
    class Shrinking(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(TensorDataset(X * 100, Y), 16)

        def on_after_batch_transfer(self, batch, index):
            return batch[0] / 100, batch[1]

    hooked, plain = cv(Base, Shrinking()), cv(Base, DataLoader(Base.data, 16))
    pd.testing.assert_frame_equal(hooked.oof, plain.oof, atol=1e-4)


@pytest.mark.parametrize(("target", "other"), [("price", "band"), ("band", "price")])
def test_a_users_net_on_a_table_gets_all_that_ours_does(cli, target, other):
    class Own(Base):
        def setup(self, stage):
            task = self.trainer.datamodule.task
            self.net, self.classify = nn.Linear(task.inputs, task.outputs), task.classify

        def loss(self, batch):
            return (F.cross_entropy if self.classify else F.mse_loss)(self(batch[0]), batch[1])

    train, new = (shop(rows, seed).drop(columns=[other, "sold"]) for rows, seed in ((150, 0), (40, 1)))
    result = cv(Own, TableDataModule(train, target), trainer={"max_epochs": 20}, out="run")
    model, opening = lit_d2l.load("run/model.ckpt", Own), {"model": Own}
    predicted = model.predict(new)
    pd.testing.assert_frame_equal(predicted, result.model.predict(new.to_dict("records")))
    scores = lit_d2l.test("run/model.ckpt", new, **opening)
    if target == "band":
        assert scores["test/accuracy"] == (predicted["band"] == new["band"]).mean() > 0.6
    else:
        assert scores["test/mse"] == pytest.approx(((predicted["price"] - new["price"]) ** 2).mean())
    with pytest.raises(UsageError, match="has seen all"):
        lit_d2l.test("run/model.ckpt", train, **opening)
    session = onnxruntime.InferenceSession(lit_d2l.export("run/model.ckpt", **opening))
    raw = next(model.data.read_input(new, labelled=False)).x
    np.testing.assert_allclose(session.run(None, {"x": raw.numpy()})[0], model.values(raw), atol=1e-4)
    assert 'id="columns"' in Path("run/report.html").read_text()


def test_images_are_converted_or_refused(fashion_mnist):
    data = lit_d2l.FashionMNISTDataModule(images=300)
    model = lit_d2l.fit(lit_d2l.DropoutMLP(width=8), data, trainer=SHORT).model
    images = data.test_rows.x[:5]
    for same in (images.float(), images[:, 0].numpy(), images.flatten(1).long(), TensorDataset(images)):
        torch.testing.assert_close(model.predict(same), model.predict(images))
    with pytest.raises(UsageError, match="bytes from 0 to 255"):
        model.predict(images / 255)


def test_predicting_changes_no_process_wide_setting():
    model = cv(lit_d2l.TableModel, TableDataModule(prices(60), "price")).model
    backend, met = torch.backends.mkldnn.matmul, set()
    before = backend.fp32_precision, torch.get_num_threads(), torch.initial_seed()
    model.members[0].register_forward_hook(
        lambda *_: met.add((backend.fp32_precision, torch.get_num_threads(), torch.initial_seed()))
    )
    model.predict(prices(20_000))
    assert met == {before}


def test_processes_that_cannot_hand_back_their_results_are_refused():
    with pytest.raises(UsageError, match="strategy ddp"):
        cv(Base, Base.data, trainer={"strategy": "ddp_fork", "devices": 2, "accelerator": "cpu"})


def test_a_worker_under_srun_runs_alone_and_writes_its_results(tmp_path):
    slurm = {
        "NTASKS": 4,
        "NTASKS_PER_NODE": 4,
        "PROCID": 2,
        "LOCALID": 2,
        "NODEID": 0,
        "JOB_NAME": "x",
        "JOB_ID": 1,
    }
    environment = os.environ | {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    words = "-m lit_d2l cv --config xor --trainer.max_epochs 2 --trainer.callbacks Timer --out run"
    finished = subprocess.run(
        [sys.executable, *words.split()], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "Run folder" in finished.stdout, finished.stderr
    assert (tmp_path / "run" / "model.ckpt").exists()


def test_a_stock_trainer_gets_no_float64_on_apples_gpu():
    data = TableDataModule(prices(60), "price")
    data.trainer = type("OnAMac", (), {"strategy": type("", (), {"root_device": torch.device("mps")})})
    assert {tensor.dtype for tensor in next(iter(data.val_dataloader()))} == {torch.float32}
    assert data.val_dataloader().dataset[0][0].is_cpu
