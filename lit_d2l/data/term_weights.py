"""Ridge or logistic regression on TF-IDF, tuned and cross-fitted on one fold's training rows."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from lit_d2l.data import level_effects

#: Each part costs a fit, so this many of those in the marks are joined into one.
JOINED = 2
PARTS = level_effects.PARTS // JOINED
#: Tried in this order for as long as held-out rows gain.
_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
#: Phrases are noise for some targets, and elsewhere count a little less than words.
_PHRASE_WEIGHTS = (0.0, 0.7)
_ENOUGH_HELD_OUT = 1000


@dataclass(frozen=True)
class TermRegression:
    """A row's outputs are the sum of its terms' weights, over the norm of their rarities.

    Attributes:
        counts: `(rows, terms)`.
        y: `(rows,)` of standardised targets, or of classes from 0 to `outputs`.
        known: `(rows, outputs)`: what the other columns say of them, which the text need not.
        parts: Each row's part, below `PARTS`.
    """

    counts: sparse.csr_array
    y: np.ndarray
    known: np.ndarray
    parts: np.ndarray

    def fit(self, is_phrase: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `(PARTS + 1, terms, outputs)` weights, and the `(terms,)` rarities.

        The weights are without each part's rows, and then from all. The outputs are scaled to a variance
        of 1. They are 0 if the text does not help.
        """
        rows = self.counts.count_nonzero(0)
        usual = np.where(rows > 1, np.log((1 + len(self.y)) / (1 + rows)) + 1, 0)
        tried = [(self._held_out_loss(self._features(0 * usual), 1), 1.0, 0 * usual)]
        for weight in _PHRASE_WEIGHTS:
            rarity, before = usual * np.where(is_phrase, weight, 1), np.inf
            x = self._features(rarity)
            for penalty in _PENALTIES:
                if (loss := self._held_out_loss(x, penalty)) >= before:
                    break
                tried.append((before := loss, penalty, rarity))
        _, penalty, rarity = min(tried, key=lambda each: each[0])
        x = self._features(rarity)
        weights = np.stack([self._fit_without(part, x, penalty)[0] for part in range(PARTS + 1)])
        outputs = np.concatenate([x[self.parts == part] @ weights[part] for part in range(PARTS)])
        spread = np.sqrt(outputs.var(0).sum()) or np.inf
        return weights * rarity[:, None] / spread, rarity

    def _features(self, rarity: np.ndarray) -> sparse.csr_array:
        norms = np.sqrt(self.counts @ rarity**2).clip(min=1)
        return sparse.diags_array(1 / norms).tocsr() @ self.counts @ sparse.diags_array(rarity)

    def _held_out_loss(self, x: sparse.csr_array, penalty: float) -> float:
        parts = range(min(1 + PARTS * _ENOUGH_HELD_OUT // len(self.y), PARTS))
        return sum(self._fit_without(part, x, penalty)[1] for part in parts)

    def _fit_without(self, part: int, x: sparse.csr_array, penalty: float) -> tuple[np.ndarray, float]:
        """The `(terms, outputs)` weights, and the loss on the part."""
        # Most tables have no text, and this is slow to import.
        from sklearn.linear_model import LogisticRegression, Ridge

        held, outputs = self.parts == part, self.known.shape[1]
        weights, y = np.zeros((x.shape[1], outputs + 1)), self.y[~held]
        if len(np.unique(y)) < 2:
            return weights[:, :-1], 0.0
        terms = np.flatnonzero(x[~held].count_nonzero(0) > 1)
        x = sparse.hstack([x[:, terms], sparse.csr_array(self.known)], format="csr")
        if y.dtype.kind == "f":
            model = Ridge(penalty, solver="sparse_cg", tol=1e-3).fit(x[~held], y)
            weights[terms, 0] = model.coef_[: len(terms)]
            errors = x[held] @ model.coef_ + model.intercept_ - self.y[held]
            return weights[:, :-1], np.square(errors).sum()
        with warnings.catch_warnings(action="ignore"):  # the held-out loss tells more than the solver can
            model = LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1 / len(y)).fit(x[~held], y)
        slopes, biases = model.coef_.T, model.intercept_
        if len(model.classes_) == 2:
            slopes, biases = slopes * [-0.5, 0.5], biases * [-0.5, 0.5]
        weights[np.ix_(terms, model.classes_)] = slopes[: len(terms)]
        chances = log_softmax(x[held] @ slopes + biases, axis=1)
        return weights[:, :-1], -chances[self.y[held, None] == model.classes_].sum()
