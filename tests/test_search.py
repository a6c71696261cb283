import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from own import Lines, Net
from samples import PRICES, prices

import lit_d2l
from lit_d2l import PolynomialDataModule, PolynomialRegression, cross_validate, tune
from lit_d2l.selection.search.proposals import Proposals
from lit_d2l.selection.search.space import Range

PAIR = PolynomialRegression, PolynomialDataModule
SHORT = "tune --config polynomial --trainer.max_epochs 8"


def test_each_point_of_a_grid_scores_what_cv_gives_it():
    space = {"model.lr": [0.01, 0.1], "model.weight_decay": [0, 0.5], "data.features": [2, 4]}
    trainer = {"max_epochs": 5}
    result = tune(*PAIR, space, sampler="grid", prune=False, trainer=trainer)
    for (lr, decay, features), trial in zip(itertools.product(*space.values()), result.records, strict=True):
        alone = cross_validate(
            PolynomialRegression(lr=lr, weight_decay=decay), PolynomialDataModule(features), trainer=trainer
        )
        assert trial.score == pytest.approx(alone.mean["val/mse"], rel=1e-4)
    assert result.best == {"model.lr": 0.1, "model.weight_decay": 0, "data.features": 4}
    assert result.mean["val/mse"] == result.trials["score"].min()


def test_hopeless_and_diverged_trials_are_recorded_and_harm_no_other():
    space, options = (
        {"model.lr": [1e-6, 1e-5, 1e-4, 0.03, 0.05, 1e3]},
        {"sampler": "grid", "trainer": {"max_epochs": 20}},
    )
    pruned, whole = tune(*PAIR, space, **options).trials, tune(*PAIR, space, prune=False, **options).trials
    assert whole["state"].tolist() == ["complete"] * 5 + ["diverged"]
    assert pruned["state"][[0, 1, 4, 5]].tolist() == ["pruned", "pruned", "complete", "diverged"]
    np.testing.assert_allclose(pruned["score"][3:5], whole["score"][3:5], rtol=1e-4)


def test_bayes_closes_in_on_a_minimum_sooner_than_chance():
    def lowest(sampler, seed):
        proposals, known = Proposals({"a": Range(-1.0, 1.0), "b": Range(-1.0, 1.0)}, sampler, seed), []
        for start in range(0, 48, 8):
            known += proposals.propose(range(start, start + 8), known)
            for record in known:
                record.state, record.loss = (
                    "complete",
                    (record.settings["a"] - 0.3) ** 2 + record.settings["b"] ** 2,
                )
        return min(record.loss for record in known)

    assert np.median([lowest("bayes", s) / lowest("random", s) for s in range(7)]) < 0.5


def test_a_small_space_of_lists_is_not_tried_twice():
    trials = tune(*PAIR, {"model.lr": [0.01, 0.02, 0.03]}, trials=10, trainer={"max_epochs": 1}).trials
    assert sorted(trials["model.lr"]) == [0.01, 0.02, 0.03]


def test_whole_ends_give_whole_numbers_only_for_counts():
    space = {"model.width": {"low": 2, "high": 9}, "model.dropout": {"low": 0, "high": 1}}
    trials = tune(
        lit_d2l.DropoutMLP, lit_d2l.XORDataModule, space, trials=3, folds=2, trainer={"max_epochs": 1}
    ).trials
    assert trials["model.width"].dtype.kind == "i"
    assert trials["model.dropout"].between(0, 1, inclusive="neither").all()


def test_a_combination_that_cannot_work_is_recorded():
    space = {"model.optimizer": ["sgd", "adam"], "model.momentum": [0, 0.9]}
    trials = tune(*PAIR, space, sampler="grid", prune=False, trainer={"max_epochs": 1}).trials
    assert trials["state"].tolist() == ["complete"] * 3 + ["invalid"]


def test_best_yaml_gives_the_best_score_again(cli, metrics):
    cli(f"{SHORT} --search.trials 10 --out run")
    cli("cv --config run/best.yaml --out again")
    cli("fit --config run/best.yaml --out fitted")
    assert metrics("run")["val/mse"] == pytest.approx(pd.read_csv("run/trials.csv")["score"].min())
    assert metrics("again")["val/mse"] == pytest.approx(metrics("run")["val/mse"], rel=1e-3)
    cli("tune --config run/config.yaml --out repeated")
    assert Path("repeated/trials.csv").read_text() == Path("run/trials.csv").read_text()


