"""Which parts of a batch a module predicts from, and which is the target. One validation step shows it."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torchmetrics import Metric

from lit_d2l.errors import Unstackable, require
from lit_d2l.stack.graph import values_in
from lit_d2l.stack.member import call_step, overrides
from lit_d2l.stack.python_state import Watch
from lit_d2l.task import Task

Path = tuple[Any, ...]
_CLASS_LOSSES = {"cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
_LOSSES = _CLASS_LOSSES | {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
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
        outputs: The width of the outputs, if they are estimates of the target.
        classes: How many there are; 0 for numbers.
        gives_probabilities: And not logits.
    """

    entry: str | None = ""
    inputs: list[dict[str, Any]] = field(default_factory=lambda: [{"name": None, "path": (0,)}])
    label: Path | None = (1,)
    outputs: int = 0
    classes: int = 0
    gives_probabilities: bool = False

    def call(self, module: Any, batch: Any) -> Any:
        require(
            self.entry is not None,
            f"{type(module).__name__} cannot predict, since validation_step does not pass parts of the batch "
            "to forward as they are; do that, or add a predict_step",
        )
        values = [(each["name"], _argument(each, batch, module.dtype)) for each in self.inputs]
        args, kwargs = [v for name, v in values if name is None], {name: v for name, v in values if name}
        return module.get_submodule(self.entry)(*args, **kwargs)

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


class _Losses(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.met: list[tuple[str, Any]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _LOSSES and len(args) > 1:
            self.met.append((function.__name__, args[1]))
        return function(*args, **kwargs or {})


def observe(module: LightningModule, batch: Any) -> Layout:
    """Runs `validation_step` on a module in evaluation mode, and undoes whatever Python state that changes."""
    names = [""] if overrides(module, "forward") else [name for name, _ in module.named_children()]
    parts = {name: module.get_submodule(name) for name in names}
    parts = {name: part for name, part in parts.items() if not name or any(True for _ in part.parameters())}
    calls: list[tuple[str, Any, Any]] = []
    losses, watch = _Losses(), Watch(module, lambda _: None, is_strict=False)
    with contextlib.suppress(Exception, Unstackable), watch.watching(), torch.no_grad(), losses:
        vars(module)["log"] = lambda *_, **__: None
        for name, part in parts.items():
            vars(part)["forward"] = _noting(calls, name, part.forward)
        call_step(module, "validation_step", batch, 0)
    for metric in module.modules():
        if isinstance(metric, Metric):
            metric.reset()

    tensors = dict(_tensors(batch))
    if not calls and "" in parts:
        calls.append(("", *_by_signature(module, batch)))
    entry, args, kwargs = calls[0] if len({name for name, *_ in calls}) == 1 else (None, (), {})
    inputs = [
        _input(name, value, batch, tensors) for name, value in [*((None, a) for a in args), *kwargs.items()]
    ]
    known = [each for each in inputs if each is not None]
    matched = [(name, path) for name, target in losses.met for path, t in tensors.items() if _same(target, t)]
    label = matched[0][1] if matched else _likely_label(tensors, {each.get("path") for each in known})
    layout = Layout(entry if len(known) == len(inputs) else None, known, label)
    try:
        with torch.enable_grad():
            output = layout.call(module, batch)
            rows = as_rows(output)
    except (Exception, Unstackable):  # a module owes us no forward that works on its own
        return Layout(None, [], label)
    # A loss on something else than the batch's own target, such as its logarithm, means other units.
    if (
        label is None
        or (losses.met and not matched)
        or rows.shape[1] > _MOST_OUTPUTS
        or len(rows) != len(tensors[label])
    ):
        return layout
    target, width = as_rows(tensors[label]), rows.shape[1]
    classify = matched[0][0] in _CLASS_LOSSES if matched else not target.is_floating_point() and width > 1
    if target.shape[1] != (1 if classify else width):
        return layout
    return Layout(entry, known, label, width, max(width, 2) * classify, classify and _are_probabilities(rows))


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


def _are_probabilities(rows: Tensor) -> bool:
    if rows.shape[1] > 1:
        return bool((rows >= 0).all() and (rows.sum(1) - 1).abs().max() < 0.01)
    node: Any = rows.grad_fn  # a few logits may well lie between 0 and 1, so ask what made them
    while node is not None and node.name().startswith(
        ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "Clamp")
    ):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith(("Sigmoid", "Softmax"))
