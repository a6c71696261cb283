"""When two spellings mean the same column or the same level, and how messages list them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from lit_d2l.errors import UsageError, require, suggest

_DECIMAL = re.compile(r"\+?(-?)(\d+)(?:\.(\d*))?")
_TRUTH = {"true": "1", "false": "0"}


def fold(text: str) -> str:
    """Text without what people do not see as a difference: case, stray spaces or quotes, Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip('"\0\ufeff')


def name_key(name: str) -> str:
    return fold(name).replace(" ", "").replace("_", "")


@lru_cache(4096)
def level_key(text: str) -> str:
    """One key for 1, 1.0, 01 and True, which a trip through pandas or a spreadsheet turns into each other."""
    key = fold(text).removesuffix(".")
    if number := _DECIMAL.fullmatch(key):
        sign, whole, fraction = number.groups("")
        return sign + (whole.lstrip("0") or "0") + (f".{fraction}" if fraction.strip("0") else "")
    return _TRUTH.get(key, key)


def loose_key(text: str) -> str:
    """One key for 1.1 and 1.10 as well, which are two levels only in a column that has both."""
    key = level_key(text)
    return key.rstrip("0") if "." in key and _DECIMAL.fullmatch(key) else key


def shown(text: str) -> str:
    """A user's text, quoted, on one line and short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + rest


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


class Header:
    """A table's column names. Finds one by its exact spelling, or else by its key, or else by an alias.

    Attributes:
        is_numbered: Whether the table has no names of its own.
        second_row: The cells of a second row of names.
        advice: What else may be the cause when a column is not found.
    """

    def __init__(self, label: str, names: Iterable[str], aliases: Iterable[Iterable[str]] = ()) -> None:
        self.label = label
        self.is_numbered = False
        self.second_row: list[str] = []
        self.advice = ""
        # pandas gives a nameless column this name, so a file and its DataFrame agree.
        self.names = [name.strip() or f"Unnamed: {index}" for index, name in enumerate(names)]
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._by_key[name_key(name)].append(index)
        taken = set(self._by_key)
        for index, others in enumerate(aliases):
            for key in set(map(name_key, others)) - taken:
                self._by_key[key].append(index)

    @classmethod
    def numbered(cls, label: str, width: int) -> "Header":
        header = cls(label, (f"column_{number + 1}" for number in range(width)))
        header.is_numbered = True
        return header

    def rename(self, index: int, name: str) -> None:
        self.names[index] = name
        self._by_key[name_key(name)].append(index)

    def truncate(self, width: int) -> None:
        self.names = self.names[:width]

    def find(self, name: str, others: Iterable[str] = ()) -> int | None:
        """The column's index. A column spelt exactly as one of `others` is theirs, and not a loose match."""
        alike = [index for index in self._by_key.get(name_key(name), []) if index < len(self.names)]
        found = [index for index in alike if self.names[index] == name.strip()]
        found = found or [index for index in alike if self.names[index] not in others]
        require(len(found) < 2, f"{self.label} has {len(found)} columns named {shown(name)}: rename one")
        return found[0] if found else None

    def resolve(self, name: object, flag: str) -> str:
        """The table's own spelling of the column that a flag names."""
        if (index := self.find(str(name))) is None:
            hint = suggest(str(name), [known[:60] for known in self.names])
            if self.is_numbered:
                hint = f"it has no header row, so choose from column_1 to {self.names[-1]}"
            raise UsageError(
                f"--data.{flag}: {self.label} has no column {shown(str(name))}; {hint}{self.advice}"
            )
        return self.names[index]
