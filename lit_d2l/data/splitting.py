"""Which rows train, which are watched while training, and which are scored."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn import model_selection

from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.seeding import Purpose, derive_seed, numpy_generator

SplitterName = Literal["auto", "shuffled", "stratified", "grouped", "time", "leave_one_out"]
#: Each fold lists its rows, so folds × rows bounds the memory of a plan.
MAX_FOLD_ROWS = 200_000_000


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
    """What a split must respect. `times` is set only where the future is to be held out."""

    count: int
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None


def hold_out(
    rows: np.ndarray, fraction: float, structure: Structure, seed: int, *place: int, turn: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Divide `rows` into those kept and about `fraction` held out: the latest, whole groups, or by class.

    Successive turns hold out different rows, as far as there are any.
    """
    if not fraction:
        return rows, rows[:0]
    generator = numpy_generator(seed, Purpose.SPLIT, *place)
    wanted = max(round(fraction * len(rows)), 1)
    held = np.zeros(len(rows), dtype=bool)
    if structure.times is not None or structure.groups is not None:
        units = structure.groups if structure.times is None else structure.times
        assert units is not None
        _, unit_of_row, sizes = np.unique(units[rows], return_inverse=True, return_counts=True)
        order = np.arange(len(sizes))[::-1]
        if structure.times is None:
            order = np.roll(generator.permutation(order), -turn * max(round(fraction * len(sizes)), 1))
        taken = np.abs(sizes[order].cumsum() - wanted).argmin() + 1
        held = np.isin(unit_of_row, order[: min(taken, len(order) - 1)])
    else:
        order = generator.permutation(len(rows))
        if structure.labels is not None:
            order = order[np.argsort(structure.labels[rows][order], kind="stable")]
        # Even steps through rows sorted by class give each class its share, however rare it is.
        steps = ((np.arange(wanted) + 0.5) * len(rows) / wanted).astype(int)
        held[order[(steps + turn) % len(rows)]] = True
    require(
        held.any() and not held.all(),
        f"{len(rows)} rows, or their groups or dates, are too few to hold some out; add data",
    )
    return rows[~held], rows[held]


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
            (np.asarray(train), np.asarray(scored))
            for repeat in range(repeats)
            for train, scored in _pairs(splitter, folds, structure, derive_seed(seed, Purpose.SPLIT, repeat))
        ]
    require(pairs, "the splitter gave no folds")
    for fold, (train, scored) in enumerate(pairs):
        require(
            len(train) and len(scored), f"fold {fold} has no rows to train on or to score; use fewer folds"
        )
        require(
            not np.isin(scored, train).any(), f"the splitter both trains on and scores rows in fold {fold}"
        )
    return [Split(train, scored, scored, fold, fold) for fold, (train, scored) in enumerate(pairs)]


def _pairs(splitter: Any, folds: int, structure: Structure, seed: int) -> Iterator[Any]:
    rows, labels, groups = np.arange(structure.count), structure.labels, structure.groups
    if not isinstance(splitter, str):
        try:
            yield from splitter.split(rows, labels, groups) if hasattr(splitter, "split") else splitter
        except ValueError as error:
            raise UsageError(f"the splitter cannot split these rows: {error}") from error
        return
    if splitter == "leave_one_out":
        by_group = model_selection.LeaveOneGroupOut()
        require(
            len(np.unique(rows if groups is None else groups)) > 1, "leave-one-out needs two rows or groups"
        )
        yield from by_group.split(rows, groups=rows if groups is None else groups)
        return
    require(folds >= 2, f"cv.folds must be at least 2, not {folds}")
    require(folds <= len(rows), f"{folds} folds are more than the {len(rows)} rows; lower cv.folds")
    if splitter == "time":
        yield from _time_ordered(rows if structure.times is None else structure.times, folds)
        return
    shuffled = {"n_splits": folds, "shuffle": True, "random_state": seed}
    if splitter == "grouped":
        if groups is None:
            raise UsageError("grouped folds need groups; name their column with --data.group")
        distinct = len(np.unique(groups))
        require(folds <= distinct, f"{folds} folds are more than the {distinct} groups; lower cv.folds")
        yield from model_selection.GroupKFold(**shuffled).split(rows, groups=groups)
    elif splitter == "stratified":
        if labels is None:
            raise UsageError("stratified folds need classes; use --cv.splitter shuffled")
        require(folds <= np.bincount(labels).max(), f"no class has {folds} rows; use --cv.splitter shuffled")
        yield from model_selection.StratifiedKFold(**shuffled).split(rows, labels)
    else:
        require(splitter == "shuffled", f"unknown splitter; {suggest(splitter, SplitterName.__args__)}")  # type: ignore[attr-defined]
        yield from model_selection.KFold(**shuffled).split(rows)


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
