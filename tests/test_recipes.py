import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from samples import prices
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from lit_d2l.cli.recipes import shipped


@pytest.mark.parametrize("command", ["fit", "cv --cv.folds 2"])
@pytest.mark.parametrize("recipe", shipped())
def test_every_recipe_runs_and_its_config_repeats_it(cli, metrics, request, real_file, recipe, command):
    text, flags = shipped()[recipe].read_text(), "--trainer.max_epochs 2"
    if "FashionMNIST" in text:
        request.getfixturevalue("fashion_mnist")
        flags += " --data.images 600 --model.width 16"
    if "KaggleHouse" in text:
        real_file("kaggle_house_pred_train.csv")
    if recipe == "table":
        prices(80).to_csv("shop.csv", index=False)
        flags += " --data.path shop.csv --data.target price"
    cli(f"{command} --config {recipe} {flags} --seed_everything 3 --out first")
    cli(f"{command.split()[0]} --config first/config.yaml --out again")
    first, again = metrics("first"), metrics("again")
    assert np.isfinite(first[first["metric"]])
    for timed in (first, again, *first.get("leaderboard", ()), *again.get("leaderboard", ())):
        del timed["seconds"]
    assert first == again
    assert {"model.ckpt", "last.ckpt", "report.html"} <= {path.name for path in Path("first").iterdir()}
    cli("validate --ckpt_path first/model.ckpt --out scored")
    assert metrics("scored")[first["metric"]] == pytest.approx(first[first["metric"]], rel=1e-2)


@pytest.mark.parametrize(
    ("recipe", "ranges"),
    [
        ("polynomial", {"val/mse": (0.008, 0.02)}),
        ("polynomial_underfit", {"train/mse": (2.5, np.inf)}),
        ("polynomial_overfit", {"val/mse": (0.2, np.inf)}),
        ("weight_decay_off", {"weight_norm": (12, 15), "val/mse": (100, np.inf)}),
        ("weight_decay", {"weight_norm": (0.32, 0.41), "val/mse": (0, 0.4)}),
    ],
)
def test_the_textbooks_experiments_come_out_as_in_the_book(cli, metrics, recipe, ranges):
    seeds = range(10 if recipe == "polynomial_overfit" else 3)
    for seed in seeds:
        cli(f"fit --config {recipe} --early_stopping null --seed_everything {seed} --out {seed}")
    for name, (low, high) in ranges.items():
        assert low <= np.median([metrics(str(seed))[name] for seed in seeds]) <= high


@pytest.mark.parametrize("final", ["average", "refit"])
def test_house_prices_from_folds_to_submission(cli, metrics, real_file, final):
    ids = pd.read_csv(real_file("kaggle_house_pred_test.csv"))["Id"]
    cli(f"cv --config house --early_stopping null --cv.final {final} --out run")
    assert 0.15 <= metrics("run")["val/log_rmse"] <= 0.19
    cli("predict --ckpt_path run/model.ckpt --output submission.csv")
    submission = pd.read_csv("submission.csv")
    assert list(submission) == ["Id", "SalePrice"]
    assert submission["Id"].equals(ids)
    assert 150_000 < submission["SalePrice"].mean() < 200_000


def test_the_learned_weights_are_printed_beside_the_true_ones(cli):
    out = cli("fit --config polynomial --model.solver exact --out run").out
    rows = [line.split()[1:] for line in out.splitlines() if line.startswith("x^")]
    learned, true = np.array(rows, dtype=float).T
    assert true.tolist() == [5, 1.2, -3.4, 5.6]
    np.testing.assert_allclose(learned, true, atol=0.1)


