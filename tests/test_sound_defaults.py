"""Awkward targets and columns that must give a sound model with no flag."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from samples import noise
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold

import lit_d2l
from lit_d2l import RangeWarning, TableDataModule, TableModel, UsageError, cross_validate
from lit_d2l.data.tails import wild_targets

BRIEF = {"folds": 2, "trainer": {"max_epochs": 3}}


def rare(rows, seed):
    frame = noise(rows, 5, seed)
    chance = 1 / (1 + np.exp(5.6 - 1.5 * frame["x0"]))
    return frame.assign(y=(np.random.default_rng(seed + 1).random(rows) < chance).astype(int))


def test_a_rare_class_gets_probabilities_that_come_true():
    frame, new = rare(3000, 0), rare(30_000, 2)
    result = cross_validate(TableModel, TableDataModule(frame, "y"))
    predicted = result.model.predict(new)["probability_1"]
    for probabilities in (predicted, result.oof["probability_1"]):
        assert probabilities.mean() == pytest.approx(frame["y"].mean(), rel=0.2)
    assert log_loss(new["y"], predicted) < 0.9 * log_loss(new["y"], np.full(len(new), frame["y"].mean()))


@pytest.mark.parametrize("classes", [(3, 7), (False, True), ("0", "1"), (0.0, 1.0)], ids=str)
def test_labels_keep_their_type(classes, tmp_path):
    frame = noise(120, 2)
    frame["y"] = np.array(classes)[(frame["x0"] > 0).astype(int)]
    result = cross_validate(
        TableModel, TableDataModule(frame, "y"), 2, trainer={"max_epochs": 10}, out=tmp_path
    )
    stored = lit_d2l.predict(tmp_path / "model.ckpt", frame)
    for labels in (
        result.model.predict(frame)["y"],
        stored["y"],
        result.oof["prediction"],
        result.oof["target"],
    ):
        assert labels.dtype.kind == frame["y"].dtype.kind
        assert (labels == frame["y"]).mean() > 0.85


def test_a_files_labels_are_typed_in_python_and_written_as_they_were(cli):
    frame = noise(60, 2)
    frame.assign(y=np.where(frame["x0"] > 0, "TRUE", "FALSE")).to_csv("t.csv", index=False)
    cli("cv --config table --data.path t.csv --data.target y --trainer.max_epochs 1 --out run")
    cli("predict --ckpt_path run/model.ckpt --input t.csv")
    assert lit_d2l.load("run/model.ckpt").predict("t.csv")["y"].dtype == bool
    assert set(pd.read_csv("predictions.csv", dtype=str)["y"]) <= {"TRUE", "FALSE"}
    assert set(pd.read_csv("run/oof.csv", dtype=str)["target"]) == {"TRUE", "FALSE"}


def test_a_probability_that_is_nan_never_becomes_a_class():
    frame = noise(60, 2)
    model = cross_validate(TableModel, TableDataModule(frame.assign(y=frame["x0"] > 0), "y"), **BRIEF).model
    model.members[0].net.output.weight.data.fill_(torch.nan)
    with pytest.raises(UsageError, match="no probabilities"):
        model.predict(frame)


def test_a_mistyped_target_is_named_and_does_no_harm():
    frame = noise(2600, 5)
    frame["y"] = 100 + 10 * frame["x0"] + np.random.default_rng(1).normal(size=len(frame))
    frame.loc[7, "y"] = 99999
    result = cross_validate(TableModel, TableDataModule(frame[:600], "y"))
    assert root_mean_squared_error(frame["y"][600:], result.model.predict(frame[600:])["y"]) < 1.2
    assert "99999 in data row 8" in " ".join(result.notes)
    assert (
        len(cross_validate(TableModel, TableDataModule(frame[:600], "y", outliers="keep"), **BRIEF).oof)
        == 600
    )


HEAVY = {
    "lognormal": lambda draw: draw.lognormal(0, 2, 600),
    "pareto": lambda draw: draw.pareto(1.1, 600),
    "mostly no claim": lambda draw: draw.lognormal(7, 1.5, 600) * (draw.random(600) < 0.07),
    "counts": lambda draw: draw.negative_binomial(0.2, 0.1, 600).astype(float),
}


@pytest.mark.parametrize("kind", HEAVY)
def test_heavy_tails_are_believed(kind):
    draw = np.random.default_rng(0)
    assert sum(wild_targets(HEAVY[kind](draw), np.zeros((600, 1))) is not None for _ in range(300)) <= 3


def test_far_targets_that_a_column_explains_are_believed():
    is_luxury, y = np.arange(600) < 4, np.random.default_rng(0).normal(100, 10, 600)
    y[is_luxury] *= 100
    assert wild_targets(y, is_luxury[:, None].astype(float)) is None
    assert (wild_targets(y, np.zeros((600, 1))) == is_luxury).all()


def postcodes(rows):
    draw, frame = np.random.default_rng(1), noise(rows, 2)
    codes, effects, which = (
        draw.choice(90_000, 150, replace=False),
        draw.normal(0, 3, 150),
        draw.integers(150, size=rows),
    )
    frame = frame.assign(area=codes[which], age=draw.integers(18, 80, rows))
    return frame.assign(y=effects[which] + 10 * frame["x0"] + frame["age"] / 10 + draw.normal(size=rows))


def test_the_training_rows_tell_a_code_from_an_amount(tmp_path):
    frame = postcodes(4000)
    result = cross_validate(TableModel, TableDataModule(frame[:2000], "y"), 3, out=tmp_path)
    predicted = lit_d2l.load(tmp_path / "model.ckpt").predict(frame[2000:])["y"]
    assert root_mean_squared_error(frame["y"][2000:], predicted) < 1.2
    assert result.mean["val/rmse"] < 1.3
    assert "Read as codes" in " ".join(result.notes) and "'age'" not in " ".join(result.notes)


def test_a_codes_effect_does_not_come_from_scored_targets():
    frame, folds = postcodes(900), KFold(3, shuffle=True, random_state=0)
    scored, changed = next(folds.split(frame))[1], frame.copy()
    changed.loc[scored, "y"] *= -1
    before, after = (
        cross_validate(TableModel, TableDataModule(table, "y"), folds, trainer={"max_epochs": 3}).oof[
            "prediction"
        ]
        for table in (frame, changed)
    )
    np.testing.assert_allclose(before[scored], after[scored], atol=1e-6)


def flats(rows, seed):
    draw = np.random.default_rng(seed)
    frame = noise(rows, 1, seed).assign(area=draw.uniform(30, 200, rows), debt=draw.lognormal(9, 2, rows))
    frame["town"], frame["grams"] = (
        draw.choice(["Oslo", "Bern", "Rome"], rows),
        draw.uniform(-99, 900, rows).clip(0),
    )
    return frame.assign(y=2 * frame["area"] + draw.normal(size=rows))


@pytest.fixture(scope="module")
def flat_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("flats")
    cross_validate(TableModel, TableDataModule(flats(500, 0), "y"), **BRIEF, out=out)
    return out / "model.ckpt"


def test_predict_names_each_column_that_has_left_its_range(flat_model, cli):
    new = flats(500, 1)
    new.assign(area=new["area"] * 10.76, grams=new["grams"] / 1000, town="Kyiv", x0=np.nan).to_csv("new.csv")
    said = cli(f"predict --ckpt_path {flat_model} --input new.csv").err
    for said_of_it in (
        "'area' is outside",
        "'grams' is unusually small",
        "'town' has a level",
        "'x0' is blank",
    ):
        assert said_of_it in said
    assert "debt" not in said
    assert "'area' is outside" in " ".join(lit_d2l.test(flat_model, "new.csv")["notes"])
    with pytest.warns(RangeWarning, match="'area' is far outside"):
        lit_d2l.load(flat_model).predict({**new.iloc[0], "area": 1076})


def test_predict_is_silent_on_ordinary_rows(flat_model):
    model = lit_d2l.load(flat_model)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seed, rows in enumerate([1, 1, 3, 10, 100, 5000], 1):
            model.predict(flats(rows, seed))
    assert not caught
