"""Deciding what the target is, and reading it."""

import re
from collections import Counter

import numpy as np

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.inference import MOSTLY, name_words
from lit_d2l.data.tables.levels import UNSEEN, count_levels, in_order, read_levels
from lit_d2l.data.tables.limits import MAX_CLASSES
from lit_d2l.data.tables.names import level_key, listed, shown
from lit_d2l.data.tables.numbers import number_share, read_numbers
from lit_d2l.data.tables.schema import Schema, TableOptions
from lit_d2l.errors import UsageError, require, suggest

_CLASS_WORDS = {"class", "label", "category", "type", "species", "digit", "cluster", "segment"}
_AMOUNT_WORDS = {"count", "counts", "number", "num", "n", "score", "grade", "age", "price", "quantity"}
_POSITIVE = {"1", "yes", "y", "t", "positive", "pos", "+", "ja", "oui", "si", "sí"}
_NEGATIVE = re.compile(r"0|n|f|no|nein|neg|negative|none|-|(no|not|non)[ _-].*")


def learn_target(cells: Cells, options: TableOptions, kind: str | None, notes: list[str]) -> Schema:
    """A schema that knows the target, and no features yet. `kind` is what a flag called the column."""
    name = shown(cells.name)
    share, unit = number_share(cells)
    regression = options.task == "regression" or (options.task == "auto" and kind == "number")
    guessing = options.task == "auto" and kind is None and options.positive is None
    advice = ""
    if guessing and share >= MOSTLY and cells.sample:
        values, counts = np.unique(_present(read_numbers(cells, unit)), return_counts=True)
        regression = not _are_classes(cells.name, values, counts)
        if 2 < len(values) <= 30 and not (values % 1).any():
            other = "multiclass reads them as classes" if regression else "regression reads them as amounts"
            advice = f"; it has {len(values)} whole values, and --data.task {other}"
    if regression:
        require(
            options.positive is None,
            f"--data.positive is for two classes, but {name} is an amount: remove it",
        )
        notes.append(f"target {name}: regression{advice}")
        return Schema(cells.name, "regression", [], None, [], target_unit=unit)

    levels = count_levels(cells)
    classes = in_order(list(levels))
    if share >= MOSTLY and cells.sample:  # among numbers, a word such as None is no class
        classes = [label for label in classes if not cells.is_missing(label)]
    _check_classes(name, classes, levels.total(), options)
    if len(classes) > 2 or options.task == "multiclass":
        notes.append(f"target {name}: {len(classes)} classes, {listed(classes)}{advice}")
        return Schema(cells.name, "multiclass", classes, None, [])
    positive = positive_class(classes, levels, options.positive)
    classes.sort(key=positive.__eq__)
    notes.append(f"target {name}: binary, with {shown(positive)} as the positive class (--data.positive)")
    return Schema(cells.name, "binary", classes, None, [])


def read_target(cells: Cells, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """The targets of the rows that have one, and the mask of those rows."""
    if schema.task == "regression":
        values = read_numbers(cells, schema.target_unit)
        return _present(values), ~np.isnan(values)
    codes = read_levels(cells, schema.classes)
    present = codes != len(schema.classes)
    if (codes == UNSEEN).any() and number_share(cells)[0] >= MOSTLY:  # as in learn_target
        texts, index = cells.distinct
        present &= (codes != UNSEEN) | ~np.array(list(map(cells.is_missing, texts)))[index]
    if (unknown := present & (codes == UNSEEN)).any():
        problem = f"is not a class that the model knows ({listed(schema.classes)})"
        raise cells.error(unknown, problem, "", "correct the cell or remove the row")
    return codes[present].astype(np.int64), present


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _are_classes(name: str, values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether numbers are labels, as digits are, or amounts, as grades and counts are."""
    if len(values) < 2 or (values % 1).any():
        return False
    words = name_words(name)
    if len(values) == 2:
        return True
    if counts.mean() < 3 or _AMOUNT_WORDS.intersection(words):
        return False
    if _CLASS_WORDS.intersection(words):
        return len(values) <= 100
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    thins_out = len(values) > 3 and counts[-1] < counts.max() / 10  # as counts do
    return len(values) <= 10 and numbered and not thins_out


def _check_classes(name: str, classes: list[str], rows: int, options: TableOptions) -> None:
    other = "choose another --data.target"
    require(classes, f"the target {name} has no values: fill it in or {other}")
    require(
        len(classes) > 1,
        f"the target {name} is always {listed(classes)}: add rows of another class or {other}",
    )
    if len(classes) > MAX_CLASSES or (options.task == "auto" and len(classes) > max(20, rows / 2)):
        raise UsageError(
            f"the target {name} has {len(classes):,} different values in {rows:,} rows, too many for classes"
            f" ({listed(classes, 3)}): set --data.task regression if they are numbers, or {other}"
        )
    if options.task == "binary" or options.positive is not None:
        require(
            len(classes) == 2 and options.task != "multiclass",
            f"--data.task binary and --data.positive need a binary target, but {name} has the classes"
            f" {listed(classes)}: remove the flag, or list stray values in --data.missing",
        )


def positive_class(classes: list[str], levels: Counter[str], chosen: str | None) -> str:
    """Of two in order, which have so many rows each."""
    by_key = {level_key(label): label for label in classes}
    if chosen is not None:
        key = level_key(str(chosen))
        if isinstance(chosen, bool) and key not in by_key:  # YAML reads a bare yes as true
            key = "yes" if chosen else "no"
        require(
            key in by_key, f"--data.positive: there is no class {chosen!r}; {suggest(str(chosen), classes)}"
        )
        return by_key[key]
    if all(re.fullmatch(r"-?[\d.]+", key) for key in by_key):
        return classes[1]

    def rank(key: str) -> tuple[bool, bool, int, str]:
        return key in _POSITIVE, not _NEGATIVE.fullmatch(key), -levels[by_key[key]], key

    return by_key[max(by_key, key=rank)]
