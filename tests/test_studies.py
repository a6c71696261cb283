from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from own import Lines, Net
from samples import prices
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import lit_d2l
from lit_d2l import PolynomialDataModule, PolynomialRegression

CUBIC = PolynomialRegression, PolynomialDataModule
KINDS = ["capacity", "curve", "learning", "bias_variance", "gradients", "lr"]
SOURCES = {
    "recipe": "--config weight_decay",
    "table": "--config table --data.path train.csv --data.target price --model.variants 2 --model.width 4",
    "own": "--model own.Net --data own.Lines --model.hidden 2 --study.resamples 2",
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_study_runs_on_any_config(cli, metrics, kind, source):
    prices(80).to_csv("train.csv", index=False)
    out = cli(f"study {kind} {SOURCES[source]} --trainer.max_epochs 2 --cv.folds 2 --out run").out
    assert metrics("run")["conclusion"] in out
    assert len(pd.read_csv("run/study.csv")) > 1
    assert Path("run/study.png").read_bytes().startswith(b"\x89PNG")
    variants = pd.read_csv("run/study.csv").iloc[:, 0].nunique(dropna=False)
    assert len(list(Path("run").glob("variant_*/events.out.tfevents.*"))) == variants


def test_capacity_picks_the_cubics_four_features_from_a_u():
    studies = [lit_d2l.capacity_study(*CUBIC, seed=seed) for seed in range(10)]
    assert sum(study.picked == 4 for study in studies) >= 9
    for study in studies:
        errors = study.table["val/mse"]
        assert min(errors.iloc[0], errors.iloc[-1]) > 10 * errors.min()


def test_no_linear_model_fits_xor(cli):
    cli("study capacity --config xor --study.values [0,16] --out run")
    linear, hidden = pd.read_csv("run/study.csv")["val/accuracy"]
    assert linear < 0.65
    assert hidden > 0.95


def test_the_error_falls_with_weight_decay(cli, metrics):
    cli(
        "study curve --config weight_decay "
        "--study.setting model.weight_decay --study.values [0,1,3,10] --out run"
    )
    table = pd.read_csv("run/study.csv")
    assert table["val/mse"].is_monotonic_decreasing
    assert table["train/mse"].is_monotonic_increasing
    assert metrics("run")["picked"] == 10


def test_more_data_helps_a_large_model_and_not_a_small_one():
    exact = PolynomialRegression(solver="exact")
    wide = lit_d2l.SyntheticLinearDataModule(features=30, train_rows=40, weight=1.0)
    assert "would probably help" in lit_d2l.learning_study(exact, wide).conclusion
    assert "unlikely" in lit_d2l.learning_study(exact, PolynomialDataModule(train_rows=2000)).conclusion


def test_bias_variance_and_noise_add_up_and_match_the_closed_form():
    table = lit_d2l.bias_variance_study(*CUBIC, values=[2, 4, 6]).table
    np.testing.assert_allclose(table[["bias2", "variance", "noise"]].sum(axis=1), table["error"], rtol=0.03)
    assert table["bias2"][0] > 1000 * table["bias2"][1]
    data = lit_d2l.SyntheticLinearDataModule(features=10, train_rows=50, noise=1.0)
    model = lit_d2l.WeightDecayRegression(solver="exact", weight_decay=0)
    (variance,) = lit_d2l.bias_variance_study(model, data, "data.features", [10], resamples=300).table[
        "variance"
    ]
    assert variance == pytest.approx((1 + 1 / 50) * (50 - 2) / (50 - 10 - 2) - 1, rel=0.1)


def test_gradients_vanish_explode_or_hold_in_twenty_layers(cli):
    cli("study gradients --config deep --out run")
    verdicts = pd.read_csv("run/study.csv").groupby("variant")["verdict"].first()
    assert verdicts[["Xavier + sigmoid", "N(0,1) + relu", "Xavier + tanh"]].tolist() == [
        "vanishes",
        "explodes",
        "holds steady",
    ]


def test_the_suggested_rate_beats_a_poor_one():
    trainer, poor = {"max_epochs": 30}, PolynomialRegression(lr=1e-5)
    study = lit_d2l.lr_study(poor, PolynomialDataModule, trainer=trainer)
    assert (
        lit_d2l.fit(PolynomialRegression(lr=study.picked), PolynomialDataModule, trainer=trainer).mean[
            "val/mse"
        ]
        < 0.05
    )


def test_the_callback_logs_each_layer_and_names_the_first_nan(tmp_path):
    net, callback = Net(lr=0.0), lit_d2l.LayerStatistics()
    x, _ = next(iter(Lines().train_dataloader()))
    variance = net.layers[0](x).var(correction=0).item()
    torch.nn.init.constant_(net.layers[2].weight, torch.nan)
    logger = TensorBoardLogger(tmp_path, "", "")
    with pytest.warns(UserWarning, match="activation turns NaN at layer 'layers.2'"):
        Trainer(max_steps=1, callbacks=[callback], logger=logger, enable_checkpointing=False).fit(
            net, Lines()
        )
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("activation_variance/layers.0")
    assert logged[0].value == pytest.approx(variance, rel=1e-4)


def test_tensorboard_has_each_variants_curves_and_score(tmp_path):
    def run(epochs):
        trainer = {"max_epochs": epochs}
        return lit_d2l.lr_study(*CUBIC, values=[0.01, 0.1, 1e6], trainer=trainer, out=tmp_path)

    run(2)
    study = run(4)  # a longer sitting shows each epoch once
    for place, name in enumerate(["0.01", "0.1"]):
        events = EventAccumulator(str(tmp_path / f"variant_{place}_model.lr={name}")).Reload()
        steps, values = zip(*((each.step, each.value) for each in events.Scalars("val/mse")), strict=True)
        assert steps == (0, 1, 2, 3)
        np.testing.assert_allclose(values, study.curves[name]["val/mse"], rtol=1e-6)
        assert events.Scalars("final/val/mse")[0].value == pytest.approx(study.table["val/mse"][place])
        start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        settings = metadata.parse_session_start_info_plugin_data(start).hparams
        assert settings["model.lr"].number_value == float(name)
    (diverged,) = tmp_path.glob("variant_2_*")
    assert "final/val/mse" not in EventAccumulator(str(diverged)).Reload().Tags()["scalars"]


def test_tensorboard_has_the_gradients_by_layer(cli):
    cli("study gradients --config xor --study.setting model.depth --study.values [3] --out run")
    events = EventAccumulator("run/variant_0_model.depth=3").Reload().Scalars("gradient_variance")
    table = pd.read_csv("run/study.csv")
    assert [event.step for event in events] == table["layer"].tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose([event.value for event in events], table["gradient_variance"], rtol=1e-6)


def test_a_study_without_a_logger_writes_no_events(cli):
    cli("study capacity --config polynomial --study.values [3,4] --trainer.logger false --out run")
    assert not list(Path("run").rglob("events.*"))


def test_each_count_of_folds_scores_as_cross_validation_does(tmp_path):
    options = {"trainer": {"max_epochs": 3}, "early_stopping": None}
    study = lit_d2l.curve_study(*CUBIC, "cv.folds", [2, 20], out=tmp_path, **options)
    assert study.picked is None
    assert study.table["rows"].tolist() == [100, 190]
    for _, row in study.table.iterrows():
        result = lit_d2l.cross_validate(*CUBIC, row["cv.folds"], **options)
        assert row["val/mse"] == pytest.approx(result.mean["val/mse"])
        assert row["fold_deviation"] == pytest.approx(result.std["val/mse"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("cv.folds --study.values [1,5]", "at least 2"),
        ("cv.folds --study.values [2,500]", "more than the 200 rows"),
        ("cv.folds --study.holdout true", "drop --study.holdout"),
        ("cv.folds --cv.splitter leave_one_out", "its own number of folds"),
        ("cv.repeats --study.values [1,2]", "only the folds"),
    ],
)
def test_a_study_of_folds_refuses_what_it_could_not_obey(cli, flags, cause):
    assert cause in cli(f"study curve --config polynomial --study.setting {flags}", status=2).err
