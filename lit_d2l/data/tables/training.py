"""Reading a whole training table, and learning its schema on the way."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lit_d2l.data.tables.cells import Cells, as_text
from lit_d2l.data.tables.inference import Learned, check_for_missing_codes, is_id, learn_column, may_be_id
from lit_d2l.data.tables.limits import check_cells
from lit_d2l.data.tables.names import Header, counted, level_key, listed, shown
from lit_d2l.data.tables.numbers import plain_numbers
from lit_d2l.data.tables.reader import Reader, Request
from lit_d2l.data.tables.schema import Kind, Source, Table, TableOptions, stack_features
from lit_d2l.data.tables.sources import opened
from lit_d2l.data.tables.targets import learn_target, read_target
from lit_d2l.errors import require


@dataclass(frozen=True)
class _Roles:
    """The columns that the options name, as the table spells them."""

    target: str
    id: str | None
    group: str | None
    time: str | None
    dropped: set[str]
    kinds: dict[str, Kind]

    @classmethod
    def resolve(cls, header: Header, options: TableOptions) -> "_Roles":
        target = header.resolve(options.target, "target")
        id_, group, time = (
            None if (name := getattr(options, flag)) is None else header.resolve(name, flag)
            for flag in ("id", "group", "time")
        )
        drop = {name.strip() for name in map(str, options.drop)}
        exact = drop.intersection(header.names)  # which may be repeated in the header
        dropped = exact | {header.resolve(name, "drop") for name in sorted(drop - exact)}
        for flag, names in (("drop", dropped), ("id", [id_]), ("group", [group]), ("time", [time])):
            require(
                target not in names, f"--data.{flag} names the target {shown(target)}: name another column"
            )
        kinds: dict[str, Kind] = {}
        flags: dict[Kind, str] = {"number": "numbers", "date": "dates", "category": "categories"}
        for kind, flag in flags.items():
            for name in (header.resolve(name, flag) for name in getattr(options, flag)):
                first = flags[kinds.setdefault(name, kind)]
                require(
                    first == flag, f"{shown(name)} is in both --data.{first} and --data.{flag}: choose one"
                )
        return cls(target, id_, group, time, dropped, kinds)


def read_training_table(source: Source, options: TableOptions) -> Table:
    request = Request([str(options.target)], options.separator, options.encoding, options.sheet)
    with opened(source, request) as reader:
        reader.decimal = options.decimal or reader.decimal
        roles = _Roles.resolve(reader.header, options)
        return _learn_table(reader, roles, options)


def _learn_table(reader: Reader, roles: _Roles, options: TableOptions) -> Table:
    header, notes = reader.header, reader.notes
    reserved = {roles.target, roles.id, roles.group}
    maybe_ids = [
        name
        for position, name in enumerate(header.names)
        if may_be_id(name, position) and name not in {*reserved, roles.time, *roles.kinds, *roles.dropped}
    ]
    verbatim = {*reserved, *maybe_ids, *(name for name, kind in roles.kinds.items() if kind != "number")}
    chunks = _load(reader, roles.dropped - reserved - {roles.time}, verbatim)
    rows = np.arange(sum(map(len, chunks[roles.target])))
    require(len(rows), f"{header.label} has column names but no rows: add data below them")
    missing = [str(code) for code in options.missing or ()]
    codes = frozenset(map(level_key, missing))

    def whole(name: str) -> Cells:
        return Cells(name, _joined(chunks.pop(name)), rows, codes, reader.decimal)

    target_cells = whole(roles.target)
    schema = learn_target(target_cells, options, roles.kinds.get(roles.target), notes)
    target, labelled = read_target(target_cells, schema)
    require(len(target), f"the target {shown(roles.target)} has no values: fill it in or choose another")
    if len(target) < len(rows):
        notes.append(f"left out {counted(len(rows) - len(target), 'row')} without a target")

    table = Table(schema, np.empty((0, 0)), target, rows[labelled], notes=notes)
    id_name, learned = roles.id, []
    kinds: dict[str, Kind] = {header.names[index]: "category" for index in reader.categorical}
    for name in list(chunks):
        cells = whole(name).keep(labelled)
        identifies = name in maybe_ids and is_id(cells)
        if name == id_name or (identifies and id_name is None):
            id_name, table.ids = name, cells.texts()
        if name == roles.group:
            table.groups = _groups(cells)
        is_feature = name not in {id_name, roles.group} and name not in roles.dropped
        if is_feature or name == roles.time:
            result = learn_column(cells, roles.kinds.get(name) or kinds.get(name), options)
            if name == roles.time:
                table.time_column, table.times = name, _times(cells, result)
            if is_feature:
                learned.append(replace(result, useless="another id") if identifies else result)
    pa.default_memory_pool().release_unused()

    used = sorted(
        (each for each in learned if not each.useless), key=lambda each: each.column.kind == "category"
    )
    remarks = _remarks(learned)
    require(
        used,
        "; ".join(
            [
                f"{header.label} has no column to learn from",
                *remarks,
                "add one, or set its kind with --data.numbers or --data.categories",
            ]
        ),
    )
    if options.missing is None:
        numbers = {each.column.name: each.features[0] for each in used if each.column.kind == "number"}
        check_for_missing_codes(numbers | ({schema.target: target} if schema.task == "regression" else {}))
    if table.times is None:
        table.time_column, table.times = _ordering_date(used)
    table.features = stack_features([values for each in used for values in each.features], len(target))
    table.schema = replace(
        schema,
        id=id_name,
        columns=[each.column for each in used],
        missing=missing,
        separator=reader.separator,
        decimal=reader.decimal,
        encoding=options.encoding,
        sheet=options.sheet,
    )
    notes += [_summary(table), *remarks]
    return table


def _load(
    reader: Reader, skipped: Collection[str], verbatim: Collection[str | None]
) -> dict[str, list[pa.Array]]:
    """Each column's chunks. Plain numbers are converted on arrival, since their text takes more memory."""
    label, names = reader.header.label, reader.header.names
    check_cells(label, reader.expected_rows * len(names))
    repeated = [name for name, count in Counter(names).items() if count > 1 and name not in skipped]
    require(
        not repeated, f"{label} has several columns named {listed(repeated)}: rename them, or use --data.drop"
    )
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names if name not in skipped}
    plain = {name for name in chunks if name not in verbatim and reader.decimal == "."}
    cells = 0
    for batch in reader.batches:
        cells += sum(map(len, batch))
        check_cells(label, cells)
        for name, array in zip(names, batch, strict=True):
            if name in plain and pa.types.is_string(array.type):
                if (numbers := plain_numbers(array)) is None:
                    plain.remove(name)
                else:
                    array = numbers
            if name in chunks:
                chunks[name].append(array)
    return chunks


