import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from own import Net, line
from samples import shop

import lit_d2l


def opened(path):
    session = onnxruntime.InferenceSession(path)
    return session, {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}


def encoded(frame, about):
    """The input, from the metadata alone."""
    sold = frame["sold"].dt
    parts = {"days": (frame["sold"] - pd.Timestamp(0)).dt.days, "month": sold.month, "day": sold.day}
    frame = frame.assign(**{f"sold:{k}": v for k, v in {**parts, "weekday": sold.day_of_week}.items()})
    for name, levels in about["categories"].items():
        codes = pd.Index(levels).get_indexer(frame[name])
        frame[name] = np.where(frame[name].isna(), len(levels), codes)
    return frame[about["columns"]].to_numpy(np.float64)


@pytest.mark.parametrize(
    ("target", "other", "final"),
    [("price", "band", "average"), pytest.param("band", "price", "refit", marks=pytest.mark.long)],
)
def test_onnxruntime_gives_our_predictions_at_any_batch_size(cli, target, other, final):
    shop(150, 0).to_csv("train.csv", index=False)
    data = f"--data.path train.csv --data.target {target} --data.drop [{other}]"
    cli(f"cv --config table {data} --cv.folds 3 --cv.final {final} --trainer.max_epochs 5 --out run")
    Path("train.csv").unlink()
    assert not cli("export --ckpt_path run/model.ckpt --output model.onnx").err

    new = shop(70, 1)
    new.loc[0, "town"], new.loc[1, "size"] = "Kyiv", np.nan
    session, about = opened("model.onnx")
    ours = lit_d2l.load("run/model.ckpt").predict(new)
    expected = ours[[f"probability_{label}" for label in about["classes"]] or [target]].to_numpy()
    assert about["target"] == target
    assert expected.std(0).min() > 0.01
    for rows in (1, 2, 70):
        (theirs,) = session.run(None, {"x": encoded(new, about)[:rows]})
        np.testing.assert_allclose(theirs, expected[:rows], atol=1e-4)
    assert str(Path(lit_d2l.__file__).parent).encode() not in Path("model.onnx").read_bytes()


def awkward(rows, seed):
    """Columns named like parts of the graph, and levels that are numbers, are pooled or are not ASCII."""
    frame, draw = shop(rows, seed).drop(columns="band"), np.random.default_rng(seed)
    frame["sold"] += pd.to_timedelta(draw.integers(0, 86_400, rows), "s")
    frame["x"] = draw.choice(["New York", "Zürich", "São Paulo (SP)", "None", "NA"], rows)
    frame["prediction"] = draw.choice(["1", "7", "1.1", "1.10", "-200"], rows)
    frame["_shop"] = draw.choice([f"shop {n}" for n in range(12)], rows)
    frame["age"] = frame["age"].mask(draw.random(rows) < 0.1, -200)
    effects = (frame[name].map(lambda text: sum(text.encode()) % 7) for name in ("x", "prediction", "_shop"))
    return frame.assign(price=frame["price"] + sum(effects) / 4 + frame["sold"].dt.day_of_week / 5)


