"""Several processes, and a GPU where there is one, against one CPU process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from own import Net, line
from samples import prices, shop

import lit_d2l

DDP = "--trainer.strategy ddp --trainer.devices 2 --trainer.accelerator cpu"
TABLE = "--config table --data.path train.csv --data.target price --trainer.max_epochs 3 --model.dropout 0"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def in_two_processes(words):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    command = [sys.executable, "-m", "lit_d2l", *words.split(), *DDP.split()]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_two_processes_train_and_score_as_one_does(cli, metrics):
    prices(103).to_csv("train.csv", index=False)
    cli(f"cv {TABLE} --trainer.accelerator cpu --out one")
    assert in_two_processes(f"cv {TABLE} --out two").count("Run folder") == 1
    for name in ("train/rmse", "val/rmse"):
        assert metrics("two")[name] == pytest.approx(metrics("one")[name], rel=1e-3)


@pytest.mark.parametrize(
    "recipe",
    [
        "table --data.path train.csv --data.target price",
        pytest.param("dropout --data.images 12000", marks=pytest.mark.long),
    ],
)
def test_two_processes_train_the_default_recipes(cli, metrics, request, recipe):
    if recipe.startswith("dropout"):
        request.getfixturevalue("fashion_mnist")
    prices(103).to_csv("train.csv", index=False)
    cli(f"fit --config {recipe} --trainer.accelerator cpu --out one")
    in_two_processes(f"fit --config {recipe} --out two")
    name = metrics("one")["metric"]
    assert metrics("two")[name] == pytest.approx(metrics("one")[name], rel=0.25)


def test_every_command_keeps_its_tensors_on_a_pretended_gpu(cli, metrics):
    prices(80).to_csv("train.csv", index=False)
    prices(20, seed=1).to_csv("new.csv", index=False)
    table = "--config table --data.path train.csv --data.target price --trainer.max_epochs 2 --cv.folds 2"
    lines = [
        f"cv {table} --out table",
        f"tune {table} --search.trials 3 --out search",
        "test --ckpt_path table/model.ckpt --input new.csv --out table",
        "predict --ckpt_path table/model.ckpt --input new.csv --output gpu.csv",
        "fit --config xor --model.dropout 0.2 --model.batch_norm true --trainer.max_epochs 2 --out xor",
        "validate --ckpt_path xor/model.ckpt",
        "fit --config polynomial_overfit --out exact",
        "study curve --config weight_decay --trainer.max_epochs 2 --cv.folds 2",
        "cv --model own.Net --data own.Lines --model.dropout 0.1 --trainer.max_epochs 2 --out own",
        "test --ckpt_path own/model.ckpt --trust",
    ]
    script = Path(__file__).with_name("pretended_gpu.py")
    finished = subprocess.run([sys.executable, script, *lines], capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    cli("predict --ckpt_path table/model.ckpt --input new.csv --output cpu.csv")
    np.testing.assert_allclose(pd.read_csv("gpu.csv"), pd.read_csv("cpu.csv"), rtol=1e-4)


def test_two_processes_count_each_row_once_and_keep_their_order(cli, metrics):
    prices(103).to_csv("train.csv", index=False)
    prices(31, seed=1).to_csv("new.csv", index=False)
    cli(f"fit {TABLE} --out run")
    using = "--ckpt_path run/model.ckpt --input new.csv"
    cli(f"test {using} --out one")
    cli(f"predict {using} --output one.csv")
    in_two_processes(f"test {using} --out two")
    in_two_processes(f"predict {using} --output two.csv")
    assert metrics("two")["test/rmse"] == pytest.approx(metrics("one")["test/rmse"], rel=1e-6)
    np.testing.assert_allclose(pd.read_csv("two.csv"), pd.read_csv("one.csv"), rtol=1e-6)


def on_both(run, *args, **options):
    return [run(*args, trainer={"max_epochs": 3, "accelerator": a}, **options) for a in ("cpu", "cuda")]


@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": name} for name in ("sgd", "adagrad", "rmsprop", "adam", "adamw")),
        {"batch_norm": True, "residual": True, "max_norm": 3.0, "schedule": "plateau"},
    ],
)
def test_a_gpu_trains_as_the_cpu_does(settings):
    model = lit_d2l.DropoutMLP(width=16, dropout=0, lr=0.01, **settings)
    cpu, gpu = on_both(lit_d2l.cross_validate, model, lit_d2l.XORDataModule)
    assert gpu.mean["val/log_loss"] == pytest.approx(cpu.mean["val/log_loss"], rel=1e-2)


@needs_gpu
@pytest.mark.parametrize(("target", "other"), [("price", "band"), ("band", "price")])
def test_a_gpu_tunes_a_table_as_the_cpu_does(tmp_path, target, other):
    data = lit_d2l.TableDataModule(shop(200), target, drop=[other])
    cpu, gpu = on_both(lit_d2l.tune, lit_d2l.TableModel(dropout=0), data, trials=6, prune=False)
    np.testing.assert_allclose(gpu.trials["score"], cpu.trials["score"], rtol=2e-2)
    result = lit_d2l.cross_validate(lit_d2l.TableModel, data, trainer={"max_epochs": 3}, out=tmp_path)
    pd.testing.assert_frame_equal(
        lit_d2l.predict(tmp_path / "model.ckpt", shop(9)), result.model.predict(shop(9)), atol=1e-4
    )


@needs_gpu
def test_a_gpu_trains_a_users_module_as_the_cpu_does():
    cpu, gpu = on_both(lit_d2l.cross_validate, Net, line())
    assert gpu.mean["val_loss"] == pytest.approx(cpu.mean["val_loss"], rel=1e-2)


@needs_gpu
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_a_gpu_learns_augmented_images(fashion_mnist, precision):
    data = lit_d2l.FashionMNISTDataModule(images=6000, flip=True, shift=1, erase=0.2)
    result = lit_d2l.fit(lit_d2l.DropoutMLP(lr=0.1), data, trainer={"precision": precision})
    assert result.mean["val/accuracy"] > 0.65
