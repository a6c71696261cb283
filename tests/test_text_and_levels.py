"""Free text, and categories with more levels than get an indicator."""

import json
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow.compute as pc
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import lit_d2l
from lit_d2l import TableClassifier, TableDataModule, UsageError
from lit_d2l.data.tables import inference, read_table_like

LATIN = np.array([f"word{n}" for n in range(300)])
HAN = np.array([chr(0x4E00 + n) for n in range(300)])
DEVANAGARI = np.array([f"{chr(0x915 + n % 20)}ा{chr(0x915 + n // 20)}ि" for n in range(300)])


def messages(rows, words=LATIN, space=" "):
    """Each word adds its own amount to `y`."""
    draws = np.random.default_rng(0)
    amounts = draws.normal(size=len(words))
    picks = [draws.integers(len(words), size=draws.integers(6, 16)) for _ in range(rows)]
    y = [amounts[own].sum() + draws.normal() for own in picks]
    return pd.DataFrame({"message": [space.join(words[own]) for own in picks], "y": y})


def sales(rows, levels):
    draws = np.random.default_rng(0)
    sku, x = draws.integers(levels, size=rows), draws.normal(size=rows)
    y = 3 * draws.normal(size=levels)[sku] + x + draws.normal(size=rows)
    return pd.DataFrame({"x": x, "sku": [f"S{n}" for n in sku], "y": y})


def both(rows=900):
    text, other = messages(rows), sales(rows, 300)
    return other.assign(message=text["message"], y=other["y"] + text["y"])


def features_of(data):
    """All rows' features, as the data module's own split trains on them or scores them."""
    marks = data.scaling.marks(data.rows, data.split.train)
    return data.scaling.training_features(data.rows.x[None], data.statistics, marks[None])[0].numpy()


def linear_error(data):
    x, y, split = features_of(data), data.rows.targets.numpy(), data.split
    return root_mean_squared_error(
        y[split.scored], Ridge(10).fit(x[split.train], y[split.train]).predict(x[split.scored])
    )


@pytest.mark.parametrize("classes", [2, pytest.param(4, marks=pytest.mark.long)])
def test_a_table_of_only_text_matches_tf_idf_with_logistic_regression(classes):
    frame = messages(2000)
    x, y = frame[["message"]], pd.qcut(frame["y"], classes, labels=False)
    ours = TableClassifier().fit(x[:1500], y[:1500]).predict_proba(x[1500:])
    peers = (make_pipeline(TfidfVectorizer(), LogisticRegression(C=c)) for c in (1, 10))
    theirs = [peer.fit(x["message"][:1500], y[:1500]).predict_proba(x["message"][1500:]) for peer in peers]
    assert log_loss(y[1500:], ours) < 1.05 * min(log_loss(y[1500:], each) for each in theirs)


@pytest.mark.parametrize(("words", "space"), [(LATIN, " "), (HAN, ""), (DEVANAGARI, " ")])
def test_text_in_any_script_beside_a_strong_number_says_as_much_as_alone(words, space):
    frame, latin = messages(1500, words, space), messages(1500)
    x = np.random.default_rng(1).normal(size=len(frame))
    data = TableDataModule(frame.assign(x=x, y=frame["y"] + 10 * x), "y")
    train, scored = latin.iloc[data.split.train], latin.iloc[data.split.scored]
    peer = make_pipeline(TfidfVectorizer(), Ridge(0.3)).fit(train["message"], train["y"])
    assert data.schema.id is None
    ours, theirs = features_of(data)[data.split.scored, 1], peer.predict(scored["message"])
    agreement = np.corrcoef([scored["y"], ours, theirs])[0]
    assert agreement[1] > agreement[2] - 0.02


@pytest.mark.parametrize("name", ["sku", "customer_id"])
def test_thousands_of_levels_match_a_target_encoder(name):
    frame = sales(8000, 2000)
    data = TableDataModule(frame.rename(columns={"sku": name}), "y")
    train, scored = frame.iloc[data.split.train], frame.iloc[data.split.scored]
    encoder = TargetEncoder()
    peer = LinearRegression().fit(
        np.c_[train["x"], encoder.fit_transform(train[["sku"]], train["y"])], train["y"]
    )
    theirs = peer.predict(np.c_[scored["x"], encoder.transform(scored[["sku"]])])
    assert data.task.inputs - data.task.ramps == 1 + 257 + 1
    assert linear_error(data) < 1.05 * root_mean_squared_error(scored["y"], theirs)


def test_no_feature_depends_on_a_held_out_target():
    frame = both()
    data = TableDataModule(frame, "y")
    frame = frame.copy()
    frame.loc[data.split.scored, "y"] *= -1
    before = features_of(data)
    assert (before[:, -data.task.ramps - 3 : -data.task.ramps].std(0) > 0.5).all()
    np.testing.assert_array_equal(before, features_of(TableDataModule(frame, "y")))


