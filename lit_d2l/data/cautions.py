"""Sentences on the rows that splits treat apart."""

import numpy as np

from lit_d2l.data.rows import Rows


def about_copies(rows: Rows) -> list[str]:
    if rows.copies is None:
        return []
    count = len(rows) - len(np.unique(rows.copies))
    return [
        f"{count:,} of {len(rows):,} rows are copies of another. "
        "A row and its copies are never on both sides of a split."
    ]


def about_wild_targets(rows: Rows) -> list[str]:
    if rows.wild is None:
        return []
    targets, wild = rows.targets[:, 0].numpy(), np.flatnonzero(rows.wild)
    named = [
        f"{targets[n]:.10g} in data row {rows.source_rows[n] + 1:,}"
        + ("" if rows.ids is None else f" (id {rows.ids[n]!r})")
        for n in wild[:5]
    ]
    more, others = f" and {len(wild) - 5:,} more" * (len(wild) > 5), targets[~rows.wild]
    return [
        f"Neither trained on nor scored, as likely mistakes: the target {', '.join(named)}{more}. All others "
        f"run from {others.min():.6g} to {others.max():.6g}. Correct the table, or set --data.outliers keep."
    ]
