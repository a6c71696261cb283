"""Codes, such as postcodes, as the target's mean for each one. A fold's training rows decide what is a code.

scikit-learn's TargetEncoder has the same idea. This one is a function of tensors, as export needs, and it
encodes what the other columns leave unexplained, so that a strong one does not drown a code's effect.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.table_scaling import sample_of

#: A training row gets the means of the other parts' rows, or the net would read its own target in them.
PARTS = 10
#: A code's own rows must predict better than those of this many values on each side, as an amount's do not:
#: by this share of what they gain, and by this many standard errors.
_NEIGHBOURHOODS, _ROUGH, _SIGNIFICANT = (1, 4, 16), 0.25, 3.0
_RIDGE, _WIDEST_RESIDUAL = 10.0, 5.0


class LevelEffects:
    """`values` has each encoded raw column's sorted values. The first `numbers` columns may be amounts."""

    def __init__(self, values: Mapping[int, Sequence[float]], numbers: int, outputs: int) -> None:
        self.columns, self._numbers, self.outputs = list(values), numbers, outputs
        self._values = torch.tensor([value for own in values.values() for value in own], dtype=torch.float64)
        self._counts = torch.tensor([len(own) for own in values.values()])
        self._starts, self._most = self._counts.cumsum(0) - self._counts, int(self._counts.max())

    def _places(self, raw: Tensor) -> Tensor:
        """Each cell's place among all values, or one past the last. ONNX has no searchsorted."""
        values = self._values.to(raw.device)
        places, last = (
            t.to(raw.device).expand(raw.shape) for t in (self._starts, self._starts + self._counts - 1)
        )
        for bit in reversed(range(self._most.bit_length())):
            further = torch.minimum(places + 2**bit, last)
            places = torch.where(values[further] <= raw, further, places)
        return torch.where(values[places] == raw, places, len(values))

    def measure(self, raw: Tensor, unexplained: Callable[[int], Tensor], parts: Tensor) -> Statistics:
        """`effects` is `(PARTS + 1, values + 1, outputs)`: without each part's rows, and then from all.

        Args:
            raw: The training rows' cells in the encoded columns.
            unexplained: Gives what the columns other than the nth leave of their `(rows, outputs)` targets.
            parts: Each one's part.
        """
        effects = np.zeros((PARTS + 1, len(self._values) + 1, self.outputs), np.float32)
        places, is_code = self._places(raw), []
        for n, (start, count) in enumerate(zip(self._starts.tolist(), self._counts.tolist(), strict=True)):
            residuals = unexplained(n)
            is_known = places[:, n] < len(self._values)
            levels, errors, own = (t[is_known].numpy() for t in (places[:, n] - start, residuals, parts))
            effects[:, start : start + count] = found = _effects(
                levels, errors, own, count, self.columns[n] < self._numbers
            )
            is_code += [bool(np.any(found))] * self.outputs
        return {"effects": torch.from_numpy(effects), "is_code": torch.tensor([is_code])}

    def features(self, x: Tensor, effects: Tensor, parts: Tensor | None) -> Tensor:
        """`(folds, rows, columns × outputs)`. Without `(folds, rows)` of parts, every row is a new one."""
        places = self._places(x[..., self.columns])
        if parts is not None:
            places = places + parts[..., None] * effects.shape[2]
        table = effects[:, -1] if parts is None else effects.flatten(1, 2)
        found = table.gather(1, places.flatten(1)[..., None].expand(len(table), -1, self.outputs))
        return found.reshape(len(table), x.shape[1], len(self.columns) * self.outputs)


def linear_fit(
    y: Tensor, linear: Callable[[np.ndarray], Tensor], columns: Sequence[int] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    """A ridge regression's fit to the centred `(rows, outputs)` of `y`, with some features and their weights.

    `linear` gives the centred features of some of the rows, and `columns` chooses among them.
    """
    everything, columns = np.arange(len(y)), list(columns)
    sample = sample_of(everything, linear(everything[:1]).shape[1])
    features = linear(sample)
    gram = (features.T @ features).double() + _RIDGE * torch.eye(features.shape[1])
    weights = torch.linalg.solve(gram, (features.T @ y[sample]).double()).float()
    blocks = map(linear, np.array_split(everything, 1 + len(y) // len(sample)))
    fitted, chosen = map(torch.cat, zip(*((b @ weights, b[:, columns]) for b in blocks), strict=True))
    return fitted, chosen, weights[columns]


def _effects(
    levels: np.ndarray, residuals: np.ndarray, parts: np.ndarray, count: int, may_be_amount: bool
) -> np.ndarray | float:
    """Means that are shrunk by empirical Bayes, and scaled to a variance of 1; or 0 if they do not pay."""
    if not 1 < len(np.unique(levels)) < len(levels):
        return 0.0
    bound = _WIDEST_RESIDUAL * residuals.std(0)
    residuals = (residuals - residuals.mean(0)).clip(-bound, bound).astype(np.float64)
    cells = parts * count + levels
    rows = np.bincount(cells, minlength=PARTS * count).reshape(PARTS, count, 1)
    sums = np.stack([np.bincount(cells, own, PARTS * count) for own in residuals.T], 1)
    rows, sums = (
        np.concatenate([t.sum(0) - t, t.sum(0)[None]]) for t in (rows, sums.reshape(PARTS, count, -1))
    )
    if (doubt := _noise_over_spread(rows[-1], sums[-1], np.square(residuals).sum())) is None:
        return 0.0

    def gains(means: np.ndarray) -> np.ndarray:
        """How much they lower each row's squared error."""
        return (np.square(residuals) - np.square(residuals - means)).sum(1)

    effects = sums / (rows + doubt)
    rivals = [np.zeros(len(levels))]
    for reach in _NEIGHBOURHOODS if may_be_amount else ():
        near_rows, near_sums = (_of_neighbours(each[-1], reach) for each in (rows, sums))
        rivals.append(gains((near_sums / (near_rows + doubt))[levels]))
    own, rival = gains(effects[parts, levels]), max(rivals, key=np.sum)
    lead = own - rival
    if lead.mean() <= max(_ROUGH * own.mean(), _SIGNIFICANT * lead.std() / np.sqrt(len(lead)), 0):
        return 0.0
    return effects / np.sqrt(np.square(effects[-1, levels]).sum(1).mean())


def _noise_over_spread(rows: np.ndarray, sums: np.ndarray, squares: float) -> float | None:
    """The variance within levels over that between them, by analysis of variance. None if there is none."""
    count, seen = rows.sum(), np.count_nonzero(rows)
    between = (sums**2 / rows.clip(min=1)).sum()
    noise = max((squares - between) / (count - seen), 1e-9 * between)
    spread = (between - (seen - 1) * noise) / (count - (rows**2).sum() / count)
    return noise / spread if spread > 0 else None


def _of_neighbours(by_level: np.ndarray, reach: int) -> np.ndarray:
    running = np.pad(by_level, ((reach + 1, reach), (0, 0))).cumsum(0)
    return running[2 * reach + 1 :] - running[: len(by_level)] - by_level
