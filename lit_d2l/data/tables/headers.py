"""Naming a grid's columns: by one row, by two, or by their places where the first row is data."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, zip_longest

from lit_d2l.data.tables.cells import MISSING_VALUES
from lit_d2l.data.tables.dates import is_date
from lit_d2l.data.tables.durations import parse_duration
from lit_d2l.data.tables.layout import Record, filled, is_units
from lit_d2l.data.tables.limits import check_columns
from lit_d2l.data.tables.names import Header, fold, name_key, shown
from lit_d2l.data.tables.numbers import parse_either
from lit_d2l.data.tables.reader import Request

_JUDGED_COLUMNS = 200
_SURVEYMONKEY_WORDS = {"response", "open-ended response"}
_QUALTRICS_CELL = re.compile(r"""\s*\{\s*["']ImportId""")
_YEAR = re.compile(r"(19|20)\d\d")
_NUMBERED = re.compile(r"column\d+")


def read_header(
    label: str, head: Sequence[Record], top: int, request: Request, notes: list[str]
) -> tuple[Header, int]:
    """The columns' names and the index of the first record of data. The table begins at `top`."""
    check_columns(label, len(head[top]))
    if _has_header(head, top, request):
        header, first = _named(label, head, top, request, notes)
        if any(map(_NUMBERED.fullmatch, map(name_key, request.names))) and request.training:
            header.advice = "; if the first row is data, set --data.header false"
    else:
        while top and len(head[top - 1]) == len(head[top]) and _is_sparse_data(head[top - 1], head[top:]):
            top -= 1
        header, first = Header.numbered(label, len(head[top])), top
        header.advice = ", or set --data.header true if the first row holds names"
        notes.append(f"no header row, so the columns are column_1 to {header.names[-1]} (--data.header)")
    if any(map(filled, head[:top])):
        notes.append(f"skipped the text above the row that begins with {shown(max(head[top][:2], key=bool))}")
    return header, first


def _is_sparse_data(record: Record, body: Sequence[Record]) -> bool:
    """Whether a row that is empty enough for a title is data all the same."""
    return set(map(_vote, record, _columns(body, len(record)))) - {""} == {"data"}


def _has_header(head: Sequence[Record], top: int, request: Request) -> bool:
    wanted = set(map(name_key, request.names))
    is_named = not wanted.isdisjoint(map(name_key, head[top]))
    if request.training and request.header is not None:
        return request.header
    if not request.training and (is_named or request.header is not None):
        return is_named or bool(request.header)
    first = head[top][:_JUDGED_COLUMNS]
    # Files that were joined repeat their header.
    body = [record for record in head[top + 1 :] if not is_named or record != head[top]]
    if is_named and any(
        _vote(cell, below) == "word" for cell, below in zip(first, _columns(body, len(first)), strict=True)
    ):
        return True
    columns = list(_columns(body, len(first)))
    if _are_numbers_names(first, columns, is_named):
        return True
    votes = Counter(map(_vote, first, columns))
    as_name, as_data = votes["word"] + votes["new"], votes["data"]
    if is_named:  # though the user may have taken a cell of the first row for a name
        return as_data < max(as_name + 1, 2)
    if all(map(_NUMBERED.fullmatch, wanted)):
        return as_name > as_data
    return as_name + 3 * votes["word"] >= as_data


def _vote(cell: str, below: Sequence[str]) -> str:
    """What a cell says of its row: it is a `word` above values, otherwise `new` to its column, or `data`."""
    if fold(cell) in MISSING_VALUES:
        return ""
    if cell.strip() in below:
        return "data"
    if 2 * sum(map(_is_value, below)) > len(below):
        return "word" if not _is_value(cell) else "new" if _stands_out(cell, below) else "data"
    if not below and _is_value(cell):
        return "data"
    return "new" if len(below) >= 3 * len(set(below)) > 0 else ""


def _stands_out(cell: str, below: Sequence[str]) -> bool:
    """Whether a number is far from those below it, as a year is above shares."""
    number, values = parse_either(cell), _numbers(below)
    if not number or not number[0] or len(values) < 5:
        return False
    margin = 3 * (max(values) - min(values))
    return not min(values) - margin <= number[0] <= max(values) + margin


def _are_numbers_names(first: Record, columns: Sequence[Sequence[str]], is_named: bool) -> bool:
    """Whether the row counts on, as 0, 1, 2 or 1990, 2000, 2005 do, and the rows below do not."""
    places = [place for place, cell in enumerate(first) if _is_value(cell)]
    row = [first[place].strip() for place in places]
    below = list(zip(*(columns[place] for place in places), strict=False))
    if not _is_series(row) or 2 * sum(map(_is_series, below)) > len(below):
        return False
    if is_named or (below and len(row) > 4):  # a short run of ratings may count on by chance
        return True
    cells = list(chain.from_iterable(below))
    if all(map(_YEAR.fullmatch, row)):
        return 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in cells) < len(cells)
    return bool(cells) and all(map(str.isdecimal, first)) and not any(map(str.isdecimal, cells))


