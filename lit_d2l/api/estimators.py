"""`TableModel` as a scikit-learn regressor and classifier."""

import inspect
import re
from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables.targets import positive_class
from lit_d2l.errors import SEVERAL_TARGETS, require, suggest
from lit_d2l.models.table import TableModel
from lit_d2l.recipe import Recipe
from lit_d2l.selection.cross_validation import cross_validation
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.storage.journal import Journal

_TARGET, _WEIGHT = "lit-d2l target", "lit-d2l weight"
_SECTIONS = ("model", "data")


class _TableEstimator(BaseEstimator):
    """Trains as `cv --config table` does.

    A DataFrame may hold text, dates and missing values. An array is taken as numbers.

    Args:
        model: Settings of `TableModel`. To `set_params`, each is `model__NAME`.
        data: Settings of `TableDataModule`, such as its `costs`; and these are `data__NAME`.
        folds: The number of folds.
        max_epochs: By default the model's own.
        random_state: The seed.

    Attributes:
        predictor_: The trained `Predictor`.
        scores_: The out-of-fold scores, under the names of `metrics.json`.
        notes_: What a reader of the scores must know.
    """

    def __init__(
        self,
        model: dict[str, Any] | None = None,
        data: dict[str, Any] | None = None,
        folds: int = 5,
        max_epochs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.data = data
        self.folds = folds
        self.max_epochs = max_epochs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = super().get_params(deep)
        sections = [name for name in _SECTIONS if deep and isinstance(own[name], dict)]
        return own | {f"{name}__{key}": value for name in sections for key, value in own[name].items()}

    def set_params(self, **params: Any) -> Self:
        nested = [name for name in params if name.startswith(("model__", "data__"))]
        super().set_params(**{name: value for name, value in params.items() if name not in nested})
        for name in nested:
            section, _, key = name.partition("__")
            known = inspect.signature(TableModel if section == "model" else TableDataModule).parameters
            require(key in known, f"there is no setting {name}; {suggest(key, known)}")
            setattr(
                self, section, {**(getattr(self, section) or {}), key: params[name]}
            )  # clones share the old
        return self

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            frame = validate_data(self, X, reset=reset, skip_check_array=True).reset_index(drop=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        return frame.set_axis(list(names), axis=1)

    def _train(self, X: Any, y: np.ndarray, sample_weight: Any, task: str, **own: Any) -> Self:
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, y)
        require(len(y) > 1, f"got {len(y)} sample, too few to train on")
        settings: dict[str, Any] = {"task": task}
        if not isinstance(X, pd.DataFrame):
            settings["missing"] = []
        if sample_weight is not None:
            require(not (self.data or {}).get("weight"), "give sample_weight or data's weight, not both")
            weights = check_array(
                sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            )
            require(weights.shape == y.shape, f"sample_weight must be {y.shape}, not {weights.shape}")
            frame, settings["weight"] = frame.assign(**{_WEIGHT: weights}), _WEIGHT
        data = TableDataModule(frame.assign(**{_TARGET: y}), _TARGET, **settings | (self.data or {}) | own)
        trainer: dict[str, Any] = {"enable_progress_bar": False, "max_epochs": self.max_epochs}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        recipe = Recipe.of(TableModel(**(self.model or {})), data, trainer, seed=int(seed))
        result = cross_validation(recipe, CrossValidation(self.folds), Journal())
        self.scores_, self.notes_, self.predictor_ = result.mean, result.notes, result.model
        first = result.model.models[0]
        bare = first.data.without_rows(first.statistics or {})  # or a pickle would hold them
        for model in self.predictor_.models:
            model.data = bare
        return self

    def _predictions(self, X: Any, interval: float | None = None, explain: bool = False) -> pd.DataFrame:
        check_is_fitted(self)
        return self.predictor_.predict(self._frame(X, reset=False), interval, explain)

    def predict(self, X: Any, interval: float | None = None, explain: bool = False) -> Any:
        """An array; or with a range or reasons, as in a table model's `predict`, a DataFrame."""
        frame = self._predictions(X, interval, explain)
        predicted = frame[_TARGET].to_numpy(copy=True)
        predicted = self.classes_[predicted.astype(int)] if hasattr(self, "classes_") else predicted
        if interval is None and not explain:
            return predicted
        frame = frame.loc[:, "base" if interval is None else "lower" :]
        frame.insert(0, "prediction", predicted)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame


def _targets(y: Any, dtype: Any) -> np.ndarray:
    require(y is not None, "this estimator requires y to be passed, but the target y is None")
    y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    require(y.ndim == 1 or y.shape[1] == 1, f"y has {y.shape[-1]} columns, but {SEVERAL_TARGETS}")
    return column_or_1d(y, warn=True)


class TableRegressor(RegressorMixin, _TableEstimator):
    __doc__ = _TableEstimator.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._train(X, _targets(y, np.float64), sample_weight, "regression")


class TableClassifier(ClassifierMixin, _TableEstimator):
    __doc__ = _TableEstimator.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = _targets(y, None)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        require(len(self.classes_) > 1, "y holds only one class, so there is nothing to learn")
        # The table gets their places, since it would take 1 and "01" for one class, and "NA" for none.
        names, own = [str(label) for label in self.classes_], {}
        if len(names) == 2:
            counts = Counter(dict(zip(names, np.bincount(indices).tolist(), strict=True)))
            chosen = (self.data or {}).get("positive")
            own["positive"] = str(names.index(positive_class(names, counts, chosen)))
        self._train(X, indices, sample_weight, "binary" if len(names) == 2 else "multiclass", **own)
        self.scores_ = {
            re.sub(r"(?<=/)\d+$", lambda n: names[int(n[0])], name): score
            for name, score in self.scores_.items()
        }
        self.notes_ = [re.sub(r"^'(\d+)'", lambda n: repr(names[int(n[1])]), note) for note in self.notes_]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        frame = self._predictions(X)
        names = [f"probability_{n}" for n in range(len(self.classes_))]
        return frame.reindex(columns=names, fill_value=0.0).to_numpy(copy=True)  # a class may have no weight
