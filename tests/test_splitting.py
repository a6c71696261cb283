import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import prices
from sklearn.model_selection import KFold

from lit_d2l import PolynomialDataModule, TableDataModule, TableModel, UsageError, cross_validate
from lit_d2l.data.splitting import Structure, make_folds, with_inner_watch

QUICK = {"trainer": {"max_epochs": 10}}


@st.composite
def structures(draw):
    count = draw(st.integers(1, 40))
    column = st.none() | st.lists(st.integers(0, 7), min_size=count, max_size=count).map(np.array)
    return Structure(count, draw(column), draw(column), draw(column), draw(column))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    structures(),
    st.sampled_from(["auto", "shuffled", "stratified", "grouped", "time", "leave_one_out"]),
    st.integers(-1, 8),
    st.integers(1, 2),
)
def test_any_request_gives_sound_folds_or_one_line(structure, splitter, count, repeats):
    try:
        folds = make_folds(splitter, count, repeats, structure, seed=0)
        inner = [with_inner_watch(fold, 0.2, 1, structure, seed=0)[0] for fold in folds]
    except UsageError as error:
        assert "\n" not in str(error)
        return
    times, units = (
        structure.times,
        [each for each in (structure.groups, structure.copies) if each is not None],
    )
    by_time = splitter == "time" or (splitter == "auto" and times is not None)
    scored = np.bincount(np.concatenate([fold.scored for fold in folds]), minlength=structure.count)
    if by_time:
        scored[folds[0].train] += 1
    assert (scored == repeats).all() or (by_time and units)
    for fold, split in zip(folds, inner, strict=True):
        assert sorted([*split.train, *split.watch]) == sorted(fold.train) or (times is not None and units)
        assert len(fold.scored) and len(split.watch) and not set(fold.train) & set(fold.scored)
        if by_time and times is not None:
            assert times[split.train].max() < times[split.watch].min() <= times[fold.train].max()
            assert times[fold.train].max() < times[fold.scored].min()
        for unit in units:
            assert not set(unit[fold.train]) & set(unit[fold.scored])
            assert not set(unit[split.train]) & set(unit[split.watch])


def test_classes_are_stratified_by_default():
    labels = np.repeat([0, 1], [90, 10])
    assert [labels[fold.scored].sum() for fold in make_folds("auto", 5, 1, Structure(100, labels), 0)] == [
        2
    ] * 5


@pytest.mark.parametrize(
    ("val", "test", "sizes"), [(0.3, 0, (140, 60)), (0.2, 0.2, (120, 40, 40)), (0.2, 0.1, (140, 40, 20))]
)
def test_hold_out_fractions(val, test, sizes):
    data = PolynomialDataModule(val_fraction=val, test_fraction=test)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert tuple(len(loader.dataset) for loader in loaders[: len(sizes)]) == sizes


def test_a_group_column_keeps_its_rows_in_one_fold():
    frame = prices(90).assign(shop=np.arange(90) // 6)
    oof = cross_validate(TableModel(variants=1), TableDataModule(frame, "price", group="shop"), **QUICK).oof
    assert (oof.groupby(frame["shop"])["fold"].nunique() == 1).all()


def test_a_splitter_of_ones_own_may_not_cut_through_a_group():
    data = TableDataModule(prices(90).assign(shop=np.arange(90) % 15), "price", group="shop")
    with pytest.raises(UsageError, match="cuts through a group"):
        cross_validate(TableModel, data, KFold(3))


def test_folds_that_disagree_sharply_are_named():
    frame = prices(100)
    frame.loc[0, "price"] = 1000
    result = cross_validate(TableModel(variants=1), TableDataModule(frame, "price", outliers="keep"), **QUICK)
    assert "disagree sharply" in result.notes[0]