@pytest.mark.filterwarnings("ignore::lit_d2l.RangeWarning")
def test_named_inputs_take_raw_columns_as_predict_does(cli):
    data = lit_d2l.TableDataModule(
        awkward(300, 0), "price", categories=["prediction"], missing=[-200, "tbd"], max_levels=6
    )
    model = lit_d2l.fit(lit_d2l.TableModel(1, trees=1), data, trainer={"max_epochs": 4}, out="run").model
    assert model.blend.forests
    cli("export --ckpt_path run/model.ckpt --named_inputs --output model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session, about = opened("model.onnx")

    new = awkward(60, 1).drop(columns="price")
    new.loc[:8, "x"] = [
        "  new   YORK ",
        "ZÜRICH",
        "Zu\u0308rich",
        "New",
        "New York City",
        "",
        "?",
        "TBD",
        "a " * 9,
    ]
    new.loc[:9, "prediction"] = ["007", "7.00", "True", "1.100", "-200.0", "8", "7 7", "+1", "1e0", "none"]
    new.loc[:1, "_shop"], new.loc[:1, "town"], new.loc[:1, "size"] = (
        ["other", None],
        ["Kyiv", "oslo."],
        np.inf,
    )
    new.loc[:2, "sold"] = pd.to_datetime([None, "1969-12-31 23:59:30", "2024-02-29 00:00:00"])
    seconds = (new["sold"] - pd.Timestamp(0)).dt.total_seconds()
    feed = {
        name: (new[name].fillna("") if kind == "category" else seconds if kind == "date" else new[name])
        for name, kind in about["kinds"].items()
    }
    assert {each.name for each in session.get_inputs()} == set(new)
    expected = model.predict(new)[["price"]].to_numpy()
    for rows in (slice(None), slice(5, 6)):
        (theirs,) = session.run(None, {name: column.to_numpy()[rows] for name, column in feed.items()})
        np.testing.assert_allclose(theirs, expected[rows], atol=1e-4)


def test_named_inputs_are_refused_for_free_text_and_for_what_is_no_table(cli):
    frame = shop(60).assign(band=[f"a note on house {n % 9} and {n}" for n in range(60)])
    data = lit_d2l.TableDataModule(frame, "price", texts=["band"])
    lit_d2l.fit(lit_d2l.TableModel(1), data, trainer={"max_epochs": 1}, out="text")
    assert "free text in 'band'" in cli("export --ckpt_path text/model.ckpt --named_inputs", status=2).err
    cli("fit --config polynomial --trainer.max_epochs 1 --out run")
    assert "only a table" in cli("export --ckpt_path run/model.ckpt --named_inputs", status=2).err
    assert not Path("model.onnx").exists()


def test_images_go_in_as_bytes(tmp_path, fashion_mnist):
    data = lit_d2l.FashionMNISTDataModule(images=600, normalize=True)
    model = lit_d2l.DropoutMLP(width=16, batch_norm=True, lr=0.1)
    result = lit_d2l.cross_validate(model, data, 2, trainer={"max_epochs": 2}, out=tmp_path)
    session, about = opened(lit_d2l.export(tmp_path / "model.ckpt", tmp_path / "model.onnx"))
    images = data.test_rows.x[:9]
    np.testing.assert_allclose(
        session.run(None, {"x": images.numpy()})[0], result.model.values(images), 0, 1e-4
    )
    assert about["classes"][1] == "Trouser"


def test_a_module_of_ones_own_exports_its_fold_average(tmp_path):
    x = line().tensors[0]
    result = lit_d2l.cross_validate(Net, line(), 2, trainer={"max_epochs": 1}, out=tmp_path)
    session, _ = opened(lit_d2l.export(tmp_path / "model.ckpt", tmp_path / "model.onnx", model=Net))
    np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], result.model(x).detach(), atol=1e-5)


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    cli("fit --config polynomial --trainer.max_epochs 1 --out run")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in cli("export --ckpt_path run/model.ckpt", status=2).err


def test_the_metadata_has_each_classs_cutoff(tmp_path):
    data = lit_d2l.TableDataModule(shop(150, 0), "band", drop=["price"], metric="balanced_accuracy")
    model = lit_d2l.TableModel(1, trees=False)
    result = lit_d2l.cross_validate(model, data, 2, trainer={"max_epochs": 3}, out=tmp_path)
    session, about = opened(lit_d2l.export(tmp_path / "model.ckpt", tmp_path / "model.onnx"))
    new = shop(70, 1)
    (probabilities,) = session.run(None, {"x": encoded(new, about)})
    chosen = np.array(about["classes"])[(probabilities / about["cutoff"]).argmax(1)]
    assert len(about["cutoff"]) == 3
    assert list(chosen) == list(result.model.predict(new)["band"])
