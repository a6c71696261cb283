"""Grows boosted trees with LightGBM, and extremely randomised ones with scikit-learn."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

from lit_d2l.learners.table_rows import Arrays
from lit_d2l.predictors.forest import Forest, Tree
from lit_d2l.task import Task

_BAGGED = {"bagging_fraction": 0.8, "bagging_freq": 1}
#: By name. A blend has the first three, and a search tries them all. Boosted ones have a learning rate.
KINDS: dict[str, dict[str, Any]] = {
    "randomised trees": {"max_features": 0.4},
    "randomised boosting": {
        **{"learning_rate": 0.1, "max_depth": 8, "num_leaves": 48, "min_data_in_leaf": 4},
        **{"feature_fraction": 0.8, "extra_trees": True},
    },
    "boosting": {
        "learning_rate": 0.06,
        "max_depth": 7,
        "min_data_in_leaf": 10,
        "feature_fraction": 0.6,
        **_BAGGED,
    },
    "shallow boosting": {
        **{"learning_rate": 0.08, "max_depth": 3, "min_data_in_leaf": 5},
        **{"feature_fraction": 0.4, "lambda_l2": 3, **_BAGGED},
    },
    "slow randomised boosting": {
        **{"learning_rate": 0.04, "max_depth": 6, "min_data_in_leaf": 8},
        **{"feature_fraction": 0.5, "extra_trees": True, **_BAGGED},
    },
    "deep boosting": {
        **{"learning_rate": 0.04, "max_depth": 10, "num_leaves": 128, "min_data_in_leaf": 3},
        **{"feature_fraction": 0.35, **_BAGGED},
    },
    "smooth randomised trees": {"max_features": 0.7, "min_samples_leaf": 4},
    "sparse randomised trees": {"max_features": 0.15},
}
USUAL_KINDS = 3
#: Boosting grows a tree for each class in each round, and with more classes gained nothing for minutes.
_MOST_BOOSTED_CLASSES = 12
_MOST_ROUNDS, _MOST_TREES, _PATIENCE = 600, 1500, 40
_UNWATCHED_STEPS = 15.0  # rounds × learning rate, where no rows say when to stop
#: These bound the time on a wide table, and the size of the checkpoint and the time of a prediction.
_TRIED_IN_BOOSTING, _TRIED_AT_A_SPLIT, _MOST_LEAVES, _MOST_DEPTH = 150, 50, 4096, 24
_FOLD_TREES, _DELIVERED_TREES = 60, 100
# One thread each: members run side by side, and on macOS LightGBM's own threads crash beside torch's.
_QUIETLY = {"num_threads": 1, "verbose": -1, "max_bin": 127, "use_missing": False, "force_col_wise": True}


@cache
def why_no_boosting() -> str | None:
    try:
        import lightgbm  # noqa: F401
    except OSError:
        return "LightGBM cannot load its OpenMP library; on macOS, run brew install libomp"
    return None


def is_boosted(kind: str) -> bool:
    return "learning_rate" in KINDS[kind]


def kinds_for(task: Task, count: int) -> list[str]:
    boosts = task.outputs <= _MOST_BOOSTED_CLASSES and not why_no_boosting()
    return [kind for kind in list(KINDS)[:count] if boosts or not is_boosted(kind)]


def side_by_side(jobs: Iterable[Callable[[], Any]]) -> list[Any]:
    """Both libraries release the GIL."""
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(lambda job: job(), jobs))


def grow(
    kind: str, task: Task, train: Arrays, watch: Arrays | None, seed: int, rounds: int | None = None
) -> Forest:
    """Boosting stops by the `watch` rows. Given its `rounds`, a forest is the one to deliver."""
    if is_boosted(kind):
        return _boosted(KINDS[kind], task, train, watch, seed, rounds)
    count = _FOLD_TREES if rounds is None else _DELIVERED_TREES
    return _randomised(KINDS[kind], task, train, count, seed)


def _randomised(settings: dict[str, Any], task: Task, train: Arrays, count: int, seed: int) -> Forest:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    x, y, weights = train
    tried = int(np.clip(round(settings["max_features"] * x.shape[1]), 1, _TRIED_AT_A_SPLIT))
    limits = {"max_features": tried, "max_leaf_nodes": _MOST_LEAVES if len(y) > _MOST_LEAVES else None}
    kind = ExtraTreesClassifier if task.classify else ExtraTreesRegressor
    model = kind(count, max_depth=_MOST_DEPTH, random_state=seed, **settings | limits).fit(x, y, weights)
    return forest_of(model.estimators_, task.outputs, model.classes_ if task.classify else [0])


def forest_of(estimators: Sequence[Any], outputs: int, known: Any) -> Forest:
    """The mean of scikit-learn's trees, which give the outputs that are `known`."""
    trees = []
    for own in (estimator.tree_ for estimator in estimators):
        values = np.zeros((own.node_count, outputs), np.float32)
        values[:, known] = own.value[:, 0] / len(estimators)
        trees.append(
            Tree(own.feature, own.threshold, own.children_left, own.children_right, values, own.max_depth)
        )
    return Forest.of(trees, outputs)


def _boosted(
    settings: dict[str, Any], task: Task, train: Arrays, watch: Arrays | None, seed: int, rounds: int | None
) -> Forest:
    import lightgbm

    outputs = task.outputs if task.outputs > 2 else 1
    objective = "multiclass" if outputs > 1 else "binary" if task.classify else "l2"
    parameters = {
        "lambda_l2": 1,
        **settings,
        **_QUIETLY,
        "objective": objective,
        "num_class": outputs,
        "seed": seed,
    }
    parameters["feature_fraction"] = min(settings["feature_fraction"], _TRIED_IN_BOOSTING / train[0].shape[1])
    most = min(_MOST_ROUNDS, _MOST_TREES // outputs)
    if watch is None and rounds is None:
        rounds = min(most, round(_UNWATCHED_STEPS / settings["learning_rate"]))
    booster = lightgbm.train(
        parameters,
        lightgbm.Dataset(train.x, train.y, weight=train.weights),
        rounds or most,
        None if rounds or watch is None else [lightgbm.Dataset(watch.x, watch.y, weight=watch.weights)],
        callbacks=None if rounds else [lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )
    texts = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
    return Forest.of(list(map(_tree_of, texts)), outputs, task.classify)


def _tree_of(text: str) -> Tree:
    """LightGBM lists the splits, parents first, and calls leaf n the child -1 - n."""
    lines = dict(line.split("=") for line in text.splitlines() if "=" in line)
    feature, left, right = (
        np.array(lines[n].split(), int) for n in ("split_feature", "left_child", "right_child")
    )
    threshold, values = (np.array(lines[name].split(), float) for name in ("threshold", "leaf_value"))
    count, leaves = len(feature), np.full(len(values), -1)
    left, right = (np.append(np.where(each < 0, count - 1 - each, each), leaves) for each in (left, right))
    depths = [0] * len(left)
    for node, (one, other) in enumerate(zip(left[:count].tolist(), right.tolist(), strict=False)):
        depths[one] = depths[other] = depths[node] + 1
    values = np.append(np.zeros(count), values)[:, None]
    return Tree(np.append(feature, leaves), np.append(threshold, leaves), left, right, values, max(depths))
