"""Ranks runs on the rows that all of them held out, and tests each one's distance from the best."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import studentized_range

from lit_d2l.errors import require, suggest
from lit_d2l.metrics import BUILT_IN_METRICS, CLASS_METRICS, COST, HIGHER_IS_BETTER, REGRESSION_METRICS
from lit_d2l.own_metric import OwnMetric, is_importable
from lit_d2l.selection.scored_rows import ScoredRows, joined

_LEVEL = 0.05
#: The jackknife leaves out one block of rows at a time. So many give its standard error to about a tenth.
_BLOCKS = 50
#: Under K-fold, each of two rows trains the model that scores the other, which can double the variance.
_OVERLAP = 2
_FEWEST_UNITS = 5
_OF_ANY_ORDER = ("accuracy", "log_loss", "auc", "balanced_accuracy")


@dataclass(frozen=True)
class Entrant:
    """A run, with what its `metrics.json` holds, and the kind of rows that it `holds_out`."""

    name: str
    model: str
    metrics: Mapping[str, Any]
    scored: ScoredRows
    holds_out: str = "any rows"


def comparison(runs: Sequence[Entrant], asked: Any) -> pd.DataFrame:
    """A row for each run, the best first. `attrs` has the `metric` and the `notes`."""
    for one, other in itertools.combinations(runs, 2):
        _require_same_data(one, other)
    shared = functools.reduce(np.intersect1d, [run.scored.rows for run in runs])
    require(
        len(shared), "no row was held out by all of these runs; give them one seed, or compare runs of cv"
    )
    measure, metric, is_higher_better, notes = _metric(runs, asked)
    units = _units(runs, shared)
    scores = [run.scored.score(measure, np.isin(run.scored.rows, shared)) for run in runs]
    for run, score in zip(runs, scores, strict=True):
        require(math.isfinite(score), f"{run.name} has no finite {metric} on the shared rows; choose another")
    order = np.argsort(np.multiply(scores, -1 if is_higher_better else 1), kind="stable")
    best, count = runs[order[0]], len(np.unique(units))
    jackknife = _Jackknife(measure, shared, units)
    # The best was picked after the scores were seen: among the runs, and among its own trials.
    candidates = len(runs) - 1 + best.metrics.get("trials", 1)
    lines = []
    for place in order:
        run, gap, error, chance = runs[place], scores[place] - scores[order[0]], math.nan, math.nan
        if run is not best and count >= _FEWEST_UNITS:
            error = jackknife.standard_error(run.scored, best.scored)
            chance = _chance(gap, error, candidates, min(count, _BLOCKS) - 1)
        lines.append(
            {
                "run": run.name,
                "model": run.model,
                "score": scores[place],
                "difference": gap,
                "standard_error": error,
                "p_value": chance,
                "verdict": "best"
                if run is best
                else _verdict(chance if run.holds_out == best.holds_out else math.nan),
                "reported": run.metrics.get(f"val/{metric}"),
            }
        )
    frame = pd.DataFrame(lines).astype({"reported": float})
    frame.attrs = {"metric": metric, "notes": [*notes, *_cautions(runs, metric, len(shared), count)]}
    return frame


def _require_same_data(one: Entrant, other: Entrant) -> None:
    a, b = one.scored, other.scored
    differ = f"{one.name} and {other.name} have different data"
    advice = "compare runs on one table, with one target"
    _, here, there = np.intersect1d(a.rows, b.rows, return_indices=True)
    mine, theirs = a.truth[here], b.truth[there]
    is_alike = mine.shape == theirs.shape and bool(a.classes) == bool(b.classes)
    require(
        is_alike and (np.array_equal(mine, theirs) if a.classes else np.allclose(mine, theirs, 1e-6, 0)),
        f"{differ}: their targets differ; {advice}",
    )
    weights = [
        np.ones(len(at)) if own.weights is None else own.weights[at] for own, at in ((a, here), (b, there))
    ]
    require(
        np.array_equal(weights[0], weights[1]),
        f"{differ}: their weights differ; give all runs one --data.weight",
    )
    # Without checksums, only scoring the very same rows shows that the tables were the same.
    is_same = a.table == b.table if None not in (a.table, b.table) else not len(np.setxor1d(a.rows, b.rows))
    require(is_same, f"{differ}: their rows differ; {advice}")


def _metric(runs: Sequence[Entrant], asked: Any) -> tuple[str | OwnMetric, str, bool, list[str]]:
    """What to measure, its name, whether higher is better, and any note."""
    first, notes = runs[0].scored, []
    known: tuple[str, ...]
    known, usual = (CLASS_METRICS, "log_loss") if first.classes else (REGRESSION_METRICS, "rmse")
    if first.costs is not None and all(np.array_equal(run.scored.costs, first.costs) for run in runs):
        known = (*known, COST)
    if asked is None:
        own = list(dict.fromkeys(run.metrics["metric"].removeprefix("val/") for run in runs))
        asked = own[0] if len(own) == 1 and own[0] in known else usual
        notes = [f"The runs went by {' and '.join(own)}, and are ranked by {usual}; --metric names another."]
        notes *= own != [asked]
    is_own = not isinstance(asked, str) or is_importable(asked)
    measure: Any = OwnMetric(asked, BUILT_IN_METRICS) if is_own else asked.removeprefix("val/")
    name = measure.name if is_own else measure
    require(is_own or name in known, f"the metric {name!r} does not suit these runs; {suggest(name, known)}")
    is_higher = measure.higher_is_better if is_own else name in HIGHER_IS_BETTER
    require(is_higher is not None, f"say which way {name} is better, with its attribute higher_is_better")
    require(
        len({tuple(run.scored.classes) for run in runs}) == 1 or name in _OF_ANY_ORDER,
        f"the runs have different positive classes, so their {name} means different things; rank by {usual}",
    )
    return measure, name, bool(is_higher), notes


def _by_row(scored: ScoredRows, entries: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """For each shared row, its first entry."""
    return entries[np.intersect1d(scored.rows, shared, return_indices=True)[1]]


def _units(runs: Sequence[Entrant], shared: np.ndarray) -> np.ndarray:
    """Rows that any run knows to belong together count as one."""
    known = [_by_row(run.scored, run.scored.units, shared) for run in runs if run.scored.units is not None]
    require(known, f"{runs[0].name} does not record which rows share a group; run it again in a new folder")
    return np.unique(functools.reduce(joined, known), return_inverse=True)[1]


class _Jackknife:
    """It needs only scores, so it serves AUC and r2 too. A row's repeats are left out together."""

    def __init__(self, metric: str | OwnMetric, shared: np.ndarray, units: np.ndarray) -> None:
        self._metric, self._shared = metric, shared
        self._blocks = np.random.default_rng(0).permutation(units.max() + 1)[units] % _BLOCKS

    def standard_error(self, one: ScoredRows, other: ScoredRows) -> float:
        """Of their difference. Rows show the luck of the sample, and only folds show that of training."""
        folds = [_by_row(each, each.folds, self._shared) % _BLOCKS for each in (one, other)]
        overlap = _OVERLAP if one.folds.any() or other.folds.any() else 1
        by_rows = self._variance(one, other, self._blocks)
        by_folds = [self._variance(one, other, own) for own in np.unique(folds, axis=0) if np.ptp(own)]
        return math.sqrt(overlap * max([by_rows, *by_folds]))  # NaN stays only if it is the first

    def _variance(self, one: ScoredRows, other: ScoredRows, blocks: np.ndarray) -> float:
        gaps = self._without_each(one, blocks) - self._without_each(other, blocks)
        return float((len(gaps) - 1) * gaps.var())

    def _without_each(self, scored: ScoredRows, blocks: np.ndarray) -> np.ndarray:
        places = pd.Index(self._shared).get_indexer(scored.rows)
        kept = ((places >= 0) & (blocks[places] != block) for block in np.unique(blocks))
        return np.array([scored.score(self._metric, chosen) for chosen in kept])