def test_more_trials_extend_a_search_and_other_changes_are_refused(cli):
    cli(f"{SHORT} --search.trials 4 --out run")
    first = Path("run/trials.csv").read_text()
    cli(f"{SHORT} --search.trials 4 --out run")
    assert Path("run/trials.csv").read_text() == first
    cli(f"{SHORT} --search.trials 7 --out run")
    assert Path("run/trials.csv").read_text().startswith(first)
    assert pd.read_csv("run/trials.csv")["model.lr"].nunique() == 7
    assert (
        "trainer.max_epochs 8, not 9"
        in cli(f"{SHORT} --search.trials 7 --trainer.max_epochs 9 --out run", 2).err
    )


def test_flags_change_the_space(cli):
    cli(f"{SHORT} --search.trials 3 --search.space.model.lr '[1e-3,2e-3]' --model.weight_decay 0.1 --out run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["search"]["space"] == {
        "model.lr": [0.001, 0.002]
    }
    cli(f"{SHORT} --search.trials 3 --search.space '{{model.l1: {{low: 1e-3, high: 1e-2}}}}' --out other")
    trials = pd.read_csv("other/trials.csv")
    assert "model.lr" not in trials
    assert trials["model.l1"].between(1e-3, 1e-2).all()


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("{model.lrr: [1]}", "did you mean 'lr'"),
        ("{lr: [1]}", "must start with model."),
        ("{model.lr: 3}", "needs a list"),
        ("{model.lr: {low: 0, high: 1, log: true}}", "above 0"),
        ("{model.lr: {min: 0, max: 1}}", "takes no 'min'"),
        ("{model.dropout: {low: 0, high: 2}}", "from 0 to 1"),
        ("{data.seed: [1, 2]}", "could not be compared"),
        ("{model.lr: {low: 0.1, high: 1, points: 999}, model.l1: {low: 0, high: 1, points: 999}}", "limit"),
    ],
)
def test_a_bad_space_is_refused_before_training(cli, space, cause):
    (line,) = cli(f"{SHORT} --search.sampler grid --search.space '{space}'", status=2).err.splitlines()
    assert cause in line


def test_a_time_budget_ends_a_search():
    few = tune(*PAIR, minutes=1e-9, trainer={"max_epochs": 2})
    assert len(few.trials) == 1
    assert len(tune(*PAIR, minutes=5, trials=6, trainer={"max_epochs": 2}).trials) == 6


def test_the_space_reaches_a_users_constructors(cli):
    space = {"model.lr": [1e-5, 0.05], "data.scale": [0.0, 1.0], "data.batch_size": [8]}
    result = tune(Net, Lines, space, sampler="grid", folds=2, trainer={"max_epochs": 3})
    assert result.best == {"model.lr": 0.05, "data.scale": 1.0, "data.batch_size": 8}
    flags = "--trainer.max_epochs 3 --cv.folds 2 --search.sampler grid"
    cli(f"tune --model own.Net --data own.Lines {flags} --search.space '{space}' --out run")
    np.testing.assert_allclose(pd.read_csv("run/trials.csv")["score"], result.trials["score"])
    cli("cv --config run/best.yaml --out again")


def test_a_table_search_ends_with_a_blend_and_delivers_a_refit(cli, metrics):
    prices(150).to_csv("train.csv", index=False)
    prices(50, seed=1).to_csv("new.csv", index=False)
    cli(f"tune {PRICES} --search.trials 5 --trainer.max_epochs 20 --out run")
    assert pd.read_csv("run/trials.csv")["model.lr"].isna().tolist() == [False] * 4 + [True]
    cli("test --ckpt_path run/model.ckpt --input new.csv --out run")
    assert metrics("run")["test/r2"] > 0.8
    cli("cv --config run/best.yaml --out again")
    assert metrics("again")["val/rmse"] == pytest.approx(metrics("run")["val/rmse"], rel=0.02)
