"""Which parts of a batch a module predicts from, and which is the target. One validation step shows it."""

import contextlib
import inspect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lit_d2l.data.arrays import conformed
from lit_d2l.errors import Unstackable, require
from lit_d2l.stack.graph import values_in
from lit_d2l.stack.member import call_step, overrides
from lit_d2l.stack.python_state import Watch
from lit_d2l.task import Task

Path = tuple[Any, ...]
_CLASS_LOSSES = {"cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
_LOSSES = _CLASS_LOSSES | {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "sub"}
_LABEL_NAMES = ("y", "label", "labels", "target", "targets")
_MOST_OUTPUTS = 1000


@dataclass(frozen=True)
class Layout:
    """In plain values, since a checkpoint holds it.

    Attributes:
        entry: The name of the part that predicts: "" for the module's `forward`, or None if none is known.
        inputs: Its arguments. Each has its keyword's `name`, and a `value` or else a `path` into the batch.
            A tensor has the `dtype` and a row's `shape` there, and perhaps others that it is given `as`.
        label: The target's path into the batch.
        output: The prediction's path into what the entry returns; None for its first tensor.
        outputs: The width of the outputs, if they are estimates of the target.
        classes: How many there are; 0 for numbers.
        gives_probabilities: And not logits.
    """

    entry: str | None = ""
    inputs: list[dict[str, Any]] = field(default_factory=lambda: [{"name": None, "path": (0,)}])
    label: Path | None = (1,)
    output: Path | None = None
    outputs: int = 0
    classes: int = 0
    gives_probabilities: bool = False

    def call(self, module: Any, batch: Any) -> Any:
        require(
            self.entry is not None,
            f"{type(module).__name__} cannot predict, since validation_step does not pass parts of the batch "
            "to a forward as they are; do that, or add a predict_step",
        )
        values = [(each["name"], _argument(each, batch, module.dtype)) for each in self.inputs]
        args, kwargs = [v for name, v in values if name is None], {name: v for name, v in values if name}
        return module.get_submodule(self.entry)(*args, **kwargs)

    def rows(self, output: Any) -> Tensor:
        return as_rows(output if self.output is None else at(output, self.output))

    def conformed(self, batch: Any) -> Any:
        """A user's batch, with its inputs in the types that training had."""
        for each in self.inputs:
            if "dtype" in each and len(each["path"]) == 1:
                batch, (key,) = dict(batch) if isinstance(batch, Mapping) else batch, each["path"]
                require(
                    key in batch if isinstance(batch, dict) else key < len(batch),
                    f"a batch has no part {key!r}",
                )
                if batch[key].dtype != each["dtype"]:
                    batch = batch if isinstance(batch, dict) else list(batch)
                    batch[key] = conformed(batch[key], each["dtype"], None)
        return batch

    @property
    def task(self) -> Task | None:
        return Task(0, self.classes or self.outputs, classify=self.classes > 0) if self.outputs else None

    def probabilities(self, outputs: Tensor) -> Tensor:
        """One output stands for the second of two classes."""
        if outputs.shape[1] > 1:
            return outputs if self.gives_probabilities else outputs.softmax(1)
        second = outputs if self.gives_probabilities else outputs.sigmoid()
        return torch.cat([1 - second, second], dim=1)


def at(batch: Any, path: Path) -> Any:
    for key in path:
        batch = batch[key]
    return batch


def as_rows(output: Any) -> Tensor:
    """The first tensor of an output, as `(rows, outputs)`."""
    tensors = values_in(dict(output) if isinstance(output, Mapping) else output, Tensor)
    require(tensors, f"a prediction must be a tensor, not a {type(output).__name__}")
    return torch.atleast_1d(tensors[0]).unsqueeze(-1).flatten(1)


def _argument(entry: dict[str, Any], batch: Any, precision: torch.dtype) -> Any:
    value = at(batch, entry["path"]) if "path" in entry else entry["value"]
    if "as" in entry:
        value = value.to(entry["as"][0]).reshape(-1, *entry["as"][1])
    return value.to(precision) if isinstance(value, Tensor) and value.is_floating_point() else value


def _tensors(batch: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(batch, Tensor):
        yield path, batch
    elif isinstance(batch, Mapping | list | tuple):
        for key, part in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from _tensors(part, (*path, key))


class _Meetings(TorchFunctionMode):
    """Notes the tensors that a loss function or a subtraction sets against each other."""

    def __init__(self) -> None:
        super().__init__()
        self.met: list[tuple[str, Any, Any]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(function, "__name__", ""), [*args, *(kwargs or {}).values()]
        if name in _LOSSES:
            self.met += [(name, given[0], given[1]), (name, given[1], given[0])]
        return function(*args, **kwargs or {})


def observe(module: LightningModule, batch: Any) -> Layout:
    """Runs `validation_step` on a module in evaluation mode, and undoes what that changes in Python."""
    calls, meetings = _watch_step(module, batch)
    tensors = dict(_tensors(batch))
    if not calls and overrides(module, "forward"):
        calls.append(("", *_by_signature(module, batch)))
    entry, args, kwargs = calls[0] if len({name for name, *_ in calls}) == 1 else (None, (), {})
    given = [*((None, argument) for argument in args), *kwargs.items()]
    inputs = [found for name, value in given if (found := _input(name, value, batch, tensors))]
    fed = {each.get("path") for each in inputs}
    labelled = [
        (loss, path, own) for loss, own, other in meetings for path, t in tensors.items() if _same(other, t)
    ]
    labelled.sort(key=lambda found: found[0] == "sub")
    label = next((path for loss, path, _ in labelled if loss != "sub"), None) or _likely_label(tensors, fed)
    try:
        with torch.no_grad():
            outputs = dict(
                _tensors(Layout(entry if len(inputs) == len(given) else None, inputs).call(module, batch))
            )
    except (Exception, Unstackable):  # a module owes us no forward that works on its own
        return Layout(None, [], label)
    rows = {len(tensor) for tensor in tensors.values() if tensor.ndim}
    outputs = {place: output for place, output in outputs.items() if output.ndim and len(output) in rows}
    for (loss, path, own), (place, output) in itertools.product(labelled, outputs.items()):
        if _same(own, output) or (loss == "nll_loss" and output.ndim == 2 and _is_log_of(own, output)):
            return _compared(Layout(entry, inputs, path, place), output, tensors[path], loss)
    if entry != "" or not outputs:  # a layer's output is the prediction only if the loss takes it for that
        return Layout(None, [], label)
    place, output = next(iter(outputs.items()))
    layout = Layout(entry, inputs, label, place)
    # Scores for classes are the only kind that a hand-written loss leaves no doubt about.
    is_class = label is not None and not tensors[label].is_floating_point() and as_rows(output).shape[1] > 1
    if is_class and label and len(outputs) == len(calls) == 1:
        return _compared(layout, output, tensors[label], "cross_entropy")
    return replace(layout, gives_probabilities=bool(((output >= 0) & (output <= 1)).all()))


def _watch_step(module: LightningModule, batch: Any) -> tuple[list[Any], list[tuple[str, Any, Any]]]:
    """The calls of `forward`, or else of the module's layers, and the tensors that met in a loss."""
    parts = {name: part for name, part in module.named_children() if any(True for _ in part.parameters())}
    calls: list[tuple[str, Any, Any]] = []
    meetings, watch = _Meetings(), Watch(module, lambda _: None, is_strict=False)
    with contextlib.suppress(Exception, Unstackable), watch.watching(), torch.no_grad(), meetings:
        vars(module)["log"] = lambda *_, **__: None
        for name, part in ({"": module} if overrides(module, "forward") else parts).items():
            vars(part)["forward"] = _noting(calls, name, part.forward)
        call_step(module, "validation_step", batch, 0)
    for metric in watch.state.metrics:
        metric.reset()
    return calls, meetings.met


def _is_log_of(logarithms: Tensor, output: Tensor) -> bool:
    return logarithms.shape == output.shape and any(
        torch.allclose(logarithms, own, atol=1e-4) for own in (output.log_softmax(1), output.log())
    )


def _compared(layout: Layout, output: Tensor, target: Tensor, loss: str) -> Layout:
    rows, classify = as_rows(output), loss in _CLASS_LOSSES
    width = rows.shape[1]
    if width > _MOST_OUTPUTS or as_rows(target).shape != (len(rows), 1 if classify else width):
        return layout
    sums_to_one = width > 1 and bool((rows >= 0).all() and (rows.sum(1) - 1).abs().max() < 0.01)
    are_shares = classify and (sums_to_one or loss == "binary_cross_entropy")
    return replace(layout, outputs=width, classes=max(width, 2) * classify, gives_probabilities=are_shares)


def _noting(calls: list[Any], name: str, forward: Any) -> Any:
    def noted(*args: Any, **kwargs: Any) -> Any:
        calls.append((name, args, kwargs))
        return forward(*args, **kwargs)

    return noted


def _by_signature(module: Any, batch: Any) -> tuple[Any, dict[str, Any]]:
    """The arguments of a `forward` that the step does not call."""
    parameters = inspect.signature(module.forward).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    if isinstance(batch, Mapping) and all(name in batch for name in needed):
        return (), {name: batch[name] for name in needed}
    return batch[: len(needed)] if isinstance(batch, list | tuple) else (batch,), {}


def _same(one: Any, other: Tensor) -> bool:
    """Whether `one` is `other`, perhaps reshaped or of another type."""
    if not isinstance(one, Tensor) or one.numel() != other.numel():
        return False
    return one is other or torch.equal(*(t.flatten().to(one.dtype).nan_to_num() for t in (one, other)))


def _input(name: str | None, value: Any, batch: Any, tensors: dict[Path, Tensor]) -> dict[str, Any] | None:
    if value is None or isinstance(value, bool | int | float | str):
        return {"name": name, "value": value}
    if not isinstance(value, Tensor):
        return {"name": name, "path": ()} if value is batch else None
    for path, tensor in sorted(tensors.items(), key=lambda item: item[1] is not value):
        if _same(value, tensor):
            found = {"name": name, "path": path, "dtype": tensor.dtype, "shape": tuple(tensor.shape[1:])}
            is_as_it_was = (value.dtype, value.shape) == (tensor.dtype, tensor.shape)
            return found if is_as_it_was else {**found, "as": (value.dtype, tuple(value.shape[1:]))}
    return None


def _likely_label(tensors: dict[Path, Tensor], inputs: set[Any]) -> Path | None:
    others = [path for path in tensors if path and path not in inputs and (inputs or path != (0,))]
    named = [path for path in others if path[-1] in _LABEL_NAMES]
    whole = [path for path in others if not tensors[path].is_floating_point()]
    return next((paths[0] for paths in (others, named, whole) if len(paths) == 1), None)
