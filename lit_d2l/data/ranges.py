"""What each column held in training, and which columns of later rows have left that."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from lit_d2l.data.rows import Rows
from lit_d2l.data.table_scaling import sample_of
from lit_d2l.data.tables import Schema
from lit_d2l.data.tables.names import shown
from lit_d2l.data.tails import reach

#: A single value is named from this many times the furthest training value's distance from the median.
_LEAST_STEP = 2.0
#: Of the numbers other than 0, this share counts as small. Another unit can make them all so.
_SMALL = 0.01
_OUTSIDE, _FAR, _SHRUNK, _BLANK, _UNSEEN = range(5)
#: For each of those, the share of the rows that it must hold for, beyond that in training.
_LEAST_SHARES = np.array([0.1, 0, 0.8, 0.5, 0.25])[:, None]
_FALSE_ALARMS = 1e-5  # for one column and kind


@dataclass(frozen=True)
class Ranges:
    """In plain values, since a checkpoint holds it.

    Attributes:
        bounds: For each number: the lowest and highest value, the same for how far one more might lie, and
            the size below which it is small.
        rates: For each kind of departure and each column, how often an ordinary row shows it.
    """

    bounds: list[list[float]]
    rates: list[list[float]]

    @classmethod
    def of(cls, x: np.ndarray, schema: Schema) -> "Ranges":
        x, rows, numbers = _without_words(x, schema), len(x), len(schema.number_names)
        sample = x[sample_of(np.arange(rows), x.shape[1]), :numbers].T
        ends = np.fmin.reduce(x[:, :numbers]), np.fmax.reduce(x[:, :numbers])
        bounds, rates = list(map(_bounds, sample, *ends)), np.zeros((5, x.shape[1]))
        rates[_OUTSIDE], rates[_SHRUNK] = 2 / rows, _SMALL
        rates[_BLANK, :numbers] = np.isnan(sample).mean(1)
        for n, column in enumerate(schema.of_kind("category", "text"), numbers):
            counts = np.bincount(x[:, n].astype(np.int64), minlength=len(column.levels) + 1)
            # Good and Turing: new levels come as often as levels that were seen once.
            rates[_BLANK:, n] = (
                counts[len(column.levels)] / rows,
                (counts[-2] if column.pooled else (counts == 1).sum()) / rows,
            )
        return cls(bounds, np.minimum(rates + 2 / rows, 1).tolist())


def _without_words(x: np.ndarray, schema: Schema) -> np.ndarray:
    """A text becomes a category without levels, whose code is 0 where it is blank."""
    if not schema.of_kind("text"):
        return x
    starts = [places.start for places in schema.places("text").values()]
    return np.hstack([x[:, : starts[0]], x[:, starts] > 0])


def _bounds(sample: np.ndarray, low: float, high: float) -> list[float]:
    values = sample[~np.isnan(sample)]
    if not len(values):
        return [float(low), float(high), -np.inf, np.inf, 0.0]
    middle, sizes = float(np.median(values)), np.abs(values[values != 0])
    distances = -np.sort(-np.abs(values - middle))
    distances[0] = max(high - middle, middle - low)
    far = reach(distances, _LEAST_STEP)
    small = float(np.quantile(sizes, _SMALL, method="lower")) if len(sizes) else 0.0
    return [float(low), float(high), middle - far, middle + far, small]


class Departures:
    """Counts over the chunks of a later table. `exempt` are the columns whose new values are expected."""

    def __init__(self, ranges: Ranges, schema: Schema, exempt: Collection[str | None]) -> None:
        self._rates, self._bounds = np.array(ranges.rates), np.array(ranges.bounds).reshape(-1, 5).T
        self._schema, self._exempt = schema, exempt
        self._notes: list[str] = []
        categories = schema.of_kind("category", "text")
        self._blank = np.array([len(column.levels) for column in categories])
        self._unseen = np.where([column.pooled for column in categories], self._blank - 1, -1)
        self._counts, self._rows, self._sized = np.zeros(self._rates.shape, np.int64), 0, 0

    def add(self, rows: Rows) -> None:
        x = _without_words(rows.x.numpy(), self._schema)
        self._notes += [f"{note[0].upper()}{note[1:]}." for note in rows.notes]
        low, high, lowest, highest, small = self._bounds
        numbers, codes = x[:, : len(low)], x[:, len(low) :]
        sizes = np.abs(numbers)
        self._counts[: _BLANK + 1, : len(low)] += [
            ((numbers < low) | (numbers > high)).sum(0),
            ((numbers < lowest) | (numbers > highest)).sum(0),
            ((sizes > 0) & (sizes < small)).sum(0),
            np.isnan(numbers).sum(0),
        ]
        self._counts[_BLANK:, len(low) :] += [(codes == self._blank).sum(0), (codes == self._unseen).sum(0)]
        self._rows, self._sized = self._rows + len(x), self._sized + (sizes > 0).sum(0)

    def notes(self) -> list[str]:
        """A sentence for each column that has left its range."""
        if not self._counts.any():
            return self._notes
        rows = np.full(self._counts.shape, self._rows)
        rows[_SHRUNK, : self._bounds.shape[1]] = self._sized
        counts, rates = self._counts, self._rates
        are_many = counts >= rows * (rates + _LEAST_SHARES * (1 - rates))
        departs = are_many & (counts > 0) & (bdtrc(counts - 1, rows, rates) < _FALSE_ALARMS)
        departs[_FAR] = counts[_FAR] > 0
        if not departs.any():
            return self._notes
        notes, place = list(self._notes), 0
        for column in self._schema.columns:  # of a date's parts, the first tells
            kinds = np.flatnonzero(departs[:, place])
            if len(kinds) and column.name not in self._exempt:
                what = self._described(int(kinds[0]), place, column.kind == "date")
                notes.append(
                    f"{shown(column.name)} {what} in {counts[kinds[0], place]:,} of {self._rows:,} rows."
                )
            place += len(column.parts) or 1
        return notes

    def _described(self, kind: int, place: int, is_date: bool) -> str:
        if kind >= _BLANK:
            return "is blank" if kind == _BLANK else "has a level that training never or seldom saw"
        ends = self._bounds[:2, place]
        low, high = (
            np.floor(ends).astype(int).astype("datetime64[D]") if is_date else (f"{e:.6g}" for e in ends)
        )
        where = {_OUTSIDE: "outside", _FAR: "far outside", _SHRUNK: "unusually small for"}[kind]
        return f"is {where} its training range, {low} to {high},"
