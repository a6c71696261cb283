import os
import sys
from pathlib import Path

import pytest
import torch
from samples import PRICES, prices

import lit_d2l
from lit_d2l.storage.checkpoints import FORMAT, HEADER


@pytest.fixture
def checkpoint(cli):
    cli("fit --config polynomial --trainer.max_epochs 1 --out run")
    return torch.load("run/model.ckpt", weights_only=True)


def test_every_checkpoint_of_a_run_has_a_version_and_needs_no_unpickling(cli):
    prices(60).to_csv("train.csv", index=False)
    cli(f"cv {PRICES} --trainer.max_epochs 1 --cv.final refit --out run")
    paths = list(Path("run").rglob("*.ckpt"))
    assert len(paths) > 2
    assert {torch.load(path, weights_only=True)[HEADER]["format"] for path in paths} == {FORMAT}


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda c: {**c, "extra": Payload()}, "could run code"),
        (lambda c: {"state_dict": c["state_dict"]}, "not written by lit-d2l"),
        (lambda c: {**c, HEADER: {**c[HEADER], "format": FORMAT + 1}}, "upgrade"),
        (lambda c: {HEADER: {"format": FORMAT}}, "model.ckpt"),
        (lambda c: {**c, "folds": [{"state_dict": {}}]}, "do not fit"),
        (lambda c: None, "cut short"),
    ],
)
def test_a_broken_foreign_or_newer_checkpoint_gets_one_line(cli, checkpoint, spoil, cause):
    torch.save(spoil(checkpoint), "bad.ckpt")
    if spoil(checkpoint) is None:
        Path("bad.ckpt").write_bytes(Path("run/model.ckpt").read_bytes()[:2000])
    (line,) = cli("validate --ckpt_path bad.ckpt", status=2).err.splitlines()
    assert cause in line
    with pytest.raises(lit_d2l.UsageError):
        lit_d2l.load("bad.ckpt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"class_path": "stranger.Net", "init_args": {}}},
        {"data": "stranger.Data"},
        {"trainer": {"callbacks": [{"class_path": "stranger.Callback"}]}},
        {"trainer": {"logger": "stranger.Logger"}},
        {"model": {"class_path": "lit_d2l.TableModel", "init_args": {"lr": {"class_path": "stranger.Rate"}}}},
    ],
)
def test_opening_a_checkpoint_imports_nothing_that_it_names(cli, checkpoint, monkeypatch, change):
    Path("stranger.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    checkpoint[HEADER]["config"] |= change
    torch.save(checkpoint, "last.ckpt")
    assert "--trust" in cli("fit --ckpt_path last.ckpt", status=2).err
    if "model" in change:
        with pytest.raises(lit_d2l.UsageError, match="trust"):
            lit_d2l.load("last.ckpt")
    assert not Path("ran").exists()
    cli("fit --ckpt_path last.ckpt --trust", status=2)
    assert Path("ran").exists() or "init_args" in str(change)
    sys.modules.pop("stranger", None)
