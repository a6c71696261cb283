"""Tables on which plain shuffled folds would give a score that new rows do not bear out."""

import numpy as np
import pandas as pd
import pytest
from samples import noise
from sklearn.model_selection import KFold

import lit_d2l
from lit_d2l import TableDataModule, TableModel, cross_validate
from lit_d2l.data.copies import find_copies

QUICK = {"trainer": {"max_epochs": 12}}


def thrice(rows=200):
    frame = noise(rows, 8).assign(y=np.random.default_rng(1).choice(["yes", "no"], rows))
    frame = pd.concat([frame] * 3).sample(frac=1, random_state=0, ignore_index=True)
    return frame.assign(row_id=range(len(frame)))


def test_copies_of_coin_flips_score_as_coin_flips():
    result = cross_validate(TableModel, TableDataModule(thrice(), "y"))
    assert result.mean["val/accuracy"] == pytest.approx(0.5, abs=0.1)
    assert "400 of 600 rows are copies" in " ".join(result.notes)


@pytest.mark.parametrize("splitter", ["auto", "shuffled", "time", KFold(3)], ids=str)
def test_copies_stay_on_one_side_of_every_split(splitter):
    frame = thrice(40).rename(columns={"row_id": "entry"})  # a serial number that is not taken for the id
    data = TableDataModule(frame, "y", test_fraction=0.2)
    members = cross_validate(
        TableModel, data, 3, splitter=splitter, trainer={"max_epochs": 1}
    ).outcome.members
    marks = frame["x0"].to_numpy()
    for split in [member.split for member in members]:
        sides = [data.rows.source_rows[rows] for rows in (split.train, split.watch, split.scored)]
        sides = [set(marks[rows]) for rows in (*sides, data.test_rows.source_rows)]
        assert all(sides) and sum(map(len, sides)) == len(set.union(*sides))


def test_a_test_file_loses_the_rows_that_training_had_copies_of(tmp_path):
    frame = thrice(40)
    lit_d2l.fit(TableModel(variants=1), TableDataModule(frame, "y"), trainer={"max_epochs": 1}, out=tmp_path)
    mixed = pd.concat([frame.drop_duplicates("x0")[:15], noise(20, 8, seed=5).assign(y="no")])
    assert "15 rows are left out" in lit_d2l.test(tmp_path / "model.ckpt", mixed)["notes"][0]


BY_CHANCE = {
    "three categories": lambda draw: draw.integers(0, 3, (600, 3)),
    "three of ten levels": lambda draw: draw.integers(0, 10, (600, 3)),
    "dummies": lambda draw: np.hstack([np.eye(4)[draw.integers(0, 4, 2000)] for _ in range(5)]),
    "party votes": lambda draw: draw.random((500, 16)) < draw.choice([0.07, 0.93], (500, 1)),
    "rounded": lambda draw: draw.normal(size=(3000, 2)).round(1),
}


@pytest.mark.parametrize("kind", BY_CHANCE)
def test_rows_that_agree_by_chance_are_not_copies(kind):
    x = BY_CHANCE[kind](np.random.default_rng(0)).astype(float)
    y = (x @ np.sin(np.arange(x.shape[1]) + 1) > 0).astype(int)
    assert pd.DataFrame(x).duplicated().sum() > 50
    assert find_copies(x, y, x.shape[1]) is None


def test_copies_are_found_among_categories_too():
    rows = np.random.default_rng(0).integers(0, 5, (1000, 9))[np.r_[:1000, :100]]
    copies = find_copies(rows[:, 1:].astype(float), rows[:, 0], 0)
    np.testing.assert_array_equal(copies[1000:], copies[:100])


def customers(count, first=0):
    draw, frame = np.random.default_rng(first), noise(count, 5, first)
    frame["y"] = np.where(frame["x0"] + 1.5 * draw.normal(size=count) > 0, "yes", "no")
    frame = frame.assign(customer_id=[f"C{first + n}" for n in range(count)]).loc[frame.index.repeat(5)]
    return frame.assign(spend=draw.normal(size=len(frame))).reset_index(drop=True)


