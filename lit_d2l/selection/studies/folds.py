"""The cross-validated score against the number of folds."""

import dataclasses

import numpy as np

from lit_d2l.errors import require
from lit_d2l.learners.learning import train
from lit_d2l.recipe import Recipe
from lit_d2l.selection.plans import fold_splits
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import Axis
from lit_d2l.selection.studies.findings import Findings
from lit_d2l.selection.studies.sweep import Point, Sweep
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal

FOLDS = "cv.folds"
_COUNTS = [2, 5, 10, 20]


def folds(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    """It picks none: the recipe stays the same, and only the way that it is measured changes."""
    counts = study.values or _COUNTS
    require(
        all(type(count) is int and count >= 2 for count in counts),
        "study.values must be numbers of folds, each at least 2",
    )
    require(not study.holdout, "one hold-out split has no folds to count; drop --study.holdout")
    require(
        isinstance(cv.splitter, str) and cv.splitter != "leave_one_out",
        "this splitter has its own number of folds; choose another, or leave it out",
    )
    axis = Axis.over(FOLDS, counts)
    plans = [fold_splits(recipe, dataclasses.replace(cv, folds=count)) for count in counts]
    points = [Point.of(train(recipe, splits, journal)) for splits in plans]
    rows = [round(np.mean([len(split.train) for split in splits])) for splits in plans]
    spreads = [float(np.std(point.parts, ddof=1)) for point in points]
    note = "The folds share training rows, so their standard error understates the doubt."
    sweep = Sweep(axis, points, [note])
    clauses = [
        f"with {counts[n]} folds a model trains on {rows[n]:,} rows, for {sweep.score_of(n)} "
        f"and a standard deviation of {spreads[n]:.2g} between folds"
        for n in dict.fromkeys(map(counts.index, (min(counts), max(counts))))
    ]
    return sweep.findings(f"W{'; '.join(clauses)[1:]}.", None, rows=rows, fold_deviation=spreads)
