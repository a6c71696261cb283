"""`export`: a trained model as one ONNX file."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_d2l.data.table import TableDataModule
from lit_d2l.data.tables.durations import COUNTED_IN
from lit_d2l.data.tables.names import listed
from lit_d2l.data.tables.words import WORDS_DESCRIBED
from lit_d2l.errors import UsageError, require, require_extra
from lit_d2l.files import write_file
from lit_d2l.runs.model_files import StoredModel, open_model
from lit_d2l.runs.outputs import check_output_file

_EXAMPLE_ROWS = 3  # the tracer takes a size of 0 or 1 for a constant


def export(
    ckpt_path: str | Path, output: str | Path = "model.onnx", named_inputs: bool = False, **opening: Any
) -> Path:
    """Write a model as ONNX, with its scaling and its fold average inside.

    Args:
        ckpt_path: A run's `model.ckpt`.
        output: The file to write.
        named_inputs: Take a table's raw columns, one input each, in place of the encoded `x`.
        opening: `model`, `data` and `trust`, as for `load`.
    """
    require_extra("onnxscript", "onnx", "export")
    path = Path(output).expanduser()
    stored = open_model(ckpt_path, needs_data=False, **opening)
    require(not stored.recipe.is_estimator, "export cannot write an estimator as ONNX; use load or predict")
    check_output_file(path, stored)
    require(
        path.suffix == ".onnx" or not path.exists(),
        f"{path} is no ONNX file, and would be overwritten; end --output in .onnx",
    )
    graph = _with_named_inputs(stored) if named_inputs else _traced(stored.predictor(), _example(stored))
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    for key, value in _description(stored, named_inputs).items():
        graph.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    write_file(path, graph.SerializeToString())
    return path


def _with_named_inputs(stored: StoredModel) -> Any:
    from lit_d2l.api.named_inputs import OPSET, with_named_inputs  # it needs the extra

    data = stored.recipe.data
    require(isinstance(data, TableDataModule), "only a table has named columns; leave out --named_inputs")
    texts = list(data.schema.places("text"))
    require(
        not texts,
        f"ONNX has no operators that split and hash the free text in {listed(texts)} as training did; "
        "leave out --named_inputs, or train with that text in --data.drop",
    )
    return with_named_inputs(_traced(stored.predictor(), _example(stored), OPSET), data.schema)


def _example(stored: StoredModel) -> tuple[Tensor, ...]:
    recipe, layout = stored.recipe, stored.predictor().models[0].layout
    if recipe.task is not None:
        return (torch.stack([recipe.data.blank_row] * _EXAMPLE_ROWS),)
    require(
        not stored.predictor().models[0].changes_batches,
        "ONNX would leave out the hook that changes each batch; move its work into forward",
    )
    example = recipe.prototype.example_input_array
    if example is None and all("dtype" in each for each in layout.inputs):
        forms = [each.get("as", (each["dtype"], each["shape"])) for each in layout.inputs]
        example = [torch.zeros(1, *shape, dtype=dtype) for dtype, shape in forms]
    parts = [example] if isinstance(example, Tensor) else example
    require(isinstance(parts, list | tuple) and parts, "to export this module, set its example_input_array")
    return tuple(torch.cat([part[:1]] * _EXAMPLE_ROWS) for part in parts)


class _OfTensors(torch.nn.Module):
    """Takes one named argument and gives one tensor, whatever the model does."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        output = self.model(*inputs)
        return output if isinstance(output, Tensor) else self.model.models[0].layout.rows(output)


def _traced(model: torch.nn.Module, example: tuple[Tensor, ...], opset: int | None = None) -> Any:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it lists each torchvision operator that it lacks
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                _OfTensors(model).eval(),
                (example,),
                input_names=["x"] if len(example) == 1 else [f"x_{n}" for n in range(len(example))],
                output_names=["prediction"],
                dynamic_shapes=(({0: "rows"},) * len(example),),
                opset_version=opset,
                verbose=False,
            )
            return program.model_proto
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UsageError(f"torch cannot express this model in ONNX: {cause[:200]}") from error
    finally:
        logger.setLevel(level)


def _description(stored: StoredModel, named_inputs: bool) -> dict[str, Any]:
    """What a program elsewhere needs to fill the input and to read the output."""
    if stored.recipe.task is None:
        return {}
    data = stored.recipe.data
    about = {"target": data.target_name, "classes": list(data.classes)}
    if len(data.classes) == 2 or isinstance(data.task.cutoff, tuple):
        about["cutoff"] = data.task.cutoff
    if named_inputs:
        about["kinds"] = {column.name: column.kind for column in data.schema.columns}
        about["units"] = {c.name: COUNTED_IN.get(c.unit, c.unit) for c in data.schema.columns if c.unit}
    elif isinstance(data, TableDataModule):
        schema = data.schema
        about |= {
            "columns": [name for column in schema.columns for name in column.feature_names],
            "categories": dict(zip(schema.category_names, schema.levels, strict=True)),
            "pooled": [column.name for column in schema.columns if column.pooled],
            "missing": schema.missing,
        }
        if texts := {column.name: column.words for column in schema.of_kind("text")}:
            about |= {"texts": texts, "words": WORDS_DESCRIBED}
    return about
