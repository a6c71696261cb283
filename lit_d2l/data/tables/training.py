"""Reading a whole training table, and learning its schema on the way."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from lit_d2l.data.tables.cells import Cells
from lit_d2l.data.tables.contents import LeftOut, Table, stack_features
from lit_d2l.data.tables.inference import Learned, is_id, learn_column
from lit_d2l.data.tables.labels import typed_labels
from lit_d2l.data.tables.limits import check_cells
from lit_d2l.data.tables.loading import load_columns
from lit_d2l.data.tables.missing_codes import check_for_missing_codes
from lit_d2l.data.tables.names import counted, loose_key, shown
from lit_d2l.data.tables.notes import remarks, summary
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.data.tables.repeats import RepeatedId, group_codes, names_a_bearer, repeated_id
from lit_d2l.data.tables.roles import Roles
from lit_d2l.data.tables.schema import Source, TableOptions
from lit_d2l.data.tables.sources import opened
from lit_d2l.data.tables.targets import learn_target, read_target
from lit_d2l.data.tables.weights import read_weights
from lit_d2l.errors import require

_SAMPLED_ROWS = 5000


def read_training_table(source: Source, options: TableOptions) -> Table:
    """Read every row that has a target, and infer whatever the options leave open."""
    with opened(source, Request.for_training(options)) as reader:
        table, learned = _read_columns(reader, Roles.resolve(reader, options), options)
    pa.default_memory_pool().release_unused()  # to make room for the features

    if table.schema.classes:
        table.schema = replace(table.schema, labels=typed_labels(table, source))
    used = [each for each in learned if not each.useless]
    used.sort(key=lambda each: {"category": 1, "text": 2}.get(each.column.kind, 0))
    fix = "add one, or force one with --data.numbers, --data.categories or --data.texts"
    require(used, "; ".join([f"{reader.header.label} has no column to learn from", *remarks(learned), fix]))
    if options.missing is None:
        numbers = {each.column.name: each.features[0] for each in used if each.column.kind == "number"}
        if table.schema.task == "regression" and table.target is not None:
            numbers[table.schema.target] = table.target
        check_for_missing_codes(numbers)
    if table.times is None:
        table.time_column, table.times = _ordering_date(used)

    features = [values for each in used for values in each.features]
    if any(each.column.kind == "text" for each in used):
        check_cells(f"{reader.header.label}, with a cell for each word,", len(features) * len(table.rows))
    table.features = stack_features(features, len(table.rows))
    table.schema = replace(reader.with_hints(table.schema, options), columns=[each.column for each in used])
    table.notes += [summary(table), *remarks(learned), *reader.junk.notes()]
    return table


def _read_columns(reader: Reader, roles: Roles, options: TableOptions) -> tuple[Table, list[Learned]]:
    """A table with everything but its features, and the columns that they may come from."""
    arrays = load_columns(reader, roles.unused, roles.verbatim)
    rows = np.arange(len(arrays[roles.target]))
    require(len(rows), f"{reader.header.label} has column names but no rows: add data below them")
    missing = [str(code) for code in options.missing or ()]
    codes = frozenset(map(loose_key, missing))

    def take(name: str) -> Cells:
        return Cells(
            name, arrays.pop(name), rows, codes, reader.decimal, junk=reader.junk if options.junk else None
        )

    weights = None
    if roles.weight is not None:
        weights = read_weights(cells := take(roles.weight))
        if roles.weight in (roles.id, roles.group, roles.time):
            arrays[roles.weight] = cells.array
        require(weights.any(), f"every weight in {shown(roles.weight)} is zero: give some rows more")
        if not (counts := weights > 0).all():  # so that they shape nothing, not even the classes
            reader.notes.append(f"left out {counted(int((~counts).sum()), 'row')} with a weight of 0")
            arrays = {name: array.filter(pa.array(counts)) for name, array in arrays.items()}
            rows, weights = rows[counts], weights[counts]

    cells = take(roles.target)
    schema = learn_target(cells, options, roles.kinds.get(roles.target), reader.notes)
    target, labelled = read_target(cells, schema)
    require(len(target), f"the target {shown(roles.target)} has no values: fill it in or choose another")
    if len(target) < len(rows):
        reader.notes.append(f"left out {counted(len(rows) - len(target), 'row')} without a target")

    schema = replace(schema, id=roles.id, missing=missing, weight=roles.weight)
    table = Table(schema, np.empty((len(target), 0)), target, rows[labelled], notes=reader.notes)
    table.weights = None if weights is None else weights[labelled]
    return table, _assign((take(name).keep(labelled) for name in list(arrays)), roles, options, table)


def _assign(columns: Iterable[Cells], roles: Roles, options: TableOptions, table: Table) -> list[Learned]:
    """Give the table its ids, groups and times, and return the columns that are left for features."""
    learned = []
    repeated: list[RepeatedId] = []
    for cells in columns:
        name = cells.name
        identifies = name in roles.possible_ids and is_id(cells)
        if name == roles.id or (identifies and table.schema.id is None):
            table.schema, table.ids = replace(table.schema, id=name), cells.texts()
        if name == roles.group:
            table.groups = group_codes(cells)
        is_feature = name not in (table.schema.id, roles.group) and name not in roles.dropped
        if is_feature or name == roles.time:
            column = learn_column(cells, roles.kinds.get(name), options)
            if name == roles.time:
                table.time_column, table.times = name, _times(cells, column)
            if is_feature:
                learned.append(replace(column, useless="another id") if identifies else column)
                if learned[-1].useless not in ("", "empty", "constant"):
                    table.left_out.append(_left_out(cells, learned[-1].useless, table))
        is_named = name == roles.id or names_a_bearer(name)
        is_category = is_feature and learned[-1].column.kind == "category"
        if (is_named or is_category) and not identifies and name not in (roles.group, roles.time):
            assert table.target is not None
            repeated += filter(None, [repeated_id(cells, table.target, is_named)])
    table.repeated_id = max(repeated, key=lambda each: (each.is_named, each.explained), default=None)
    return learned


def _left_out(cells: Cells, why: str, table: Table) -> LeftOut:
    assert table.target is not None
    sampled = np.arange(len(table.rows)) % (1 + len(table.rows) // _SAMPLED_ROWS) == 0
    return LeftOut(cells.name, why, cells.keep(sampled).texts(), table.target[sampled])


def _times(cells: Cells, learned: Learned) -> np.ndarray:
    require(
        learned.column.kind in ("number", "date"),
        f"--data.time needs dates or numbers, but {shown(cells.name)} holds text: name another column",
    )
    times = learned.features[0]
    if np.isnan(times).any():
        raise cells.error(np.isnan(times), "gives the row no place in --data.time", "", "fill in the cell")
    return times.copy()


def _ordering_date(used: list[Learned]) -> tuple[str | None, np.ndarray | None]:
    """The first date column that only rises or only falls. A row without a date goes with its neighbour."""
    for each in used:
        if each.column.kind == "date":
            days = each.features[0]
            dated = np.flatnonzero(~np.isnan(days))
            steps = np.diff(days[dated])
            if len(dated) >= 0.9 * len(days) and steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
                return each.column.name, np.interp(np.arange(len(days)), dated, days[dated])
    return None, None
