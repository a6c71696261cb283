"""A run of format 1 keeps the columns that it was begun with, however its table would be inferred now."""

from dataclasses import replace

import numpy as np

from lit_d2l.data.tables import Schema, Source, Table, TableOptions, read_table_like, read_training_table
from lit_d2l.data.tables.levels import UNSEEN


class _OptionsOfFormat1(TableOptions):
    keeps_detail = False


def read_as_before(source: Source, options: TableOptions, stored: Schema | None) -> Table:
    table = read_training_table(source, replace(_OptionsOfFormat1(**vars(options)), header=True))
    if stored is None:
        return table
    chunks = list(read_table_like(source, stored, labelled=True))
    parts = {
        name: None if getattr(chunks[0], name) is None else np.concatenate([getattr(c, name) for c in chunks])
        for name in ("features", "target", "rows", "ids")
    }
    before = replace(table, schema=stored, **parts)  # type: ignore[arg-type]
    if (before.features[:, len(stored.number_names) :] == UNSEEN).any():
        return table  # it is another table, which its columns will show
    return before if len(before.rows) == len(table.rows) else replace(before, groups=None, times=None)
