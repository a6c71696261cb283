"""No command writes over an input, or over results that are not its own."""

import io
import os
import shutil
import sys
from pathlib import Path

import filelock
import pytest
from own import Net, line
from samples import PRICES, prices, shop

import lit_d2l
from lit_d2l.cli.main import main
from lit_d2l.runs.folders import locked

BRIEF = "--trainer.max_epochs 1 --cv.folds 2"
USING = "--ckpt_path run/model.ckpt"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for seed, name in enumerate(["train.csv", "new.csv", "later.csv"]):
            prices(60, seed).to_csv(name, index=False)
        for command in (
            f"cv {PRICES} {BRIEF} --out run",
            f"fit {PRICES} {BRIEF} --out other",
            f"study lr --config polynomial {BRIEF} --study.values [0.01,0.1] --out study",
            "validate --ckpt_path other/model.ckpt --out scores",
        ):
            main(command.split())
        for name in ("mine/metrics.json", "plots/study.png", "folds/fold_0/model.ckpt"):
            Path(name).parent.mkdir(parents=True)
            Path(name).write_text("mine")
        shutil.copytree("other", "unfinished", ignore=shutil.ignore_patterns("m*"))
    return folder


@pytest.fixture
def cli(cli, made):
    shutil.copytree(made, ".", dirs_exist_ok=True)
    return cli


def files():
    return {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "places"),
    [
        (f"test {USING} --input new.csv --out", "study other unfinished scores mine"),
        (f"validate {USING} --out", "study scores mine"),
        (
            f"predict {USING} --input new.csv --output",
            "new.csv train.csv later.csv run/oof.csv other/model.ckpt scores/metrics.json run",
        ),
        (f"export {USING} --output", "later.csv run/metrics.json unfinished/model.ckpt"),
        (f"cv {PRICES} {BRIEF} --out", "study other scores mine plots folds"),
        (f"study lr --config polynomial {BRIEF} --out", "run study plots"),
    ],
)
def test_inputs_and_other_results_are_never_replaced(cli, command, places):
    if command.startswith("export"):
        pytest.importorskip("onnxscript")
    before = files()
    for place in places.split():
        assert "--out" in cli(f"{command} {place}", status=2).err
    assert files() == before


def test_a_models_own_scores_and_predictions_may_be_written_again(cli, metrics):
    trained = {name: value for name, value in metrics("run").items() if name != "notes"}
    for name in ("new.csv", "later.csv"):
        cli(f"predict {USING} --input {name}")
        for out in ("run", "fresh"):
            cli(f"test {USING} --input {name} --out {out}")
            cli(f"validate {USING} --out {out}")
    tested = lit_d2l.test("run/model.ckpt", "later.csv")["test/rmse"]
    assert metrics("run").items() > trained.items()
    for out in ("run", "fresh"):
        assert (metrics(out)["test/rmse"], metrics(out)["val/rmse"]) == (tested, trained["val/rmse"])


@pytest.mark.parametrize(("header", "target"), [(["x", "~y"], "~y"), (False, "column_2")])
def test_earlier_predictions_are_not_taken_for_data(cli, header, target):
    prices(60)[["size", "price"]].to_csv("narrow.csv", index=False, header=header)
    cli(f"fit --config table --data.path narrow.csv --data.target {target} {BRIEF} --out narrow")
    for _ in range(2):
        assert "Wrote 60" in cli("predict --ckpt_path narrow/model.ckpt --input narrow.csv").out


def test_scores_stay_out_of_a_folder_that_is_training(cli):
    with locked(Path("run")):
        assert "another run is using" in cli(f"validate {USING} --out run", status=2).err


def test_a_run_deletes_nothing_but_its_own_leftovers(tmp_path):
    kept = [tmp_path / "stacks" / "mine.ckpt", tmp_path / "inner_run" / ".0123456789ab.partial"]
    leftover = tmp_path / ".0123456789ab.partial"
    for path in (*kept, leftover):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    lit_d2l.tune(Net, line(20), {"model.lr": [0.1]}, folds=2, trainer={"max_epochs": 1}, out=tmp_path)
    assert [path.exists() for path in (*kept, leftover)] == [True, True, False]


@pytest.mark.parametrize("release_deletes", [False, True], ids=["as on Unix", "as on Windows"])
def test_a_refused_command_leaves_no_folder_and_deletes_no_lock_that_it_holds(
    cli, monkeypatch, release_deletes
):
    held, unlink = [], os.unlink

    class Lock(filelock.FileLock):
        def acquire(self, **options):
            super().acquire(**options)
            held.append(Path(self.lock_file).absolute())

        def release(self, force=False):
            super().release(force)
            if held and (path := held.pop()) and release_deletes:
                path.unlink()

    def unlink_unless_held(path, **options):
        if Path(path).absolute() in held:
            raise PermissionError("the file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(filelock, "FileLock", Lock)
    monkeypatch.setattr(os, "unlink", unlink_unless_held)
    assert "folds" in cli(f"cv {PRICES} --cv.folds 100 --out refused", status=2).err
    assert not Path("refused").exists()


@pytest.mark.parametrize(
    ("command", "stream", "text"),
    [
        (f"fit --config table --data.path shop.csv --data.target band {BRIEF}", "stdout", "низкий"),
        ("fit --model.help PolynomialRegression", "stdout", "λ"),
        ("fit --config нет", "stderr", "нет"),
    ],
)
def test_redirected_output_holds_any_letter(cli, monkeypatch, command, stream, text):
    shop(90).astype({"band": str}).replace("low", "низкий").to_csv("shop.csv", index=False)
    redirected = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, redirected)
        cli(command, status=2 * (stream == "stderr"))
    assert text in redirected.buffer.getvalue().decode()
