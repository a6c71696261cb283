"""Which rows train, which are watched while training, and which are scored."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn import model_selection

from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.seeding import Purpose, derive_seed, numpy_generator

SplitterName = Literal["auto", "shuffled", "stratified", "grouped", "time", "leave_one_out"]
#: Each fold lists its rows, so folds × rows bounds the memory of a plan.
MAX_FOLD_ROWS = 200_000_000
#: Of the groups that reach from the past into the future, one in this many is scored, and the rest train.
_TURNS_OF_GROUPS = 3


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers for one model.

    Attributes:
        train: The rows that weights and scaling are learned from.
        watch: The rows validated on after each epoch.
        scored: The rows that the reported score comes from.
        fold: The fold that it belongs to. The predictions of a fold's splits are averaged.
        number: Seeds its initial weights, batch order and noise.
    """

    train: np.ndarray
    watch: np.ndarray
    scored: np.ndarray
    fold: int = 0
    number: int = 0


@dataclass(frozen=True, eq=False)
class Structure:
    """What a split must respect.

    Attributes:
        times: Set only where the future is to be held out.
        copies: The same for a row and its copies.
        wild: Marks the rows that are neither trained on nor scored.
    """

    count: int
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    copies: np.ndarray | None = None
    wild: np.ndarray | None = None

    @cached_property
    def units(self) -> np.ndarray | None:
        """Rows of one unit are never on both sides of a split. A copy joins the groups that it is in."""
        if self.groups is None or self.copies is None:
            return self.copies if self.groups is None else self.groups
        codes = np.unique(self.groups, return_inverse=True)[1]
        _, firsts, original = np.unique(self.copies, return_index=True, return_inverse=True)
        links = coo_array((np.ones(self.count), (codes, codes[firsts[original]])), (codes.max() + 1,) * 2)
        return connected_components(links, directed=False)[1][codes]

    def usable(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.wild is None else rows[~self.wild[rows]]


def hold_out(
    rows: np.ndarray, fraction: float, structure: Structure, seed: int, *place: int, turn: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Divide `rows` into those kept and about `fraction` held out: the latest, whole groups, or by class.

    Successive turns hold out different rows, as far as there are any.
    """
    rows = structure.usable(rows)
    if not fraction:
        return rows, rows[:0]
    generator = numpy_generator(seed, Purpose.SPLIT, *place)
    wanted = max(round(fraction * len(rows)), 1)
    if structure.times is not None or structure.groups is not None:
        units: Any = structure.units if structure.times is None else structure.times
        _, unit_of_row, sizes = np.unique(units[rows], return_inverse=True, return_counts=True)
        order = np.arange(len(sizes))[::-1]
        if structure.times is None:
            order = np.roll(generator.permutation(order), -turn * max(round(fraction * len(sizes)), 1))
        taken = np.abs(sizes[order].cumsum() - wanted).argmin() + 1
        held = np.isin(unit_of_row, order[: min(taken, len(order) - 1)])
    else:
        places, count = _places_by_class(rows, structure.units, structure.labels, generator)
        wanted = max(round(fraction * count), 1)
        # Even steps through rows sorted by class give each class its share, however rare it is.
        steps = ((np.arange(wanted) + 0.5) * count / wanted).astype(int)
        held = np.isin(places, (steps + turn) % count)
    require(
        held.any() and not held.all(),
        f"{len(rows)} rows, or their groups or dates, are too few to hold some out; add data",
    )
    return _untangled(rows[~held], rows[held], structure, seed, turn)


def _places_by_class(
    rows: np.ndarray, units: np.ndarray | None, labels: np.ndarray | None, generator: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Each row's place among the units, shuffled and sorted by their rarest class; and their count."""
    unit_of_row = np.arange(len(rows)) if units is None else np.unique(units[rows], return_inverse=True)[1]
    order = generator.permutation(unit_of_row.max() + 1)
    if labels is not None:
        own = labels[rows]
        commonest_first = np.argsort(-np.bincount(own)[own], kind="stable")
        label_of_unit = np.empty(len(order), own.dtype)
        label_of_unit[unit_of_row[commonest_first]] = own[commonest_first]
        order = order[np.argsort(label_of_unit[order], kind="stable")]
    return np.argsort(order)[unit_of_row], len(order)


def _untangled(
    train: np.ndarray, scored: np.ndarray, structure: Structure, seed: int, turn: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where time or a user's splitter has cut through a unit, leave out its rows on one side.

    Groups take turns at being scored. A scored row's copies leave the training rows.
    """
    units = structure.units
    if units is None or not len(cut := np.intersect1d(units[train], units[scored])):
        return train, scored
    if structure.groups is not None:
        order = numpy_generator(seed, Purpose.SPLIT, 5).permutation(cut)
        cut = order[turn % min(_TURNS_OF_GROUPS, len(order)) :: _TURNS_OF_GROUPS]
    train = train[~np.isin(units[train], cut)]
    require(
        len(train),
        "no rows are left to train on once groups and copies are kept whole; "
        "drop --data.group or --data.time, or choose another splitter",
    )
    return train, scored[~np.isin(units[scored], units[train])]


def resolve_splitter(splitter: Any, structure: Structure) -> Any:
    """Replace "auto" by the kind of folds that the data calls for."""
    if splitter != "auto":
        return splitter
    if structure.times is not None:
        return "time"
    if structure.groups is not None:
        return "grouped"
    return "shuffled" if structure.labels is None else "stratified"


def make_folds(splitter: Any, folds: int, repeats: int, structure: Structure, seed: int) -> list[Split]:
    """Folds by a splitter's name, by a scikit-learn splitter, or from `(train, scored)` pairs."""
    splitter = resolve_splitter(splitter, structure)
    require(
        repeats == 1 or splitter in ("shuffled", "stratified", "grouped"),
        "cv.repeats needs shuffled, stratified or grouped folds; any others come out the same each time",
    )
    count = structure.count if splitter == "leave_one_out" else folds * repeats
    require(
        count * structure.count <= MAX_FOLD_ROWS,
        f"{count:,} folds of {structure.count:,} rows pass the limit of {MAX_FOLD_ROWS:,} folds × rows; "
        "use fewer folds",
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The groups parameter is ignored")
        pairs = [
            (structure.usable(np.asarray(train)), structure.usable(np.asarray(scored)))
            for repeat in range(repeats)
            for train, scored in _pairs(splitter, folds, structure, derive_seed(seed, Purpose.SPLIT, repeat))
        ]
    if structure.wild is not None:  # leave-one-out has a fold for such a row
        pairs = [(train, scored) for train, scored in pairs if len(scored)]
    require(pairs, "the splitter gave no folds")
    groups, splits = structure.groups, []
    for fold, (train, scored) in enumerate(pairs):
        require(
            len(train) and len(scored), f"fold {fold} has no rows to train on or to score; use fewer folds"
        )
        require(
            not np.isin(scored, train).any(), f"the splitter both trains on and scores rows in fold {fold}"
        )
        require(
            isinstance(splitter, str) or groups is None or not np.isin(groups[scored], groups[train]).any(),
            f"the splitter cuts through a group in fold {fold}; use one that does not, such as GroupKFold",
        )
        train, scored = _untangled(train, scored, structure, seed, fold)
        splits.append(Split(train, scored, scored, fold, fold))
    return splits


def _pairs(splitter: Any, folds: int, structure: Structure, seed: int) -> Iterator[Any]:
    rows, labels, groups = np.arange(structure.count), structure.labels, structure.groups
    if not isinstance(splitter, str):
        try:
            yield from splitter.split(rows, labels, groups) if hasattr(splitter, "split") else splitter
        except ValueError as error:
            raise UsageError(f"the splitter cannot split these rows: {error}") from error
        return
    units = rows if structure.units is None else structure.units
    distinct = len(np.unique(units))
    if splitter == "leave_one_out":
        require(distinct > 1, "leave-one-out needs two rows or groups")
        yield from model_selection.LeaveOneGroupOut().split(rows, groups=units)
        return
    require(folds >= 2, f"cv.folds must be at least 2, not {folds}")
    require(folds <= len(rows), f"{folds} folds are more than the {len(rows)} rows; lower cv.folds")
    if splitter == "time":
        yield from _time_ordered(rows if structure.times is None else structure.times, folds)
        return
    shuffled, names = {"n_splits": folds, "shuffle": True, "random_state": seed}, get_args(SplitterName)
    require(splitter in names, f"unknown splitter; {suggest(splitter, names)}")
    require(
        splitter != "grouped" or groups is not None,
        "grouped folds need groups; name their column with --data.group",
    )
    require(
        folds <= distinct,
        f"{folds} folds are more than the {distinct} {'different rows' if groups is None else 'groups'}; "
        "lower cv.folds",
    )
    if splitter == "stratified":
        if labels is None:
            raise UsageError("stratified folds need classes; use --cv.splitter shuffled")
        require(folds <= np.bincount(labels).max(), f"no class has {folds} rows; use --cv.splitter shuffled")
        if structure.units is None:
            yield from model_selection.StratifiedKFold(**shuffled).split(rows, labels)
        else:  # StratifiedGroupKFold loops over the groups in Python
            places, _ = _places_by_class(rows, units, labels, np.random.default_rng(seed))
            yield from model_selection.PredefinedSplit(places % folds).split()
    elif structure.units is None:
        yield from model_selection.KFold(**shuffled).split(rows)
    else:
        yield from model_selection.GroupKFold(**shuffled).split(rows, groups=units)


def _time_ordered(times: np.ndarray, folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each fold trains on all that came before it. Rows of the same moment stay together."""
    moments, moment_of_row = np.unique(times, return_inverse=True)
    require(folds < len(moments), f"{folds} time-ordered folds need more than {len(moments)} distinct times")
    for past, future in model_selection.TimeSeriesSplit(folds).split(moments):
        before = moment_of_row <= past[-1]
        yield np.flatnonzero(before), np.flatnonzero(~before & (moment_of_row <= future[-1]))


def with_inner_watch(
    split: Split, fraction: float, bags: int, structure: Structure, seed: int
) -> list[Split]:
    """Move a fold's watch rows inside its training rows; with several bags, in as many different ways."""
    parts = (hold_out(split.train, fraction, structure, seed, 1, split.fold, turn=bag) for bag in range(bags))
    return [
        replace(split, train=train, watch=watch, number=split.number * bags + bag)
        for bag, (train, watch) in enumerate(parts)
    ]
