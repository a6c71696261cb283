"""Matching the columns of a later table that has no names to those of a training table that had none."""

import re
from collections.abc import Mapping

import numpy as np

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.levels import UNSEEN, read_levels
from lit_d2l.data.tables.names import Header, counted, shown
from lit_d2l.data.tables.schema import Schema
from lit_d2l.errors import require

_AMOUNT = re.compile(r"\s*-?(\d*[.,]\d+|0|[1-9]\d?)\s*")
_NAME_THEM = "add a first row that names each column as in training, such as column_1"


def named_as_in_training(header: Header, schema: Schema) -> Header:
    """A table without names has all the training table's columns, or all but the target."""
    width = len(header.names)
    if not header.is_numbered and not (schema.numbered and header.names == list(map(str, range(width)))):
        return header  # 0, 1, 2 is what pandas calls the columns of a file without names
    require(
        schema.numbered,
        f"{header.label} has no header row, but the training table had one: add the column names above it",
    )
    names = [name for name in schema.numbered if name != schema.target or width == len(schema.numbered)]
    require(
        width == len(names),
        f"{header.label} has no header row and {counted(width, 'column')}, where training had"
        f" {len(schema.numbered)} with the target: give all of them or all but the target, or {_NAME_THEM}",
    )
    placed = Header(header.label, names)
    placed.is_numbered = True
    return placed


def check_target_is_absent(header: Header, cells: Mapping[str, Cells], schema: Schema) -> None:
    """One column too few may as well be the id. Then the target's classes stand where a feature belongs."""
    if not header.is_numbered or schema.target in header.names or schema.id is None or not schema.classes:
        return
    without_id = [name for name in schema.numbered if name != schema.id]
    name = header.names[without_id.index(schema.target)]
    if name != schema.id and name in cells and not _are_ids(cells[schema.id]):
        codes = read_levels(cells[name], schema.classes)
        require(
            np.isin(codes, [UNSEEN, len(schema.classes)]).any(),
            f"{header.label} has no header row and one column too few, which may be the target or the id"
            f" {shown(schema.id)}: {_NAME_THEM}",
        )


def _are_ids(cells: Cells) -> bool:
    """Whether the cells can only be ids: distinct, and with neither a fraction nor a small number."""
    texts = cells.distinct[0]
    return len(texts) == len(cells.rows) and not any(map(_AMOUNT.fullmatch, texts))
