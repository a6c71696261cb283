"""A run of format 1 keeps the columns that it was begun with, however its table would be inferred now."""

from dataclasses import replace

from lit_d2l.data.tables import Schema, Source, Table, TableOptions, read_training_table


def read_as_before(source: Source, options: TableOptions, stored: Schema | None) -> Table:
    options = replace(options, header=True)
    table = read_training_table(source, options)
    if stored is None or table.schema == stored:
        return table
    kept = {column.name for column in stored.columns}
    names = {
        kind: [c.name for c in stored.columns if c.kind == kind] for kind in ("number", "date", "category")
    }
    dropped = [*options.drop, *(column.name for column in table.schema.columns if column.name not in kept)]
    kinds = {"numbers": names["number"], "dates": names["date"], "categories": names["category"]}
    return read_training_table(source, replace(options, drop=dropped, id=stored.id, **kinds))  # type: ignore[arg-type]
