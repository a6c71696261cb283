"""Which settings to try next. They depend only on the seed, the trial's number and the finished trials."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions as kinds

from lit_d2l.seeding import Purpose, derive_seed, numpy_generator
from lit_d2l.selection.search.records import Record, ranked
from lit_d2l.selection.search.space import Range, Space, grid_axes, varied_settings

#: Bayesian optimisation has nothing to go on before this many trials, and draws at random.
FIRST_RANDOM_TRIALS = 8


def distributions(space: Space) -> dict[str, kinds.BaseDistribution]:
    return {name: _distribution(values) for name, values in space.items()}


def _distribution(values: Range | list[Any]) -> kinds.BaseDistribution:
    if not isinstance(values, Range):
        return kinds.CategoricalDistribution(range(len(values)))  # a choice may be a list, or any object
    if values.is_whole:
        return kinds.IntDistribution(int(values.low), int(values.high), log=values.log)
    return kinds.FloatDistribution(values.low, values.high, log=values.log)


class Proposals:
    """Proposes trials by grid, at random, or by Optuna's tree-structured Parzen estimator.

    Attributes:
        most: How many different trials there are, where they are few enough to run out.
    """

    def __init__(self, space: Space, sampler: str, seed: int) -> None:
        self._sampler, self._seed = sampler, seed
        is_finite = not any(isinstance(values, Range) for values in space.values())
        self.space = grid_axes(space) if sampler == "grid" else space
        self._sizes = [len(values) for values in self.space.values() if isinstance(values, list)]
        self.most = math.prod(self._sizes) if sampler == "grid" or is_finite else None

    def propose(self, numbers: Sequence[int], known: Sequence[Record]) -> list[Record]:
        if self._sampler == "grid":
            return [self._record(number, self._grid_point(number)) for number in numbers]
        study = _study_of(self.space, known if self._sampler == "bayes" else [])
        tried, records = {repr(record.point) for record in known}, []
        for number in numbers:
            seed = derive_seed(self._seed, Purpose.SEARCH, number)
            is_informed = self._sampler == "bayes" and len(known) >= FIRST_RANDOM_TRIALS
            # The liar counts this round's earlier proposals as bad, so that the round spreads out.
            study.sampler = (
                optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, constant_liar=True)
                if is_informed
                else optuna.samplers.RandomSampler(seed)
            )
            drawn = study.ask(distributions(self.space)).params
            point = {name: drawn[name] for name in self.space}
            spare = numpy_generator(self._seed, Purpose.SEARCH, number)
            while self.most and len(tried) < self.most and repr(point) in tried:  # it would score the same
                point = dict(zip(self.space, spare.integers(self._sizes).tolist(), strict=True))
            tried.add(repr(point))
            records.append(self._record(number, point))
        return records

    def _grid_point(self, number: int) -> dict[str, int]:
        return dict(zip(self.space, map(int, np.unravel_index(number, self._sizes)), strict=True))

    def _record(self, number: int, point: dict[str, Any]) -> Record:
        settings = {n: v[point[n]] if isinstance(v, list) else point[n] for n, v in self.space.items()}
        return Record(number, settings, point)


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _study_of(space: Space, known: Sequence[Record]) -> optuna.Study:
    """The finished trials by rank, so that those without a score can stand last."""
    finished = [record for record in known if record.point is not None and record.state != "running"]
    ranks = {record.trial: rank for rank, record in enumerate(ranked(finished))}
    with quiet_optuna():
        study, spread = optuna.create_study(), distributions(space)
    for record in finished:
        rank = ranks.get(record.trial, len(ranks))
        study.add_trial(optuna.create_trial(value=rank, params=record.point, distributions=spread))
    return study


def importances(space: Space, known: Sequence[Record]) -> dict[str, float]:
    varied = varied_settings(space)
    if len(varied) < 2 or len(known) < FIRST_RANDOM_TRIALS:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = optuna.importance.get_param_importances(
            _study_of(space, known), evaluator=evaluator, params=varied
        )
    return {name: float(share) for name, share in shares.items()}