def _joined(chunks: list[pa.Array]) -> pa.Array:
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = list(map(as_text, chunks))
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def _groups(cells: Cells) -> np.ndarray:
    texts, index = cells.distinct
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(level_key(text), len(codes)) for text in texts], np.int64)[index]


def _times(cells: Cells, learned: Learned) -> np.ndarray:
    require(
        learned.column.kind != "category",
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


def _summary(table: Table) -> str:
    schema = table.schema
    kinds = Counter(column.kind for column in schema.columns)
    parts = [counted(kinds["number"], "number"), counted(kinds["category"], "category", "categories")]
    if dates := [column.name for column in schema.columns if column.kind == "date"]:
        parts.append(f"dates in {listed(dates)}")
    if schema.id is not None:
        parts.append(f"ids in {shown(schema.id)}")
    if schema.decimal == ",":
        parts.append("decimal commas")
    return f"{counted(len(table.rows), 'row')}: {', '.join(parts)}"


def _remarks(learned: list[Learned]) -> list[str]:
    """A line for each reason to drop columns or to look at them again."""
    columns = defaultdict(list)
    for each in learned:
        name = each.column.name
        if each.useless == "empty" and name.startswith("Unnamed: "):
            continue
        if each.useless or each.remark:
            columns[f"dropped ({each.useless})" if each.useless else each.remark].append(name)
    return [f"{remark}: {listed(names)}" for remark, names in columns.items()]
