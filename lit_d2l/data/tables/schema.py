"""What the user says about a table, and what training learns of its columns."""

import codecs
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import pandas as pd

from lit_d2l.errors import UsageError, require, suggest

Source = str | Path | pd.DataFrame
Task = Literal["regression", "binary", "multiclass"]
Kind = Literal["number", "date", "category", "text"]


@dataclass(frozen=True)
class TableOptions:
    """How to read a training table. Each field is the flag `--data.FIELD`; see docs/table-files.md."""

    target: str
    task: Literal["auto", "regression", "binary", "multiclass"] = "auto"
    drop: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    dates: Sequence[str] = ()
    id: str | None = None
    group: str | None = None
    time: str | None = None
    missing: Sequence[float | str] | None = None
    positive: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    max_levels: int = 256
    header: bool | None = None
    junk: Literal["missing"] | None = None
    texts: Sequence[str] | None = None
    weight: str | None = None
    #: Whether free text and the levels beyond `max_levels` are kept, as they are after format 1.
    keeps_detail: ClassVar[bool] = True

    def __post_init__(self) -> None:
        tasks = ("auto", *get_args(Task))
        require(self.task in tasks, f"--data.task cannot be {self.task!r}: {suggest(str(self.task), tasks)}")
        require(self.max_levels >= 1, f"--data.max_levels must be at least 1, not {self.max_levels}")
        require(self.decimal in (None, ".", ","), f"--data.decimal must be '.' or ',', not {self.decimal!r}")
        require(self.junk in (None, "missing"), f"--data.junk can only be 'missing', not {self.junk!r}")
        require(
            self.header in (None, True, False), f"--data.header must be true or false, not {self.header!r}"
        )
        for flag in ("drop", "numbers", "categories", "dates", "texts", "missing"):
            value = getattr(self, flag)
            require(
                not isinstance(value, str | int | float), f"--data.{flag} takes a list: write [{value!r}]"
            )
        if self.separator in ("tab", r"\t"):  # a real tab is hard to type in a shell
            object.__setattr__(self, "separator", "\t")
        if self.separator in ("space", r"\s+"):
            object.__setattr__(self, "separator", " ")
        if (mark := self.separator) is not None:
            require(
                len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0',
                f"--data.separator must be one character such as ';', or 'tab', not {mark!r}",
            )
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError):
            raise UsageError(
                f"--data.encoding {self.encoding!r} is unknown: use a name such as utf-8 or cp1252"
            ) from None


@dataclass(frozen=True)
class Column:
    """A column of the file that gives features."""

    name: str
    kind: Kind
    unit: str = ""  # numbers: what is written beside them, such as % or $
    day_first: bool | None = None  # dates: None where the training file did not show it
    parts: list[str] = field(default_factory=list)  # dates: the parts that vary
    levels: list[str] = field(default_factory=list)  # categories
    pooled: bool = False  # categories: the last level stands for all the rare ones
    common: int | None = None  # categories: how many of the first levels get an indicator, unless all do
    words: int = 0  # texts: how many of a cell's words are read

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "text":
            return [f"{self.name}:{place}" for place in range(self.words)]
        return [f"{self.name}:{part}" for part in self.parts] or [self.name]


@dataclass(frozen=True)
class Schema:
    """What training learned about the file's columns. It holds no statistics."""

    target: str
    task: Task
    classes: list[str]  # as the user wrote them; binary: [negative, positive]
    id: str | None
    columns: list[Column]  # numbers and dates first, then categories, then texts
    target_unit: str = ""
    missing: list[str] = field(default_factory=list)
    # How the training file was written: hints for a later file, which may be written otherwise.
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = field(default=None, compare=False)  # as the flag had it
    junk: Literal["missing"] | None = field(default=None, compare=False)
    #: The names that the columns got by their place, all of them, if the training file had no header.
    numbered: list[str] = field(default_factory=list, compare=False)
    second_header: list[str] = field(default_factory=list, compare=False)  # which a short file cannot show
    #: False in format 1, which is read without regard to second headers, merged cells or hidden sheets.
    full_layout: bool = field(default=False, compare=False)
    #: The classes as Python values, where they are not text.
    labels: list[bool | int | float] | None = field(default=None, compare=False)
    #: The column that says how much each row counts.
    weight: str | None = None

    @property
    def number_names(self) -> list[str]:
        return [name for column in self.of_kind("number", "date") for name in column.feature_names]

    @property
    def category_names(self) -> list[str]:
        return [column.name for column in self.of_kind("category")]

    @property
    def levels(self) -> list[list[str]]:
        return [column.levels for column in self.of_kind("category")]

    @property
    def sources(self) -> list[str]:
        """For each column of `Table.features`, the file's column that it came from."""
        return [column.name for column in self.columns for _ in column.feature_names]

    def of_kind(self, *kinds: Kind) -> list[Column]:
        return [column for column in self.columns if column.kind in kinds]

    def places(self, kind: Kind) -> dict[str, range]:
        """Where the columns of this kind are in `Table.features`."""
        places, start = {}, 0
        for column in self.columns:
            stop = start + len(column.feature_names)
            if column.kind == kind:
                places[column.name] = range(start, stop)
            start = stop
        return places

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Schema":
        return cls(**{**state, "columns": [Column(**column) for column in state["columns"]]})
