"""Error against the number of training rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lit_d2l.data.splitting import Split
from lit_d2l.errors import require
from lit_d2l.learners.learning import train
from lit_d2l.learners.outcome import Outcome
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import Purpose, numpy_generator
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import Axis
from lit_d2l.selection.studies.findings import Findings
from lit_d2l.selection.studies.sampling import Sampling
from lit_d2l.selection.studies.sweep import Point, Sweep, standard_error
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal

_HALVINGS = 4
_FEWEST_ROWS = 2
#: A smaller gain than this share of the error is not worth collecting data for.
_WORTHWHILE = 0.02


def learning(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    require(study.setting is None, "a learning study varies only the training rows; drop --study.setting")
    sizes = study.values or []
    require(
        all(type(size) is int and size >= _FEWEST_ROWS for size in sizes) and len(set(sizes)) != 1,
        f"study.values must be two or more numbers of rows, each at least {_FEWEST_ROWS}",
    )
    sampling = Sampling(recipe, cv, study.holdout)
    recipe = recipe.varied(
        sampling.enlarged({"data.train_rows": max(sizes)} if sizes and sampling.draws else {})
    )
    folds = sampling.splits(recipe)
    most = min(len(fold.train) for fold in folds)
    require(most >= 2 * _FEWEST_ROWS, f"{most} training rows are too few for a learning study; add data")
    sizes = sorted(set(sizes) or {max(most >> n, _FEWEST_ROWS) for n in range(_HALVINGS + 1)})
    if sampling.draws:  # some of the drawn rows may have been set aside to be watched
        sizes = sorted({min(size, most) for size in sizes})
    require(sizes[-1] <= most, f"a fold has only {most} training rows; lower study.values")
    require(len(sizes) > 1, "study.values must lie further apart")

    subsets = [_subset(fold, size, most, recipe.seed) for size in sizes for fold in folds]
    outcome = train(recipe, [dataclasses.replace(s, fold=n) for n, s in enumerate(subsets)], journal)
    members = outcome.members
    points = [
        Point.of(Outcome(recipe, members[n : n + len(folds)])) for n in range(0, len(members), len(folds))
    ]
    sweep = Sweep(Axis.over("rows", sizes), points, [sampling.note(len(folds))])
    return sweep.findings(_conclusion(sweep, sizes), None)


def _subset(fold: Split, size: int, most: int, seed: int) -> Split:
    """A fold's smaller sets lie inside its larger ones.

    Each is repeated to about the full length. All sizes then take as many steps, so that the curve shows
    the worth of data and not that of longer training, and they can share a stack.
    """
    rows = numpy_generator(seed, Purpose.SPLIT, 3, fold.number).permutation(fold.train)[:size]
    return dataclasses.replace(fold, train=np.tile(rows, round(most / size)))


def _conclusion(sweep: Sweep, sizes: Sequence[int]) -> str:
    before, last = sweep.points[-2:]
    gain = before.loss - last.loss
    doubt = 2 * standard_error(np.subtract(before.parts, last.parts))  # paired, as both score the same rows
    is_share = sweep.objective.maximise and 0 <= last.score <= 1  # as accuracy is, whose error is the rest
    worthwhile = _WORTHWHILE * (1 - last.score if is_share else abs(last.score))
    # At 100 times the rows a gain is no surprise, so a step is judged by what it gains for each doubling.
    worthwhile *= max(np.log2(sizes[-1] / sizes[-2]), 1)
    evidence = (
        f"from {sizes[-2]:,} to {sizes[-1]:,} rows {sweep.objective.name} went from "
        f"{before.score:.4g} to {last.score:.4g}"
    )
    if gain <= worthwhile:
        return f"More data is unlikely to help this model: {evidence}."
    if gain <= doubt:
        return f"More data may help, but the gain is within the noise: {evidence}."
    return f"More data would probably help: {evidence}."
