"""Gives an exported table model one input for each raw column, in place of `x`.

What a level or a day means is asked of the file reader, and goes into the graph as a table to look up.
"""

import unicodedata
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lit_d2l.data.tables import Schema
from lit_d2l.data.tables.cells import MISSING_LEVELS
from lit_d2l.data.tables.dates import date_part
from lit_d2l.data.tables.levels import level_coder
from lit_d2l.data.tables.names import level_key, loose_key
from lit_d2l.data.tables.numbers import coded_numbers
from lit_d2l.data.tables.schema import Column

#: The first version of ONNX that splits and joins text, and that of its lookup tables for doubles.
OPSET, _ML_OPSET = 20, 4
_DAY = 86_400.0
#: The calendar repeats after 400 years, weekdays included.
_DAYS_IN_A_CYCLE = 146_097
#: A level that is a number, of few enough digits for a double to tell it from any other.
_DECIMAL, _SHORT = r"[+-]?[0-9]+(\.[0-9]*)?", r"[^1-9]*([0-9]\.?){0,15}[0.]*"


class _Nodes:
    """Collects nodes, under names that begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = prefix

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """The name of the node's first output. An input that is no name is a constant."""
        given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        names = [f"{self._prefix}{len(self.nodes)}.{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names[0]

    def constant(self, value: Any) -> str:
        return self("Constant", value=_tensor(value))

    def looked_up(self, keys: str, table: dict[Any, int], default: int) -> str:
        keys_tensor, values_tensor = _tensor(list(table)), _tensor(list(table.values()))
        tensors = {"keys_tensor": keys_tensor, "values_tensor": values_tensor}
        return self("LabelEncoder", keys, domain="ai.onnx.ml", **tensors, default_tensor=_tensor([default]))


def with_named_inputs(model: onnx.ModelProto, schema: Schema) -> onnx.ModelProto:
    """Each input is `(rows,)`: strings for a category, and doubles otherwise."""
    names, prefix, output = [column.name for column in schema.columns], "_", "prediction"
    while any(name.startswith(prefix) for name in names):  # a column may have any name
        prefix += "_"
    while output in names:
        output += "_"
    model, node = onnx.compose.add_prefix(model, f"{prefix}model."), _Nodes(f"{prefix}input.")
    graph, missing = model.graph, frozenset(map(loose_key, schema.missing))
    encoders = {"number": _number, "date": _date, "category": _category}
    raw = [each for column in schema.columns for each in encoders[column.kind](node, column, missing)]
    x = node("Concat", *(node("Unsqueeze", each, [1]) for each in raw), axis=1)
    nodes = [*node.nodes, helper.make_node("Identity", [x], [graph.input[0].name]), *graph.node]
    nodes.append(helper.make_node("Identity", [graph.output[0].name], [output]))
    graph.output[0].name = output
    inputs = [
        helper.make_tensor_value_info(
            column.name, TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE, ["rows"]
        )
        for column in schema.columns
    ]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, graph.output, graph.initializer))
    if schema.category_names:
        model.opset_import.add(domain="ai.onnx.ml", version=_ML_OPSET)
    return model


def _tensor(value: Any) -> onnx.TensorProto:
    is_text = isinstance(value[0] if isinstance(value, list) else value, str)
    return numpy_helper.from_array(np.array(value, object if is_text else None))


def _number(node: _Nodes, column: Column, missing: frozenset[str]) -> list[str]:
    is_missing = node("Equal", node("Abs", column.name), np.inf)
    for code in coded_numbers(missing):
        is_missing = node("Or", is_missing, node("Equal", column.name, code))
    return [node("Where", is_missing, np.nan, column.name)]


def _date(node: _Nodes, column: Column, _: frozenset[str]) -> list[str]:
    """From seconds since 1970."""
    is_known = node("Less", node("Abs", column.name), np.inf)
    seconds = node("Where", is_known, column.name, 0.0)

    def periodic(part: str, unit: str, length: float, count: int) -> str:
        table = date_part(np.arange(count).astype(f"datetime64[{unit}]"), part)
        steps = node("Cast", node("Floor", node("Div", seconds, length)), to=TensorProto.INT64)
        found = node("Gather", table.astype(np.uint8) if unit == "D" else table, node("Mod", steps, count))
        return node("Cast", found, to=TensorProto.DOUBLE)

    def values(part: str) -> str:
        if part == "days":
            return node("Div", seconds, _DAY)
        if part == "hour":
            return periodic(part, "m", 60.0, 24 * 60)
        return periodic(part, "D", _DAY, 7 if part == "weekday" else _DAYS_IN_A_CYCLE)

    return [node("Where", is_known, values(part), np.nan) for part in column.parts]


def _category(node: _Nodes, column: Column, missing: frozenset[str]) -> list[str]:
    code_of = level_coder(column.levels, column.pooled, missing)
    known = [*column.levels, *sorted(MISSING_LEVELS | missing), "none", "true", "false"]
    # The levels as they are written come last, so that none is hidden by another's spelling.
    spellings = [*(each for text in known for each in _spellings(text)), *column.levels]
    words = max(len(text.split()) for text in spellings) + 1
    unknown = len(column.levels) - 1 if column.pooled else -1
    numbers = {
        number: code_of(loose_key(text)) for text in known for number in coded_numbers([level_key(text)])
    }
    numbers = {number: code for number, code in numbers.items() if code != unknown}

    pieces = _lowered_words(node, column.name, words)
    key = pieces[0]
    for piece in pieces[1:]:
        key = node("StringConcat", key, node("StringConcat", node.constant(" "), piece))
    codes = node.looked_up(key, {_as_key(text, words): code_of(text) for text in spellings}, unknown)
    if numbers:  # 7, 07 and 7.0 are one level
        is_number = node("Equal", codes, unknown)
        for pattern in (_DECIMAL, _SHORT):
            is_number = node("And", is_number, node("RegexFullMatch", key, pattern=f"{pattern} *"))
        digits = node("Where", is_number, pieces[0], node.constant("0"))
        by_value = node.looked_up(node("Cast", digits, to=TensorProto.DOUBLE), numbers, unknown)
        codes = node("Where", is_number, by_value, codes)
    return [node("Cast", codes, to=TensorProto.DOUBLE)]


def _spellings(text: str) -> list[str]:
    """Those that the graph cannot fold itself: it knows only ASCII letters, and no other forms of Unicode."""
    cases = dict.fromkeys([text, level_key(text), text.lower(), text.upper(), text.title()])
    forms = (unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD"))
    return [each + stop for each in dict.fromkeys(forms) for stop in ("", ".")]


def _as_key(text: str, words: int) -> str:
    """What joining the `_lowered_words` of this text gives."""
    own = [word for word in text.encode().lower().decode().split(" ") if word]
    return " ".join(own + [""] * (words - len(own)))


def _lowered_words(node: _Nodes, texts: str, count: int) -> list[str]:
    """Each cell's first words, and then empty strings. The last holds all that is left."""
    # One more row, with all the words, makes the width of the split the same for any rows.
    padded = node("Concat", texts, [" ".join("x" * count)], axis=0)
    lowered = node("StringNormalizer", padded, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    split = node("Slice", node("StringSplit", lowered, maxsplit=count - 1, outputs=2), [0], [-1])
    return [node("Gather", split, place, axis=1) for place in range(count)]