def test_a_repeated_id_gets_the_score_of_new_customers():
    result, new = cross_validate(TableModel, TableDataModule(customers(200), "y")), customers(1000, 500)
    assert result.mean["val/accuracy"] > 0.95
    truth = (result.model.predict(new)["y"] == new["y"]).mean()
    assert truth > 0.62  # of 0.69 at best
    assert result.metrics["new_groups/accuracy"] == pytest.approx(truth, abs=0.08)
    assert "a new customer_id" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("name", "options"),
    [("patient", {}), ("who", {}), ("customer_id", {"drop": ["customer_id"]}), ("tag", {"id": "tag"})],
)
def test_a_repeated_id_is_found_under_any_role(name, options):
    frame = customers(60).rename(columns={"customer_id": name})
    data = TableDataModule(frame, "y", **options)
    assert "new_groups/log_loss" in lit_d2l.fit(TableModel(variants=1), data, trainer={"max_epochs": 1}).mean


@pytest.mark.parametrize(
    ("splitter", "options"), [("stratified", {}), ("shuffled", {}), ("time", {}), ("auto", {"time": "spend"})]
)
def test_a_group_is_never_split(splitter, options):
    frame = customers(60).sample(frac=1, random_state=0, ignore_index=True)
    data = TableDataModule(frame, "y", group="customer_id", **options)
    result = cross_validate(TableModel, data, 3, splitter=splitter, trainer={"max_epochs": 1})
    for split in [member.split for member in result.outcome.members]:
        sides = [set(frame["customer_id"][rows]) for rows in (split.train, split.watch, split.scored)]
        assert all(sides) and sum(map(len, sides)) == len(set.union(*sides))


def walk(rows=300):
    frame = noise(rows, 2).assign(day=pd.date_range("2020-01-01", periods=rows))
    return frame.assign(y=np.random.default_rng(1).normal(size=rows).cumsum() + frame["x0"])


def test_the_score_on_future_rows_goes_by_the_dates_and_not_by_the_file():
    ordered, shuffled = (
        cross_validate(TableModel(variants=2), TableDataModule(frame, "y"), 3)
        for frame in (walk(), walk().sample(frac=1, random_state=0))
    )
    assert ordered.metrics["time_ordered/rmse"] > 2 * ordered.mean["val/rmse"]
    assert shuffled.metrics["time_ordered/rmse"] == pytest.approx(
        ordered.metrics["time_ordered/rmse"], rel=1e-3
    )
    assert "For future rows" in " ".join(shuffled.notes)


def test_fit_tune_and_test_give_the_score_on_future_rows(tmp_path):
    pd.concat([walk().assign(shop="a"), walk().assign(shop="b")]).to_csv(tmp_path / "t.csv", index=False)
    data = TableDataModule(tmp_path / "t.csv", "y", test_fraction=0.2)
    assert "time_ordered/rmse" in lit_d2l.fit(TableModel(variants=1), data, **QUICK).metrics
    tuned = lit_d2l.tune(TableModel, data, trials=2, folds=2, out=tmp_path / "run", **QUICK)
    tested = lit_d2l.test(tmp_path / "run" / "model.ckpt")
    assert tested["time_ordered/rmse"] == tuned.metrics["time_ordered/rmse"] > tested["test/rmse"]
    assert tested["val/rmse"] == tuned.mean["val/rmse"]
    assert "For future rows" in tested["notes"][-1]


def test_a_date_that_says_nothing_costs_no_second_training():
    frame = walk().sample(frac=1, random_state=0)
    frame["y"] = frame["x0"] + np.random.default_rng(2).normal(size=len(frame))
    assert (
        "time_ordered/rmse" not in cross_validate(TableModel, TableDataModule(frame, "y"), 2, **QUICK).metrics
    )


def test_time_ordered_folds_go_by_the_tables_date():
    frame = walk(60).sample(frac=1, random_state=0, ignore_index=True)
    result = cross_validate(
        TableModel, TableDataModule(frame, "y"), 3, splitter="time", trainer={"max_epochs": 1}
    )
    for split in [member.split for member in result.outcome.members]:
        assert frame["day"][split.train].max() < frame["day"][split.scored].min()
