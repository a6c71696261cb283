"""Whether a column that the model saw nothing of, or only a part of, says much about the target."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from lit_d2l.data.rows import Rows
from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables.contents import LeftOut
from lit_d2l.report.predictions import Predictions, evenly

_MOST_ROWS, _MOST_LETTERS, _FEWEST_ROWS = 2000, 1000, 30
_BANDS, _WORDS_NAMED = 12, 3
#: With fewer, a strong column could pass for chance.
_ENOUGH_ERRORS = 200
#: With fewer rows for each level, the model learns little from a level's own.
_ENOUGH_PER_LEVEL = 10
_NUMBER = r"(\d+(?:\.\d+)?)"


@dataclass(frozen=True)
class Loss:
    """A column that was lost to the model, and that would explain about `share` of the target.

    Attributes:
        cure: Whether to read it as a number, to keep more of its levels, or to take a part out of its text.
        words: That part; none where it is the number in the text.
    """

    name: str
    why: str
    share: float
    cure: Literal["number", "levels", "part"]
    words: tuple[str, ...] = ()


def worst_loss(data: TableDataModule, held_out: Predictions | None) -> Loss | None:
    losses = [*_dropped(data, held_out), *_pooled(data), *_scattered(data, held_out)]
    return max((loss for loss in losses if loss.share > 0), key=lambda loss: loss.share, default=None)


def _dropped(data: TableDataModule, held_out: Predictions | None) -> Iterator[Loss]:
    rows, columns = data.rows, list(data.left_out)
    if rows.ids is not None and data.hparams["id"] is None:
        columns.append(LeftOut(str(data.id_name), "the id", rows.ids, rows.targets.numpy()))
    for column in columns:
        why = column.why.partition(";")[0]
        if why.endswith(" id") and _is_sorted(rows):
            continue  # one that counts up would give the target away, and say nothing of new rows
        # The errors show what the other columns do not say already.
        step = math.ceil(len(rows) / len(column.texts))
        missed = None
        if held_out is not None and np.array_equal(rows.targets[::step].ravel(), column.target.ravel()):
            missed = _missed(column.name, why, column.texts, column.target, held_out, step)
        yield missed or _loss(column.name, why, column.texts, column.target)


def _missed(
    name: str, why: str, texts: np.ndarray, target: np.ndarray, held_out: Predictions, step: int = 1
) -> Loss | None:
    """What the texts of every `step`th row say of the held-out errors, if enough rows have one."""
    scored, places = np.unique(held_out.rows, return_index=True)
    scored, places = scored[scored % step == 0], places[scored % step == 0]
    if len(scored) < _ENOUGH_ERRORS:
        return None
    errors = held_out.residuals.numpy()[places]
    unexplained = min(_spread(errors) / _spread(_outputs(target)), 1)
    return _loss(name, why, texts[scored // step], errors, unexplained)


def _codes(data: TableDataModule, name: str) -> np.ndarray:
    return data.rows.x[:, data.schema.sources.index(name)].numpy().astype(int)


def _scattered(data: TableDataModule, held_out: Predictions | None) -> Iterator[Loss]:
    """Levels that seldom repeat may hold a number or a word that says more than they do."""
    for column in data.schema.columns:
        if len(column.levels) * _ENOUGH_PER_LEVEL > len(data.rows):
            codes, target = _codes(data, column.name), data.rows.targets.numpy()
            texts = np.array([*column.levels, ""], object)[codes]
            why = f"read as {len(column.levels):,} categories"
            missed = None if held_out is None else _missed(column.name, why, texts, target, held_out)
            lone = (np.unique(codes, return_counts=True)[1] == 1).sum() / len(codes)
            yield missed or _loss(column.name, why, texts, target, lone)


def _pooled(data: TableDataModule) -> Iterator[Loss]:
    """The rare levels are taken to say as much as the common ones."""
    for column in data.schema.columns:
        if column.pooled:
            codes = _codes(data, column.name)
            pool = len(column.levels) - 1
            kept, pooled = np.flatnonzero((codes >= 0) & (codes < pool)), (codes == pool).mean()
            texts, target = np.array(column.levels, object)[codes[kept]], data.rows.targets.numpy()[kept]
            recur = bool(np.bincount(codes[kept], minlength=pool).min() > 1)
            yield _loss(column.name, f"{pooled:.0%} of its rows share a level", texts, target, pooled, recur)


def _is_sorted(rows: Rows) -> bool:
    """Whether the file is in the order of its target."""
    steps = np.diff(rows.targets.numpy().ravel())
    if rows.labels is not None:
        return np.count_nonzero(steps) <= rows.labels.max()
    return bool((steps >= 0).all() or (steps <= 0).all())


def _loss(
    name: str, why: str, texts: np.ndarray, target: np.ndarray, scale: float = 1, by_level: bool = False
) -> Loss:
    rows = evenly(len(texts), _MOST_ROWS)
    cells, outputs = pd.Series(texts[rows]).fillna("").astype(str).str[:_MOST_LETTERS], _outputs(target[rows])
    numbers = cells.str.replace(",", "").str.extract(_NUMBER)[0].astype(float)
    bands = (numbers.rank(pct=True) * _BANDS).round().fillna(-1).astype(str)
    is_numeric = pd.to_numeric(cells, errors="coerce").notna().mean() > 0.5
    by_number, _ = _explained([[band] for band in bands], outputs)
    by_word, words = _explained([re.findall(r"[^\W\d_]+", cell.lower()) for cell in cells], outputs)
    losses = [
        Loss(name, why, scale * by_number, "number" if is_numeric else "part"),
        Loss(name, why, scale * by_word, "part", words),
    ]
    if by_level:
        losses.append(Loss(name, why, scale * _explained([[cell] for cell in cells], outputs)[0], "levels"))
    return max(losses, key=lambda loss: loss.share)


def _outputs(target: np.ndarray) -> np.ndarray:
    """`(rows, outputs)` of numbers, or of indicators for classes."""
    is_class = np.issubdtype(target.dtype, np.integer)
    return pd.get_dummies(target).to_numpy(float) if is_class else target.reshape(len(target), -1)


def _spread(outputs: np.ndarray) -> float:
    return outputs.var(0).sum() or math.inf


def _explained(tokens: list[list[str]], outputs: np.ndarray) -> tuple[float, tuple[str, ...]]:
    """The share of the outputs that the rows' tokens predict out of fold, and the chief tokens."""
    # Most tables have no such column, and these are slow to import.
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import Ridge

    if len(tokens) < _FEWEST_ROWS or len({frozenset(each) for each in tokens}) < 2:
        return 0.0, ()
    counter = CountVectorizer(analyzer=list, binary=True, dtype=float)
    x, predictions = counter.fit_transform(tokens), np.empty_like(outputs)
    outputs = outputs.clip(*np.quantile(outputs, [0.002, 0.998], axis=0))  # a mistyped target would hide all
    outputs = outputs - outputs.mean(0)
    for fold in range(3):
        held = np.arange(len(outputs)) % 3 == fold
        ridge = Ridge(alpha=3).fit(x[~held], outputs[~held])
        predictions[held] = ridge.predict(x[held]).reshape(held.sum(), -1)
    agreement = (predictions * outputs).sum(1).mean() / math.sqrt(_spread(predictions) * _spread(outputs))
    weights = np.square(x.T @ outputs).sum(1) / x.sum(0).A1
    chief = tuple(counter.get_feature_names_out()[np.argsort(-weights)[:_WORDS_NAMED]])
    # Four standard errors, since every such column of every run is tried.
    return (float(agreement**2) if agreement > 4 / math.sqrt(len(outputs)) else 0.0), chief
