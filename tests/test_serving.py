"""The short cuts of `predict` give what the long way does."""

import copy
import dataclasses
import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from samples import noise, shop

from lit_d2l import TableDataModule, TableModel, UsageError, cross_validate
from lit_d2l.data import table
from lit_d2l.data.feature_product import FeatureProduct
from lit_d2l.data.scaling import join_folds
from lit_d2l.data.tables.dates import date_part
from lit_d2l.learners import trees
from lit_d2l.learners.table_rows import Arrays
from lit_d2l.models.table_net import FrozenNets, TableNet
from lit_d2l.predictors.forest import Forest
from lit_d2l.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::lit_d2l.RangeWarning")
BRIEF = {"folds": 2, "trainer": {"max_epochs": 2}}


def sales(rows, seed=0):
    """Every kind of column. `zip` is a code that decides `band`."""
    frame, draw = shop(rows, seed), np.random.default_rng(seed)
    return frame.assign(
        id=[f"sale {n}" for n in range(rows)],
        zip=(codes := draw.integers(40, size=rows)) + 1000,
        band=np.random.default_rng(0).choice(["low", "mid", "top"], 40)[codes],
        grade=draw.choice(["1", "1.1", "1.10", "2"], rows),
        seller=[f"seller {n}" for n in draw.integers(30, size=rows)],
        rate=[f"{n}%" for n in draw.integers(5, 60, rows)],
        note=[" ".join(draw.choice(["old", "new", "roof", "door", "big"], 4)) for _ in range(rows)],
    )


def module_of(frame, target, **settings):
    named = {"id": "id", "texts": ["note"], "categories": ["grade"], "missing": [-200], "max_levels": 8}
    return TableDataModule(frame, target, **named, **settings)


@pytest.fixture(scope="module")
def model():
    nets = TableModel(shares=[1, 2, 3, 4, 5, 6, 7], trees=2)
    model = cross_validate(nets, module_of(sales(300), "price"), **BRIEF).model
    shares = [1 / len(model.blend.shares)] * len(model.blend.shares)  # nets so brief would get none
    model.blend = dataclasses.replace(model.blend, shares=shares)
    return model


def read(model, source):
    try:
        (rows,) = model.data.read_input(source, labelled=False)
    except UsageError as error:
        return str(error)
    return rows.x.numpy(), rows.ids, rows.notes