def _chance(gap: float, error: float, candidates: int, freedom: int) -> float:
    """That equal candidates would lie so far apart, by Tukey's range. For two, that is a paired t-test."""
    if not error > 0:
        return math.nan if math.isnan(error) else float(not gap)
    return float(studentized_range.sf(math.sqrt(2) * abs(gap) / error, candidates, freedom))


def _verdict(chance: float) -> str:
    return "cannot tell" if math.isnan(chance) else "worse" if chance < _LEVEL else "within noise"


def _cautions(runs: Sequence[Entrant], metric: str, rows: int, units: int) -> list[str]:
    together = f", in {units:,} independent groups" if units < rows else ""
    notes = [
        f"The score is {metric} on the {rows:,} rows that every run held out{together}. "
        f"A run is worse than the best where p < {_LEVEL}."
    ]
    for run in runs:
        if (trials := run.metrics.get("trials", 1)) > 1:
            notes.append(
                f"The score of {run.name} is optimistic: these rows chose it out of {trials} trials."
            )
        elif any("optimistic" in note for note in run.metrics.get("notes", ())):
            notes.append(f"The score of {run.name} is optimistic: these rows also steered its training.")
    if len({run.holds_out for run in runs}) > 1:
        each = "; ".join(f"{run.name} on {run.holds_out}" for run in runs)
        notes.append(f"The runs were scored on unlike tasks, so this does not rank their models: {each}.")
    if len({bool(run.scored.folds.any()) for run in runs}) > 1:
        notes.append("A run of fit scores only some rows, so the others' scores are for those too.")
    return notes
