"""Noticing a number, such as -200 or 9999, that probably stands for a missing value."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from lit_d2l.data.tables.names import listed
from lit_d2l.errors import UsageError


def check_for_missing_codes(numbers: Mapping[str, np.ndarray]) -> None:
    """Stop at a value that is suspect in several columns. In one column alone it is as likely real."""
    columns: dict[int, list[str]] = defaultdict(list)
    for name, values in numbers.items():
        for code in _suspects(values[:: len(values) // 20_000 + 1]):
            columns[code].append(name)
    if codes := [code for code, names in columns.items() if len(names) > 1]:
        raise UsageError(
            f"{codes[0]} is frequent and far from the other values in {listed(columns[codes[0]], 3)}: set"
            f" --data.missing '{codes[:5]}' if it means missing, or --data.missing '[]' to keep it"
        )


def _suspects(sample: np.ndarray) -> Iterator[int]:
    """The lowest and the highest value, if frequent and further from the rest than the rest is wide."""
    values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(values) < 3:
        return
    for end, rest in ((0, values[1:]), (-1, values[:-1])):
        code, nearest, width = float(values[end]), float(rest[end]), float(rest[-1]) - float(rest[0])
        # Zero and small positive values are real far more often than they are codes.
        plausible = code.is_integer() and not 0 <= code < 9 and (len(rest) > 3 or abs(code) >= 99)
        if plausible and counts[end] >= max(3, len(sample) / 200) and abs(code - nearest) > width:
            yield int(code)
