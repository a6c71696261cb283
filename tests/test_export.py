import json
import sys
from pathlib import Path

import numpy as np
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
    ("target", "other", "final"), [("price", "band", "average"), ("band", "price", "refit")]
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