def test_tensorboard_has_each_folds_curves_and_the_real_score(cli, metrics):
    cli("cv --config polynomial --cv.folds 3 --trainer.max_epochs 7 --early_stopping null --out run")
    for fold, scores in enumerate(metrics("run")["folds"]):
        events = EventAccumulator(f"run/fold_{fold}").Reload()
        assert [event.step for event in events.Scalars("train/loss")] == list(range(7))
        assert events.Scalars("val/mse")[-1].value == pytest.approx(scores["val/mse"], rel=1e-4)
    events = EventAccumulator("run").Reload()
    assert events.Scalars("final/val/mse")[0].value == pytest.approx(metrics("run")["val/mse"])
    start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(start).hparams["model.lr"].number_value == 0.01
    assert events.PluginTagToContent("custom_scalars")


def test_a_default_run_prints_no_warnings_and_writes_only_its_folder(tmp_path):
    command = [sys.executable, "-m", "lit_d2l", "fit", "--config", "weight_decay"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert all(line.startswith("training: epoch") for line in finished.stderr.splitlines())
    assert "weight_norm" in finished.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_a_terminal_gets_a_bar(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True, raising=False)
    assert re.search(r"\rtraining: .*\|.*/400", cli("fit --config polynomial").err)


def test_help_and_the_bare_import_load_nothing_heavy():
    code = "import sys, lit_d2l.cli.main as m; m.main(['--help']); m.main(['recipes']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "polynomial_overfit" in words
    assert not {"torch", "pandas", "numpy", "lightning"} & set(words)


def test_a_typed_flag_wins_wherever_it_stands(cli):
    config = yaml.safe_load(cli("fit --data.features 7 --config polynomial_underfit --print_config").out)
    assert config["data"]["init_args"]["features"] == 7


def test_early_stopping_delivers_the_best_epoch(cli, metrics):
    cli("fit --config polynomial --model.lr 0.2 --early_stopping.patience 3 --out run")
    curve = [event.value for event in EventAccumulator("run").Reload().Scalars("val/mse")]
    assert len(curve) == metrics("run")["epochs"] == np.argmin(curve) + 1 + 3
    assert metrics("run")["val/mse"] == pytest.approx(min(curve), rel=1e-4)


def test_lightnings_own_callbacks_work(cli, metrics):
    stopping = "{class_path: EarlyStopping, init_args: {monitor: val/loss, stopping_threshold: 5}}"
    cli(f"fit --config polynomial --trainer.callbacks '[{stopping}, ModelCheckpoint, Timer]' --out run")
    curve = [event.value for event in EventAccumulator("run").Reload().Scalars("val/loss")]
    assert curve[-1] < 5 <= curve[-2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("fit --config polynomal", "did you mean 'polynomial'"),
        ("fit --config polynomial --model.weight_dekay 1", "model.weight_decay"),
        ("fit --config polynomial --trainer.max_epoch 1", "trainer.max_epochs"),
        ("fit --config polynomial --model.dropout 2", "model.dropout must be from 0 to 1"),
        ("fit --config polynomial --model.width -3", "model.width"),
        ("fit --config polynomial --data.batch_size -1", "data.batch_size"),
        ("fit --config polynomial --model.lr fast", "model.lr"),
        ("fit --config polynomial --trainer.accelerator tpu", "trainer"),
        ("cv --config polynomial --cv.folds 500", "more than the 200 rows"),
        ("cv --config table --data.path none.csv --data.target y", "none.csv"),
        ("cv --config table", "--data.target"),
        ("cv --config polynomial --cv.mode max", "would pick the worst mse"),
        ("fit --config polynomial --ckpt_path last", "--out"),
        ("fit", "--config"),
        ("test", "--ckpt_path"),
        ("fitt", "did you mean 'fit'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(cli, flags, cause):
    (line,) = cli(flags, status=2).err.splitlines()
    assert cause in line
    assert not list(Path().glob("runs/*"))


def test_a_run_that_diverged_fails_and_leaves_its_folder_usable(cli):
    assert "diverged" in cli("fit --config polynomial --model.lr 100 --out run", status=1).err
    cli("fit --config polynomial --trainer.max_epochs 2 --out run")