def test_a_training_row_does_not_read_its_own_target():
    data = TableDataModule(both(1500), "y", val_fraction=0.5)
    effects, y = slice(-data.task.ramps - 3, -data.task.ramps - 1), data.rows.targets.numpy()
    as_new = data.scaling.features(data.rows.x[None], data.statistics)[0].numpy()
    train, scored = data.split.train, data.split.scored
    trained, held, leaking = (
        np.corrcoef(y[own].T, x[own, effects].T)[0, 1:]
        for x, own in [(features_of(data), train), (as_new, scored), (as_new, train)]
    )
    assert (np.abs(trained - held) < np.abs(leaking - held)).all()
    assert (trained < leaking - 0.1).all()
    np.testing.assert_array_equal(features_of(data)[scored], as_new[scored])


def test_levels_past_the_limit_share_one(monkeypatch):
    monkeypatch.setattr(inference, "MAX_LEVELS", 280)
    data = TableDataModule(sales(3000, 300), "y")
    (levels,) = data.schema.levels
    (new,) = data.read_input({"x": 0, "sku": "never seen"}, labelled=False)
    assert (len(levels), levels[int(new.x[0, 1])]) == (281, "(other)")
    assert linear_error(data) < 1.5


def test_plain_features_and_format_1_pool_levels_and_leave_out_text():
    frame = both()
    plain = TableDataModule(frame, "y", features="plain")
    old = plain.as_in_format_1(None)
    assert (old.schema.sources, len(old.schema.levels[0])) == (["x", "sku"], 257)
    assert torch.equal(*(each.scaling.features(each.rows.x[None], each.statistics) for each in (plain, old)))
    with pytest.raises(UsageError, match="plain features leave out free text"):
        _ = TableDataModule(messages(50), "y", features="plain").task


def test_flags_overrule_what_is_text():
    frame = both(60)
    schema = TableDataModule(frame, "y", texts=["sku"], categories=["message"]).schema
    assert [(c.name, c.kind) for c in schema.columns[1:]] == [("message", "category"), ("sku", "text")]


def test_only_rows_with_the_same_text_are_copies():
    frame = messages(400).assign(y=lambda frame: frame["y"] > 0)
    assert TableDataModule(frame, "y").rows.copies is None
    copies = TableDataModule(pd.concat([frame, frame[:30]]), "y").rows.copies
    assert copies.tolist() == [*range(400), *range(30)]


def test_long_cells_are_cut_and_read_in_bounded_chunks():
    frame = messages(50)
    frame.loc[0, "message"] = "on and " * 100_000
    schema = TableDataModule(frame, "y").schema
    shapes = [
        chunk.features.shape for chunk in read_table_like(pd.DataFrame({"message": ["on"] * 5000}), schema)
    ]
    assert shapes == [(3906, 1024), (1094, 1024)]


def test_blank_text_and_new_levels_are_named_when_predicting():
    frame = sales(900, 40).assign(message=messages(900)["message"])
    data = TableDataModule(frame, "y", max_levels=10)
    for later, expected in [
        (frame, []),
        (frame.assign(message=None, sku="new"), ["'sku' has", "'message' is"]),
    ]:
        departures = data.departures()
        departures.add(next(data.read_input(later, labelled=False)))
        assert [" ".join(note.split()[:2]) for note in departures.notes()] == expected


def encoded(frame, about):
    """An exported model's input, from its metadata alone."""
    texts = [unicodedata.normalize("NFKC", text[:16384]).casefold() for text in frame["message"].fillna("")]
    spaced = pc.replace_substring_regex(texts, about["words"]["stands_alone"], r" \0 ").to_pylist()
    hashes = pd.DataFrame(
        [pd.Series([zlib.crc32(word.encode()) for word in text.split()]) for text in spaced]
    )
    hashes = hashes.reindex(columns=range(about["texts"]["message"])).fillna(0).add_prefix("message:")
    levels = about["categories"]["sku"]
    sku = np.where(frame["sku"].isna(), len(levels), pd.Index(levels).get_indexer(frame["sku"]))
    return frame.assign(sku=sku).join(hashes)[about["columns"]].to_numpy(np.float64)


def test_a_checkpoint_holds_no_text_and_onnxruntime_gives_its_predictions(cli):
    frame = both().assign(y=lambda frame: pd.qcut(frame["y"], 3, labels=["low", "mid", "top"]))
    frame.to_csv("train.csv", index=False)
    data = "--data.path train.csv --data.target y"
    cli(f"cv --config table {data} --cv.folds 2 --trainer.max_epochs 4 --out run")
    assert torch.load("run/model.ckpt", weights_only=True)["TableDataModule"]["layout"]["vocabularies"]
    assert b"word17" not in Path("run/model.ckpt").read_bytes()
    cli("export --ckpt_path run/model.ckpt --output model.onnx")

    new = frame[:40].copy()
    new.loc[:4, "message"] = [None, "", "WORD3,\tword4!", "word5 " * 5000, "今日は 🙂 word7"]
    new.loc[5:6, "sku"] = [None, "never seen"]
    session = onnxruntime.InferenceSession("model.onnx")
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    ours = lit_d2l.load("run/model.ckpt").predict(new).filter(like="probability").to_numpy()
    assert ours.std(0).min() > 0.01
    for rows in (1, 40):
        np.testing.assert_allclose(
            session.run(None, {"x": encoded(new, about)[:rows]})[0], ours[:rows], atol=1e-4
        )