def _is_series(cells: Sequence[str]) -> bool:
    if len(cells) > 2 and all(map(is_date, cells)):
        return len(set(cells)) == len(cells)
    steps = [after - before for before, after in pairwise(_numbers(cells))]
    if not steps or len(steps) != len(cells) - 1 or min(steps) <= 0 <= max(steps):
        return False
    if len(steps) == 1:
        return abs(steps[0]) == 1
    return all(map(_YEAR.fullmatch, cells)) or all(math.isclose(step, steps[0]) for step in steps)


def _numbers(cells: Sequence[str]) -> list[float]:
    return [number[0] for cell in cells if (number := parse_either(cell))]


def _named(
    label: str, head: Sequence[Record], top: int, request: Request, notes: list[str]
) -> tuple[Header, int]:
    names, below = head[top], head[top + 1 :]
    if request.full_layout:
        for extra, record in enumerate(below[:3], 1):
            if any(map(_QUALTRICS_CELL.match, record)):
                notes.append("skipped the rows below the header, which describe the survey's questions")
                return _joined(label, names, below[0], keep_upper=True), top + 1 + extra
        is_known = bool(below) and filled(below[0]) > 1 and set(request.second_header) == set(below[0])
        if is_known or (below and _is_second_header(names, below[0], below[1:])):
            notes.append("read the row below the header as a second row of names")
            header = _joined(label, names, below[0], keep_upper=True)
            header.second_row = list(below[0])
            return header, top + 2
    has_units = is_units(below)
    if has_units:
        notes.append("skipped the row below the header, which holds units and no data")
    above = head[top - 1] if top and request.full_layout else []
    if len(above) == len(names) and filled(above) > 1 and not any(map(_is_value, above)):
        return _joined(label, above, names, keep_upper=False), top + 1 + has_units
    return Header(label, names), top + 1 + has_units


def _is_second_header(upper: Record, lower: Record, body: Sequence[Record]) -> bool:
    if len(lower) != len(upper) or not filled(lower):
        return False
    groups = _groups(upper)
    sizes = Counter(group for group, cell in zip(groups, lower, strict=True) if cell.strip())
    spread = [bool(group) and sizes[group] > 1 for group in groups]
    # Merged cells leave the second row empty under each name that stands alone.
    alone = [cell for cell, is_spread in zip(lower, spread, strict=True) if not is_spread]
    if any(spread) and alone and not filled(alone):
        return True
    has_survey_words = not _SURVEYMONKEY_WORDS.isdisjoint(map(fold, lower))
    if not has_survey_words and any(map(_is_value, lower)):
        return False
    pairs = zip(map(str.strip, lower[:_JUDGED_COLUMNS]), _columns(body, len(lower)), strict=False)
    # The column of a tick box holds nothing but its own name.
    cells = [(cell, below) for cell, below in pairs if set(below) != {cell}]
    votes = Counter(_vote(cell, below) for cell, below in cells)
    if any(fold(cell) in _SURVEYMONKEY_WORDS and cell not in below for cell, below in cells):
        return any(spread) or not votes["data"]
    if votes["data"] or (is_units([lower, *body]) and not any(spread)):
        return False
    asks = any(cell.endswith("?") and _vote(cell, below) == "new" for cell, below in cells)
    # A rare level is weak evidence, and junk among numbers is not enough by itself.
    return 2 * (votes["word"] + any(spread) + asks) + votes["new"] > 2


def _joined(label: str, upper: Record, lower: Record, keep_upper: bool) -> Header:
    """The names of one row, joined with the other's where they would be missing or not tell columns apart."""
    lower = [cell.strip() for cell, _ in zip_longest(lower[: len(upper)], upper, fillvalue="")]
    groups = [
        group if cell else name.strip()
        for group, name, cell in zip(_groups(upper), upper, lower, strict=True)
    ]
    both = [": ".join(filter(None, pair)) for pair in zip(groups, lower, strict=True)]
    own = groups if keep_upper else lower
    counts = Counter(own)
    names = [name if name and counts[name] == 1 else full for name, full in zip(own, both, strict=True)]
    return Header(label, names, aliases=zip(groups, lower, both, strict=True))


def _groups(upper: Record) -> list[str]:
    """For each column, the name above it or the nearest to the left."""
    group = ""
    return [group := name.strip() or group for name in upper]


def _columns(records: Sequence[Record], width: int) -> Iterator[list[str]]:
    """The cells of each column that are not missing."""
    rows = [record for record in records if len(record) >= width]
    for place in range(width):
        yield [cell for row in rows if fold(cell := row[place].strip()) not in MISSING_VALUES]


def _is_value(text: str) -> bool:
    return parse_either(text) is not None or is_date(text) or parse_duration(text) is not None
