"""Any value for any setting gives a result or a one-line error."""

import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import prices

import lit_d2l
from lit_d2l.cli.main import main
from lit_d2l.recipe import EarlyStopping
from lit_d2l.selection.search_settings import Search
from lit_d2l.selection.settings import CrossValidation

TABLE = ["--config=table", "--data.path=train.csv", "--data.target=price", "--model.variants=2"]
RECIPES = {"polynomial": ["--config=polynomial"], "xor": ["--config=xor"], "table": TABLE}
SECTIONS = {
    "model": lit_d2l.TableModel().hparams,
    "data": {**lit_d2l.PolynomialDataModule().settings(), **lit_d2l.TableDataModule(target="y").settings()},
    "cv": vars(CrossValidation()),
    "early_stopping": vars(EarlyStopping()),
    "search": vars(Search()),
    "trainer": ["max_epochs", "max_steps", "precision", "gradient_clip_val", "accumulate_grad_batches"],
}
NAMES = [f"{section}.{name}" for section, names in SECTIONS.items() for name in names]
VALUES = [
    "-1",
    "0",
    "1",
    "2",
    "0.5",
    "0.999",
    ".nan",
    ".inf",
    "null",
    "true",
    "word",
    "",
    "[]",
    "[1,2]",
    "{}",
    "age",
]


@settings(
    max_examples=70, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(["fit", "cv"]),
    st.sampled_from(list(RECIPES)),
    st.sampled_from(NAMES),
    st.sampled_from(VALUES),
)
def test_any_value_gives_a_score_or_one_line(tmp_path_factory, capsys, metrics, command, recipe, name, value):
    if name == "trainer.max_epochs" and value == "-1":
        return  # which means no limit
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("run"))
        prices(40).to_csv("train.csv", index=False)
        capsys.readouterr()
        quick = ["--trainer.max_epochs=1", "--cv.folds=2", "--trainer.enable_progress_bar=false", "--out=run"]
        try:
            main([command, *RECIPES[recipe], *quick, f"--{name}={value}"])
        except SystemExit as stop:
            assert stop.code in (1, 2)
            assert len(capsys.readouterr().err.splitlines()) == 1
        else:
            assert math.isfinite(metrics("run")[metrics("run")["metric"]])
