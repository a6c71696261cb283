"""The lines that tell the user what was inferred, and what was dropped and why."""

from collections import Counter, defaultdict

from lit_d2l.data.tables.contents import Table
from lit_d2l.data.tables.durations import COUNTED_IN
from lit_d2l.data.tables.inference import Learned
from lit_d2l.data.tables.names import counted, listed, shown


def summary(table: Table) -> str:
    schema = table.schema
    kinds = Counter(column.kind for column in schema.columns)
    parts = [counted(kinds["number"], "number"), counted(kinds["category"], "category", "categories")]
    if dates := list(schema.places("date")):
        parts.append(f"dates in {listed(dates)}")
    if texts := list(schema.places("text")):
        parts.append(f"free text in {listed(texts)}")
    if schema.id is not None:
        parts.append(f"ids in {shown(schema.id)}")
    if schema.target_unit in COUNTED_IN:
        parts.append(f"the target in {COUNTED_IN[schema.target_unit]}")
    if schema.decimal == ",":
        parts.append("decimal commas")
    return f"{counted(len(table.rows), 'row')}: {', '.join(parts)}"


def remarks(learned: list[Learned]) -> list[str]:
    """A line for each reason to drop columns or to look at them again."""
    columns = defaultdict(list)
    for each in learned:
        name = each.column.name
        if each.useless == "empty" and name.startswith("Unnamed: "):
            continue
        if each.useless or each.remark:
            columns[f"dropped ({each.useless})" if each.useless else each.remark].append(name)
    return [f"{remark}: {listed(names)}" for remark, names in columns.items()]
