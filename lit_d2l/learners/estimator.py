"""Fits a scikit-learn estimator, which takes no Trainer."""

import contextlib
import math
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sklearn
import torch
from packaging.version import Version
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from lit_d2l.data.splitting import Split
from lit_d2l.data.target_scaling import scaled_target
from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.estimator_blueprint import is_estimator, parameters_of
from lit_d2l.learners.building import model_of
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.models.estimator import without_ramps
from lit_d2l.predictors.layout import Layout
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded

#: Settings such as Lasso's alpha are in the target's units, and a Poisson loss needs its sign.
_UNSCALED = {
    "target_mean": 0.0,
    "target_log_mean": 0.0,
    "target_scale": 1.0,
    "target_low": -math.inf,
    "target_high": math.inf,
}
_SEEDS = ("random_state", "random_seed", "seed")  # CatBoost and LightGBM take the others too
_CALIBRATION_FOLDS = 5
#: scikit-learn has had temperatures since 1.8.
_CALIBRATION = "temperature" if Version(sklearn.__version__) >= Version("1.8") else "sigmoid"


def fit_estimator(recipe: Recipe, splits: Sequence[Split]) -> Outcome:
    """Each split gets a fresh clone."""
    _require_suitable(recipe)
    outcome, bags = Outcome(recipe), Counter[int]()
    for split in splits:
        try:
            # Standard output is for results, and boosters log to it.
            with seeded(recipe.seed, split.number), contextlib.redirect_stdout(sys.stderr):
                outcome.members.append(_member(recipe, split, (recipe.seed + bags[split.fold]) % 2**31))
        except Exception as error:  # each library has its own kinds
            raise UsageError(f"{recipe.model_name} failed: {' '.join(str(error).split())}") from error
        bags[split.fold] += 1
    return outcome


def _require_suitable(recipe: Recipe) -> None:
    estimator, name, data = recipe.prototype.estimator, recipe.model_name, recipe.data
    require(recipe.metric, f"an estimator logs no {recipe.monitor}; name a metric of this task, as val/NAME")
    wrong, kind = ("regressor", "classes") if data.classes else ("classifier", "numbers")
    with contextlib.suppress(AttributeError):  # it has no tags to say what it is
        require(
            not (is_regressor if data.classes else is_classifier)(estimator),
            f"{name} is a {wrong}, but {data.target_name!r} is read as {kind}; "
            "choose another estimator, or set --data.task",
        )
    methods = ("predict_proba", "decision_function") if data.classes else ("predict",)
    require(
        any(hasattr(estimator, method) for method in methods),
        f"{name} has no {' or '.join(methods)}, so it cannot be scored; choose an estimator that has",
    )


def _member(recipe: Recipe, split: Split, seed: int) -> Trained:
    data, module = recipe.data, recipe.model.build()
    fold = data.fold(split)
    fold.statistics = {
        name: torch.full_like(t, _UNSCALED[name]) if name in _UNSCALED else t
        for name, t in fold.statistics.items()
    }
    batches = data.side_by_side([fold], torch.device("cpu"), briefly=True).evaluation(
        [split.train], by_weight=False
    )
    x = np.concatenate([without_ramps(part.tensors[0][0], data.task) for (part,) in batches.epoch(0)])
    y, weights = data.rows.targets[split.train], data.weights_of(split.train)
    weighted = {} if weights is None else {_weight_parameter(module.estimator): weights.numpy()}
    module.task, module.known = data.task, y.unique().tolist() if data.classes else []
    for part in filter(is_estimator, [module.estimator, *module.estimator.get_params().values()]):
        _prepare(part, seed, data.classes, module.known)
    if data.classes:
        module.estimator = _fitted_classifier(
            module.estimator, x, np.searchsorted(module.known, y.numpy()), weighted
        )
    else:
        y = scaled_target(y[None], fold.statistics)[0] if "target_scale" in fold.statistics else y
        module.estimator.fit(x, y.squeeze(1).double().numpy(), **weighted)
    model = model_of(module.eval(), recipe, fold, Layout(gives_probabilities=True))
    (held_out,) = predict_rows(recipe, [model], split.scored)
    require(held_out is None or held_out.values.isfinite().all(), "its predictions are not all finite")
    return Trained(split, model, held_out=held_out)


def _weight_parameter(estimator: Any) -> str:
    """What `fit` calls the rows' weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_parameter(last)}"
    require(
        has_fit_parameter(estimator, "sample_weight"),
        f"{type(estimator).__name__} takes no sample_weight, which data.weight needs; choose one that does",
    )
    return "sample_weight"


def _prepare(part: Any, seed: int, classes: Sequence[str], known: list[int]) -> None:
    """Seed it unless the user has, and turn the classes that it names into the numbers that it will see."""
    given = parameters_of(part)
    if "random_state" in given and all(given.get(name) is None for name in _SEEDS):
        part.set_params(random_state=seed)
    for name in ("class_weight", "class_weights"):
        if isinstance(given.get(name), Mapping):
            weights = {str(label): weight for label, weight in given[name].items()}
            for label in weights:
                require(
                    label in classes, f"{name} names {label!r}, which is no class; {suggest(label, classes)}"
                )
            part.set_params(**{name: {n: weights.get(classes[own], 1) for n, own in enumerate(known)}})


def _fitted_classifier(estimator: Any, x: np.ndarray, y: np.ndarray, weighted: dict[str, np.ndarray]) -> Any:
    """One that gives probabilities. `y` numbers the classes that these rows have, from 0."""
    counts = np.bincount(y)
    if len(counts) == 1:
        estimator, weighted = DummyClassifier(), {}
    elif not hasattr(estimator, "predict_proba"):
        # A temperature leaves the estimator's own choice of class. Each inner fold needs every class.
        folds = int(np.clip(counts.min(), 2, _CALIBRATION_FOLDS))
        estimator = CalibratedClassifierCV(estimator, method=_CALIBRATION, cv=folds, ensemble=False)
        rows = np.repeat(np.arange(len(y)), 1 + (counts[y] == 1))
        # The calibration takes them under its own name, and a pipeline inside it under its last step's.
        weighted = {name: own[rows] for given, own in weighted.items() for name in (given, "sample_weight")}
        x, y = x[rows], y[rows]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Since Pipeline does not appear to accept sample_weight")
        estimator.fit(x, y, **weighted)
    return estimator
