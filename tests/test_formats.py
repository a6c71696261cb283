"""Run folders as a released version wrote them: formats/runs.py made them."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from formats import runs
from own import Net, line
from samples import shop

import lit_d2l
from lit_d2l.cli.parser import CommandLine
from lit_d2l.plain_values import flatten
from lit_d2l.runs.resuming import identity

STORED = Path(__file__).with_name("formats") / "1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def copy_of(tmp_path):
    return lambda run: Path(shutil.copytree(STORED / run.__name__, tmp_path / run.__name__))


def test_a_regressor_predicts_as_it_did():
    expected = pd.read_csv(STORED / "predictions.csv")
    predicted = lit_d2l.load(STORED / "model.ckpt").predict(expected.drop(columns="price"))
    np.testing.assert_allclose(predicted["price"], expected["price"], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "predict"),
    [
        ("classifier", lambda load: load().predict(shop(5, seed=1)).iloc[:, 1:]),
        ("images", lambda load: load()(runs.PIXELS)),
        ("own", lambda load: load(Net)(line(5, seed=9).tensors[0])),
        ("search", lambda load: load().predict()["y"][:5]),
    ],
)
def test_a_model_predicts_as_it_did(name, predict):
    with torch.no_grad():
        predicted = predict(partial(lit_d2l.load, STORED / name / "model.ckpt"))
    np.testing.assert_allclose(predicted, EXPECTED[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("run", runs.FINISHED)
def test_a_finished_run_gives_its_result_again_and_stays_as_it_is(request, copy_of, metrics, run):
    if run is runs.images:
        request.getfixturevalue("fashion_mnist")
    folder = copy_of(run)
    files, name = {path: path.read_bytes() for path in folder.rglob("*.*")}, metrics(folder)["metric"]
    assert run(folder).mean[name] == pytest.approx(metrics(folder)[name], rel=1e-4)
    assert files == {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("run", [run for run in runs.UNFINISHED if run is not runs.cut_search])
def test_an_unfinished_run_ends_as_it_would_have(copy_of, run):
    result = run(copy_of(run))
    name = result.metrics["metric"]
    assert result.mean[name] == pytest.approx(EXPECTED[run.__name__][name], rel=1e-3)
    assert result.mean["epochs"] == 9


@pytest.mark.parametrize("run", [runs.search, runs.cut_search])
def test_a_search_keeps_its_trials_and_goes_on(copy_of, run):
    folder = copy_of(run)
    before = pd.read_csv(folder / "trials.csv")
    runs.search(folder, trials=16)
    after = pd.read_csv(folder / "trials.csv")
    pd.testing.assert_frame_equal(after[: len(before)], before, check_dtype=False)
    assert len(after) == 16
    assert "running" not in set(after["state"])


@pytest.mark.parametrize("name", ["search", "classifier", "awkward", "images"])
def test_a_shared_search_is_known_by_the_settings_that_it_had(name):
    path = STORED / name / "config.yaml"
    before = yaml.safe_load(path.read_text())
    now = CommandLine("tune", [f"--config={path}"]).recipe.config()
    if "cutoff" in now["data"]["init_args"]:
        now["data"]["init_args"]["cutoff"] = None  # as a worker that is given no flag has it
    assert identity(before | now) == identity(before)
    assert identity(before).items() <= dict(flatten(before)).items()


def test_a_model_keeps_the_columns_and_the_splits_that_it_had(metrics):
    path, data = STORED / "awkward" / "model.ckpt", {"path": runs.awkward_table()}
    assert lit_d2l.test(path, data=data)["test/rmse"] == pytest.approx(EXPECTED["awkward"], rel=1e-5)
    assert lit_d2l.validate(path, data=data)["val/rmse"] == pytest.approx(
        metrics(path.parent)["val/rmse"], rel=1e-5
    )


def test_a_stock_trainer_goes_on_from_its_own_checkpoint():
    assert runs.stock(ckpt_path=STORED / "stock.ckpt") == pytest.approx(EXPECTED["stock"], rel=1e-4)


def test_a_search_may_be_told_to_minimise_as_it_did(copy_of):
    pair, folder = (lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule), copy_of(runs.search)
    go_on = partial(lit_d2l.tune, *pair, trials=6, folds=2, trainer=runs.epochs(6), out=folder)
    with pytest.raises(lit_d2l.UsageError, match="mode"):
        go_on(mode="max")
    assert len(go_on(mode="min").trials) == 6