def outcome(model, source):
    """The predictions and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return model.predict(source).to_dict(), [str(each.message) for each in caught]


CELLS = [None, np.nan, np.inf, pd.NA, True, 7, np.int64(2), np.float32(1.1), 1.1, -200, 0.4, 1e9, 10**30]
CELLS += [
    "",
    " oslo ",
    "Kyiv",
    "1,234.5",
    "1.10",
    "12%",
    "n/a",
    "-200",
    "2021-03-04",
    pd.Timestamp("2031-01-01"),
]


@pytest.mark.parametrize("name", ["size", "town", "grade", "seller", "rate", "sold", "note", "id"])
def test_dicts_are_read_as_their_dataframe_is(model, name):
    first, second = sales(2, 1).to_dict("records")
    lacking = {key: value for key, value in second.items() if key != name}
    cases = [[{**first, name: cell}, *others] for cell in CELLS for others in ([], [lacking])]
    cases += [
        [second, {**first, name: 7}],
        [lacking],
        [{**lacking, name.upper(): first[name]}],
        [{**first, f" {name}": 1}],
    ]
    for rows in cases:
        np.testing.assert_equal(read(model, rows), read(model, pd.DataFrame(rows)), str(rows))


def test_dates_in_a_dict_are_read_as_their_dataframe_is(model):
    plain, row = copy.deepcopy(model), sales(1, 1).to_dict("records")[0]
    plain.data.schema = dataclasses.replace(plain.data.schema, missing=[])
    moment = pd.Timestamp("1969-03-04 05:06:07.5")
    for cell in (
        moment,
        moment.to_pydatetime(),
        moment.date(),
        moment.tz_localize("+07:00"),
        pd.NaT,
        "31/12/24",
    ):
        rows = [{**row, "sold": cell}]
        np.testing.assert_equal(read(plain, rows), read(plain, pd.DataFrame(rows)))


def test_the_parts_of_dates_are_those_of_pandas():
    seconds = np.random.default_rng(0).integers(-(10**10), 10**10, 2000).astype("datetime64[s]")
    dates = pd.DatetimeIndex([*seconds, pd.NaT]).as_unit("us")
    expected = {"month": dates.month, "day": dates.day, "weekday": dates.day_of_week}
    for part, values in {**expected, "hour": dates.hour + dates.minute / 60}.items():
        np.testing.assert_array_equal(date_part(dates, part), values)


def test_a_dict_needs_no_table_reader_and_predicts_as_its_file_does(model, tmp_path, monkeypatch):
    frame = sales(100, 1)
    frame.to_csv(tmp_path / "new.csv", index=False)
    expected, rows = model.predict(tmp_path / "new.csv"), frame.to_dict("records")
    monkeypatch.delattr(table, "read_table_like")
    pd.testing.assert_frame_equal(model.predict(rows[0]), expected[:1], rtol=1e-5)
    pd.testing.assert_frame_equal(model.predict(rows[:9]), expected[:9], rtol=1e-5)
    assert "'size' is far outside" in outcome(model, {**rows[0], "size": 1e12})[1][0]


def test_junk_in_a_dict_is_counted(model):
    lenient = copy.deepcopy(model)
    lenient.data.hparams["junk"] = "missing"
    rows = [{**row, "size": "ask"} for row in sales(2, 1).to_dict("records")]
    assert "Took 2 cells of 'size'" in outcome(lenient, rows)[1][0]
    assert outcome(lenient, rows) == outcome(lenient, pd.DataFrame(rows))


@pytest.mark.parametrize(
    ("columns", "ramps"),
    [
        (slice(None), 32),
        (["size", "age"], 300),
        (["town", "grade"], 32),
        (["zip", "town"], 0),
        (["note"], 32),
    ],
)
def test_the_product_equals_the_features_times_the_weights(columns, ramps):
    frame, new = sales(900), sales(200, 1)
    new.loc[0, ["town", "seller", "zip"]], new.loc[1:2, "size"] = ["Kyiv", "nobody", 7], [-1e9, 1e9]
    data = module_of(
        frame, "band", ramps=ramps, drop=list(frame.columns.drop(["id", "band", *frame[columns]]))
    )
    statistics = join_folds([data.statistics_of(np.arange(count)) for count in (6, 900)])
    if "zip" in frame[columns]:
        assert statistics["is_code"].flatten(1).any(1).tolist() == [False, True]
    x, draws = next(data.read_input(new, False)).x, torch.Generator().manual_seed(0)
    weight, bias = torch.randn(2, data.scaling.inputs + 1, 5, generator=draws).split(data.scaling.inputs, 1)
    features = data.scaling.features(x.expand(2, -1, -1), statistics)
    leading = features[..., : data.scaling.inputs - data.scaling.ramps]
    assert torch.equal(data.scaling.without_ramps(x.expand(2, -1, -1), statistics), leading)
    expected = features @ weight + bias
    torch.testing.assert_close(
        next(FeatureProduct(data.scaling, statistics, weight, bias)(x, [slice(2)])),
        expected,
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("shares", "settings", "classes"),
    [
        ([1, 0, 2, 0, 0, 3, 4], {}, 3),
        ([0, 0, 0, 0, 0, 0, 1], {}, 0),
        ([0, 1, 0, 0, 0, 0, 0], {"bias": False, "width": [5], "activation": "tanh"}, 2),
        ([1, 1, 1, 1, 1, 1, 0], {"width": [4, 6, 3]}, 0),
    ],
)
@torch.no_grad()
def test_frozen_nets_give_what_each_net_does(shares, settings, classes):
    torch.manual_seed(0)
    task = Task(6, classes or 1, classes > 0, numbers=3, ramps=3)
    nets = [TableNet(TableModel(**settings).variants(), task, shares).eval() for _ in range(2)]
    for parameter in (each for net in nets for each in net.parameters()):
        parameter.normal_(std=0.5)
    x, frozen = torch.randn(2, 9, 6), FrozenNets(nets)
    ours, theirs = (
        frozen(x @ frozen.weight + frozen.bias, slice(2)),
        torch.stack([nets[0](x[0]), nets[1](x[1])]),
    )
    torch.testing.assert_close(ours, theirs.softmax(2) if classes else theirs)


def hooked(member):
    member.net.hidden[1].register_forward_hook(lambda _, __, output: 0 * output)


def patched(member):
    member.forward = lambda x: x[:, :1]


def edited(member):
    member.net.output.bias.detach().add_(1)


def relayered(member):
    member.net.hidden[0].activation = torch.nn.Tanh()


def narrowed(member):
    member.bfloat16()


@pytest.mark.parametrize("change", [hooked, patched, edited, relayered, narrowed, torch.nn.Module.train])
def test_a_change_to_a_member_counts_even_after_a_prediction(model, change):
    x, model = torch.from_numpy(read(model, sales(400, 1))[0]), pickle.loads(pickle.dumps(model))
    before = model.values(x)
    torch.testing.assert_close(before, model(x).detach(), atol=1e-5, rtol=0)  # with gradients, the long way
    change(model.members[1])
    after, expected = ((torch.manual_seed(0), call(x).detach())[1] for call in (model.values, model))
    assert (after - before).abs().max() > 1e-4
    torch.testing.assert_close(after, expected, atol=1e-5, rtol=0)


def test_the_built_in_nets_are_joined_and_a_subclass_is_obeyed(model, monkeypatch):
    class Constant(TableModel):
        def forward(self, x):
            return 0 * super().forward(x)

    frame = shop(60).drop(columns="band")
    own = cross_validate(Constant(1, trees=False), TableDataModule(frame, "price"), **BRIEF).model
    assert own.predict(frame[:9].to_dict("records"))["price"].nunique() == 1
    monkeypatch.delattr(TableNet, "each")
    assert model.predict(sales(9))["price"].nunique() == 9


@pytest.mark.parametrize(
    ("kind", "classes"), [("deep boosting", 0), ("boosting", 4), ("randomised trees", 4)]
)
def test_a_forest_gives_the_same_for_few_rows_for_many_and_in_torch(kind, classes, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    x = noise(600, 4).to_numpy(np.float32).round(1)
    y = x[:, 0] * x[:, 1] + x[:, 2]
    y = np.digitize(y, np.linspace(-1, 1, classes - 1)) if classes else y
    forest = trees.grow(kind, Task(4, classes or 1, classes > 0), Arrays(x, y), None, seed=0, rounds=20)
    new = torch.from_numpy(x.copy())
    new[:40] = forest.threshold[forest.threshold < np.inf][:160].view(40, 4)
    expected = forest(new.clone().requires_grad_())
    for rows in (0, 1, 63, 65, 600):
        torch.testing.assert_close(forest(new[:rows]), expected[:rows])


def test_a_forest_of_many_classes_is_stored_in_a_fraction_of_its_size():
    x, y = noise(2000, 3).to_numpy(np.float32).copy(), np.random.default_rng(0).integers(60, size=2000)
    forest, file = (
        trees.grow("smooth randomised trees", Task(3, 60, True), Arrays(x, y), None, seed=0),
        io.BytesIO(),
    )
    torch.save(forest.state(), file)
    assert file.tell() < forest.values.nbytes / 4
    file.seek(0)
    again = Forest.of_state(torch.load(file, weights_only=True))
    assert torch.equal(again(torch.from_numpy(x)), forest(torch.from_numpy(x)))
