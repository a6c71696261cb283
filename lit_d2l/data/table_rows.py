"""From a table as it was read to rows, with the copies and the wild targets among them marked."""

import numpy as np
import torch

from lit_d2l.data.copies import find_copies
from lit_d2l.data.hashing import hash_columns
from lit_d2l.data.rows import Rows
from lit_d2l.data.tables import Table
from lit_d2l.data.tails import wild_targets


def as_rows(table: Table) -> Rows:
    y = table.target
    if y is not None and np.issubdtype(y.dtype, np.floating):
        y = y[:, None]
    targets = None if y is None else torch.tensor(y)
    x, notes = torch.from_numpy(table.features), [note for note in table.notes if "--data.junk" in note]
    return Rows(
        x, targets, table.rows, table.ids, table.groups, table.times, weights=table.weights, notes=notes
    )


def marked_rows(table: Table, keep_outliers: bool, log_target: bool) -> Rows:
    rows, schema, id = as_rows(table), table.schema, id_column(table)
    x, y, texts = table.features, rows.targets.numpy().ravel(), list(schema.places("text").values())
    if texts:  # Each counts as one finely grained number, which seldom repeats by chance.
        hashes = [hash_columns(x[:, at.start : at.stop]) / 2**64 for at in texts]
        x, id = np.column_stack([*hashes, x[:, : texts[0].start]]), None if id is None else id + len(texts)
    rows.copies = find_copies(x, y, len(texts) + len(schema.number_names), id)
    rows.repeated_ids = table.repeated_id.codes if table.repeated_id else None
    if not schema.classes and not keep_outliers:
        rows.wild = wild_targets(np.log(y) if log_target and y.min() > 0 else y, x)
    return rows


def id_column(table: Table) -> int | None:
    """The raw column of a repeated id that is named as one, and is a feature other than free text."""
    repeated, schema = table.repeated_id, table.schema
    if repeated and repeated.is_named and repeated.name in {*schema.sources} - {*schema.places("text")}:
        return schema.sources.index(repeated.name)
    return None
