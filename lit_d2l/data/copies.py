"""Which rows of a table are copies of each other, and which agree only by chance."""

from collections.abc import Iterator

import numpy as np

from lit_d2l.data.hashing import hash_columns

#: Rows so common that they would unbalance any split are a fact of the data, such as a row of zeros.
_COMMON_SHARE, _COMMON_ROWS = 0.05, 5
#: A number with this many values shows how fine its grid is.
_FINE = 20
#: Columns are seldom independent, so the chance of a repeat is taken to be this much higher.
_MARGIN_ALONE, _MARGIN_BESIDE = 2, 4
_SAMPLED_ROWS = 1000


def find_copies(x: np.ndarray, y: np.ndarray, numbers: int, id: int | None = None) -> np.ndarray | None:
    """For each row, the first row that it is a copy of, or itself. None if the table has no copies.

    Args:
        x: `(rows, columns)`.
        y: `(rows,)`. A copy has the same target.
        numbers: How many of the leading columns are numbers, and not codes of levels.
        id: A column in which copies may differ, as they may in a serial number.
    """
    kept = [n for n in range(x.shape[1]) if n != id and not (n < numbers and _is_serial(x[:, n]))]
    hashes = hash_columns(x, y[:, None], kept if len(kept) < x.shape[1] else None)
    if np.diff(np.sort(hashes)).all():
        return None
    _, firsts, kind_of_row, sizes = np.unique(hashes, True, True, True)
    columns = [(x[:, n], n < numbers) for n in kept] + [(y, y.dtype.kind == "f")]
    chance = _chance_of_repeats(list(_without_dummies(columns)), firsts)
    is_unlikely = (chance < 1) & (sizes <= max(_COMMON_SHARE * len(x), _COMMON_ROWS))
    chance, is_copied = chance[is_unlikely], is_unlikely & (sizes > 1)
    if is_copied.sum() <= chance.sum() + 3 * np.sqrt((chance * (1 - chance)).sum()):
        return None
    return np.where(is_copied[kind_of_row], firsts[kind_of_row], np.arange(len(x)))


def _is_serial(values: np.ndarray) -> bool:
    """Whole numbers that differ in every row."""
    sample = values[:_SAMPLED_ROWS]
    if (sample != np.floor(sample)).any() or len(np.unique(sample)) < len(sample):
        return False
    return len(np.unique(values)) == len(values)


def _without_dummies(columns: list[tuple[np.ndarray, bool]]) -> Iterator[tuple[np.ndarray, bool]]:
    """Neighbouring 0/1 columns that exclude each other are one category, and far from independent."""
    held, held_is_number = columns[0]
    for place, (values, is_number) in enumerate(columns[1:], 1):
        are_flags = all(np.isin(each, (0, 1)).all() for each, _ in columns[place - 1 : place + 1])
        if are_flags and not np.logical_and(held, values).any():
            held, held_is_number = held + values * (place + 1), False
        else:
            yield held, held_is_number
            held, held_is_number = values, is_number
    yield held, held_is_number


def _chance_of_repeats(columns: list[tuple[np.ndarray, bool]], firsts: np.ndarray) -> np.ndarray:
    """A generous chance that each of the distinct rows at `firsts` repeats by itself; 1 where it should.

    One estimate takes the columns for independent. The other counts the rows that differ in one column
    only, which are common wherever repeats come by chance, however the columns depend on each other.
    """
    rows = len(columns[0][0])
    whole = sum(hash_columns(values[firsts, None], salt=n) for n, (values, _) in enumerate(columns))
    alone, beside = np.full(len(firsts), float(rows)), np.zeros(len(firsts))
    for n, (values, is_number) in enumerate(columns):
        distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares, gaps = counts / rows, np.diff(distinct[~np.isnan(distinct)])
        if is_number and len(gaps) >= _FINE:  # most values that it could have do not occur
            shares = np.where(shares < 1 / _FINE, shares * gaps.min() / np.median(gaps), shares)
        own_shares = shares[index[firsts]]
        alone *= own_shares
        others = whole - hash_columns(values[firsts, None], salt=n)
        _, alike, near_misses = np.unique(others, return_inverse=True, return_counts=True)
        beside += (near_misses[alike] - 1) * np.minimum(_MARGIN_BESIDE * own_shares, 1)
    expected = np.maximum(_MARGIN_ALONE * alone, beside)
    chance = -np.expm1(-expected)
    return np.where(alone > 1, 1, chance.clip(max=0.999))
