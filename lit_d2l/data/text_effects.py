"""Free text as what a linear model on its TF-IDF says of the target, and as its length.

A cell's terms are its words, its pairs of neighbouring words, and the cell as a whole.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lit_d2l.data.scaling import Statistics
from lit_d2l.data.table_scaling import sample_of
from lit_d2l.data.term_weights import JOINED, TermRegression

#: Words have their slots below this, and phrases as many above it.
_SLOTS, _ODD = 2**19, 40_503
#: A checkpoint holds terms × outputs weights for each fold.
_MOST_TERMS, _MOST_WEIGHTS = 2**15, 2**18
_TERMS_AT_ONCE = 2**21
_WIDEST = 6.0


def vocabulary_of(words: Tensor, outputs: int) -> list[int]:
    """The slots of the commonest terms that several rows have. `words` is `(rows, width)`."""
    terms = _terms(words[_some(np.arange(len(words)), words.shape[1])]).numpy()
    rows = _counts(terms, 2 * _SLOTS).count_nonzero(0)
    commonest = np.argsort(-rows, kind="stable")[: min(_MOST_TERMS, _MOST_WEIGHTS // outputs)]
    return np.sort(commonest[rows[commonest] > 1]).tolist()


class TextEffects:
    """Encodes the raw columns `places`. Its statistics' names end in the first of them."""

    def __init__(self, places: range, vocabulary: Sequence[int], outputs: int) -> None:
        self._places, self._outputs = places, outputs
        self.columns = [places.start] * (outputs + 1)
        self._names = [f"{name}_{places.start}" for name in ("effects", "rarity", "length")]
        self._is_phrase = np.array([0, *vocabulary]) >= _SLOTS
        self._index = torch.zeros(2 * _SLOTS, dtype=torch.int32)  # 0 is no term
        self._index[vocabulary] = torch.arange(1, len(vocabulary) + 1, dtype=torch.int32)

    def measure(self, x: Tensor, train: np.ndarray, y: Tensor, known: Tensor, parts: Tensor) -> Statistics:
        """`effects` is `(parts + 1, terms + 1, outputs)`: without each part's rows, and then from all.

        Args:
            x: All raw rows.
            train: The training rows among them.
            y: Their targets, as `TermRegression` takes them.
            known: What the other columns say of those.
            parts: Each one's part.
        """
        some = _some(np.arange(len(train)), len(self._places))
        words = self._words(x)[train[some]]
        counts = _counts(self._index[_terms(words)].numpy(), len(self._is_phrase))
        regression = TermRegression(
            counts, y[some].numpy(), known[some].numpy(), parts[some].numpy() // JOINED
        )
        weights, rarity = regression.fit(self._is_phrase)
        lengths = _lengths(words)
        length = [[lengths.mean(), 1 / lengths.std() if lengths.std() > 1e-6 else 0]]
        found = weights, rarity[None], length
        return {n: torch.tensor(t, dtype=torch.float32) for n, t in zip(self._names, found, strict=True)}

    def features(self, x: Tensor, statistics: Statistics, parts: Tensor | None) -> Tensor:
        """`(folds, rows, outputs + 1)`. Without `(folds, rows)` of parts, every row is a new one."""
        if torch.compiler.is_exporting():
            return self._features(x, statistics, parts)
        step = max(_TERMS_AT_ONCE // (len(x) * len(self._places) * (self._outputs + 4)), 1)
        blocks = [slice(start, start + step) for start in range(0, max(x.shape[1], 1), step)]
        found = [self._features(x[:, b], statistics, None if parts is None else parts[:, b]) for b in blocks]
        return torch.cat(found, dim=1)

    def _features(self, x: Tensor, statistics: Statistics, parts: Tensor | None) -> Tensor:
        effects, rarity, length = (statistics[name] for name in self._names)
        words = self._words(x)
        terms = self._index.to(x.device)[_terms(words)].long()
        norms = rarity[:, 0].gather(1, terms.flatten(1)).view_as(terms).square().sum(2, keepdim=True).sqrt()
        if parts is not None:
            terms = terms + parts[..., None] // JOINED * effects.shape[2]
        table = effects[:, -1] if parts is None else effects.flatten(1, 2)
        weights = table.gather(1, terms.flatten(1)[..., None].expand(-1, -1, self._outputs))
        sums = weights.unflatten(1, terms.shape[1:]).sum(2)
        lengths = (_lengths(words)[..., None] - length[..., :1]) * length[..., 1:]
        return torch.cat([sums / norms.clamp(min=1), lengths], dim=2).clamp(-_WIDEST, _WIDEST)

    def _words(self, x: Tensor) -> Tensor:
        return x[..., self._places.start : self._places.stop]


def _some(rows: np.ndarray, width: int) -> np.ndarray:
    return sample_of(rows, 1 + width // 8)


def _terms(words: Tensor) -> Tensor:
    """`(..., width)` hashes to `(..., 2 × width)` slots, which are 0 past the last word."""
    is_word = (words > 0).long()
    slots = (words.long() % (_SLOTS - 1) + 1) * is_word
    whole = (slots * torch.arange(1, words.shape[-1] + 1, device=words.device)).sum(-1, keepdim=True)
    phrases = torch.cat([whole, slots[..., :-1] * _ODD + slots[..., 1:]], dim=-1)
    return torch.cat([slots, (phrases % _SLOTS + _SLOTS) * is_word], dim=-1)


def _counts(terms: np.ndarray, width: int) -> sparse.csr_array:
    rows, places = (each.astype(np.int32) for each in terms.nonzero())
    return sparse.csr_array((np.ones(len(rows)), (rows, terms[rows, places])), (len(terms), width))


def _lengths(words: Tensor) -> Tensor:
    return ((words > 0).float().sum(-1) + 1).log()
