"""`self.log` and torchmetrics, for each member of a stack."""

import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import ClasswiseWrapper, Metric, MetricCollection
from torchmetrics.wrappers.abstract import WrapperMetric

from lit_d2l.errors import Unstackable
from lit_d2l.stack.batching import Batcher
from lit_d2l.stack.graph import Value, mapped, values_in
from lit_d2l.stack.program import Program
from lit_d2l.stack.python_state import metric_key
from lit_d2l.stack.tracing import Item, Tracer

_REDUCTIONS = {"mean": "mean", "avg": "mean", "sum": "sum", torch.mean: "mean", torch.sum: "sum", sum: "sum"}
#: These metrics give the same for an epoch's rows at once as for one batch after another.
_ROW_WISE = ("torchmetrics.classification", "torchmetrics.regression")
Scores = dict[str, np.ndarray]


@dataclass
class Entry:
    """One `self.log`. Its source is a graph's value, a number, or else a `metric` or a call's `result`.

    Attributes:
        rows: The batch's weight in a mean; None for a sum.
        on_epoch: If not, only an epoch's last step counts.
    """

    name: str
    rows: int | None
    on_epoch: bool
    source: Any = None
    metric: int | None = None
    result: tuple[int, int] | None = None


@dataclass
class Call:
    """A call of a function of torchmetrics, or of a method of the module's `target`th metric."""

    target: Any
    method: str
    arguments: tuple[Any, dict[str, Any]]

    def run(self, metrics: Sequence[Any], tensors: dict[Value, Tensor], method: str | None = None) -> Any:
        args, kwargs = mapped(tensors.__getitem__, self.arguments, Value)
        function = getattr(metrics[self.target], method or self.method) if self.method else self.target
        return function(*args, **kwargs)


class Logged:
    """What one step logs. torchmetrics reads values, so calls into it are noted, to be replayed."""

    def __init__(
        self, tracer: Tracer, metrics: Sequence[Any], batch: Sequence[Tensor], is_training: bool
    ) -> None:
        self.entries: list[Entry] = []
        self.calls: list[Call] = []
        self._tracer, self._metrics, self._is_training = tracer, metrics, is_training
        self._rows = next((len(tensor) if tensor.ndim else 1 for tensor in batch), None)
        self._results: dict[Value, tuple[int, int]] = {}

    def log(self, name: str, value: Any, *args: Any, **options: Any) -> None:
        options |= zip(("prog_bar", "logger", "on_step", "on_epoch", "reduce_fx"), args, strict=False)
        on_epoch = not self._is_training if options.get("on_epoch") is None else options["on_epoch"]
        reduction = _REDUCTIONS.get(options.get("reduce_fx", "mean"))
        rows = options.get("batch_size") or self._rows
        if not (reduction and isinstance(rows, int) and (on_epoch or self._is_training)):
            raise Unstackable(f"logs {name!r} as neither a mean nor a sum over the epoch")
        entry = Entry(name, rows if reduction == "mean" else None, on_epoch)
        value = value.tensor if type(value) is Item else value
        if isinstance(value, Metric):
            entry.metric = self._place(value)
        elif isinstance(value, Tensor) and value.numel() == 1:
            source = self._tracer.value(value)
            entry.result = self._results.get(source)
            entry.source = None if entry.result else self._tracer.value(value.detach().clone())
        elif isinstance(value, int | float):
            entry.source = value
        else:
            raise Unstackable(f"logs {name!r}, which is no single number")
        self.entries = [other for other in self.entries if other.on_epoch or other.name != name] + [entry]
        on_step = self._is_training if options.get("on_step") is None else options["on_step"]
        if on_epoch and on_step:  # Lightning then gives it this name too
            self.entries.append(replace(entry, name=f"{name}_epoch"))

    def _place(self, metric: Any) -> int:
        place = next((n for n, own in enumerate(self._metrics) if own is metric), None)
        if place is None:
            raise Unstackable("uses a metric that the module does not hold")
        if any(isinstance(m, WrapperMetric) and type(m) is not ClasswiseWrapper for m in metric.modules()):
            raise Unstackable(f"uses {type(metric).__name__}, which remembers more than one pass")
        return place

    def on_metric(self, frame: Any) -> Callable[[Any], None] | None:
        name, scope = frame.f_code.co_name, frame.f_locals
        if frame.f_globals["__name__"].startswith("torchmetrics.functional") and name in frame.f_globals:
            target, method, arguments = frame.f_globals[name], "", ((), dict(scope))
        elif not isinstance(scope.get("self"), Metric | MetricCollection):
            return None
        elif name in ("compute", "reset") or "compute" in scope:
            raise Unstackable("computes or resets a metric within a step")
        elif name in ("forward", "update", "wrapped_func"):
            target, method = self._place(scope["self"]), "forward" if name == "forward" else "update"
            given = inspect.getargvalues(frame)
            named = {key: scope[key] for key in given.args[1:]}
            arguments = scope.get(given.varargs, ()), {**named, **scope.get(given.keywords, {})}
        else:
            return None
        tracer = self._tracer
        call = Call(target, method, mapped(lambda t: tracer.value(t.detach().clone()), arguments, Tensor))
        self.calls.append(call)
        tracer.is_paused = True

        def finish(result: Any) -> None:
            for place, tensor in enumerate(values_in(result, Tensor)):
                self._results[tracer._add(tensor)] = len(self.calls) - 1, place
            tracer.deferred, tracer.is_paused = set(self._results), False

        return finish

    @property
    def values(self) -> list[Value]:
        return values_in([[entry.source for entry in self.entries], [call.arguments for call in self.calls]])

    def key(self) -> Any:
        """Members may differ only in the plain numbers that they log."""
        entries = [{**vars(e), "source": isinstance(e.source, Value) and e.source} for e in self.entries]
        return entries, self.calls, [metric_key(metric) for metric in self._metrics]

    def close(self) -> None:
        for metric in self._metrics:
            metric.reset()
        del self._tracer


class Logbook:
    """Each member's scores over one pass through the data.

    Args:
        metrics: Each member's own, in one order.
    """

    def __init__(self, metrics: Sequence[Sequence[Any]], device: torch.device) -> None:
        self._metrics, self._device = metrics, device
        self._totals: dict[str, Tensor] = {}
        self._steps: Counter[Page] = Counter()
        self._noted: list[tuple[Page, Sequence[Tensor]]] = []
        self._programs: dict[Any, Program | None] = {}

    def total(self, name: str) -> Tensor:
        if name not in self._totals:
            self._totals[name] = torch.zeros(len(self._metrics), dtype=torch.float64, device=self._device)
        return self._totals[name]

    def note(self, page: "Page", arguments: Sequence[Tensor]) -> None:
        self._steps[page] += 1
        if arguments:
            self._noted.append((page, arguments))

    def close(self) -> Scores:
        """The scores of the pass, after which the next can begin."""
        weights: Scores = {}
        sums: set[str] = set()
        for page, count in self._steps.items():
            for entry in page.entries:
                weight = weights.setdefault(entry.name, np.zeros(len(self._metrics)))
                weight[page.members] += count * (entry.rows or 1)
                if entry.rows is None or entry.metric is not None:
                    sums.add(entry.name)
        ends = sorted({end for page, _ in self._noted for end in (page.members.start, page.members.stop)})
        for first, last in itertools.pairwise(ends):
            self._replay(first, last)
        self._steps, self._noted, scores = Counter(), [], {}
        if weights:
            totals = torch.stack([self.total(name) for name in weights]).cpu().numpy()
            torch._foreach_zero_(list(self._totals.values()))
            with np.errstate(invalid="ignore"):
                scores = {n: t if n in sums else t / weights[n] for n, t in zip(weights, totals, strict=True)}
        return scores

    def _replay(self, first: int, last: int) -> None:
        """For some members that have all seen batches of the same sizes."""
        batches = [
            (page, [tensor[first - page.members.start : last - page.members.start] for tensor in tensors])
            for page, tensors in self._noted
            if page.members.start <= first < page.members.stop
        ]
        is_row_wise = all(page.is_row_wise and page.form == batches[0][0].form for page, _ in batches)
        if is_row_wise and _are_alike(batches):
            page, joined = batches[0][0], zip(*(tensors for _, tensors in batches), strict=True)
            batches = [(page, [torch.cat(parts, 1) if parts[1:] else parts[0] for parts in joined])]
            if scores := self._side_by_side(*batches[0]):
                for name, values in scores.items():
                    self.total(name)[first:last] = values
                return
        for member in range(first, last):
            own = [(page, [tensor[member - first] for tensor in tensors]) for page, tensors in batches]
            for name, value in _replayed(self._metrics[member], own).items():
                self.total(name)[member] += value.reshape(()).to(self._device)

    def _side_by_side(self, page: "Page", tensors: list[Tensor]) -> dict[str, Tensor] | None:
        """Metrics that read no values, such as a mean squared error, are stacked as a step is."""
        key = page.form, *((tensor.shape, tensor.stride()) for tensor in tensors)
        if key not in self._programs:
            self._programs[key] = _stacked_replay(self._metrics[0], page, tensors)
        if (program := self._programs[key]) is None:
            return None
        return dict(zip(page.metrics, program.run(*tensors), strict=True))


class Page:
    """What one program adds to the logbook at each step, for some members.

    Attributes:
        metrics: The place among the module's metrics of each that is logged, by the name of its entry.
        calls: Those into torchmetrics that the entries depend on.
    """

    def __init__(self, logged: Logged, members: slice, is_last: bool, metrics: Sequence[Any]) -> None:
        self.members = members
        has_values = any(call.method == "forward" for call in logged.calls)  # `update` gives a step none
        self.entries = [
            e for e in logged.entries if e.on_epoch or (is_last and (e.metric is None or has_values))
        ]
        self.metrics = {entry.name: entry.metric for entry in self.entries if entry.metric is not None}
        self.results = {entry.result[0] for entry in self.entries if entry.result}
        read = {id(metrics[place]) for place in self.metrics.values()}
        feeding = {n for n, metric in enumerate(metrics) if not read.isdisjoint(map(id, metric.modules()))}
        self.calls = {n: c for n, c in enumerate(logged.calls) if n in self.results or c.target in feeding}
        self.arguments: list[Value] = values_in([call.arguments for call in self.calls.values()])
        owners = [metrics[call.target] for call in self.calls.values() if call.method]
        kinds = [type(m).__module__ for owner in owners for m in owner.modules() if isinstance(m, Metric)]
        self.is_row_wise = not self.results and all(kind.startswith(_ROW_WISE) for kind in kinds)
        self.classifies = any("classification" in kind for kind in kinds)
        self.form = repr([[(n, call.target) for n, call in self.calls.items()], *self.metrics])


def _are_alike(batches: list[tuple[Page, list[Tensor]]]) -> bool:
    """A classification metric takes a batch within 0 to 1 for probabilities, and any other for logits."""
    for parts in zip(*(tensors for _, tensors in batches), strict=True) if batches[1:] else ():
        if len({part.shape[2:] for part in parts}) > 1 or parts[0].ndim < 2:
            return False
        if parts[0].is_floating_point() and batches[0][0].classifies:
            within = torch.stack([((part >= 0) & (part <= 1)).flatten(1).all(1) for part in parts])
            if (within.any(0) & ~within.all(0)).any():
                return False
    return True


def _replayed(metrics: Sequence[Any], batches: list[tuple[Page, list[Tensor]]]) -> dict[str, Tensor]:
    """One member's totals of what comes from torchmetrics."""
    totals: dict[str, Any] = {}
    computed: dict[str, int] = {}
    for page, tensors in batches:
        given = dict(zip(page.arguments, tensors, strict=True))
        results = {
            n: c.run(metrics, given, None if n in page.results else "update") for n, c in page.calls.items()
        }
        for entry in page.entries:
            if entry.result:
                value = values_in(results[entry.result[0]], Tensor)[entry.result[1]]
                totals[entry.name] = totals.get(entry.name, 0) + value.double() * (entry.rows or 1)
        computed |= page.metrics
    for collection in (metric for metric in metrics if isinstance(metric, MetricCollection)):
        collection.items(copy_state=False)  # only now do the metrics of a group get its state
    totals |= {name: metrics[place].compute() for name, place in computed.items()}
    for metric in metrics:
        metric.reset()
    return totals


def _stacked_replay(metrics: Sequence[Any], page: Page, tensors: list[Tensor]) -> Program | None:
    if any(isinstance(metric, MetricCollection) for metric in metrics):
        return None
    inputs = [tensor[0].clone() for tensor in tensors]
    tracer, own = Tracer(inputs), [metric.clone() for metric in metrics]
    tracer.known = values_in([[vars(m) for m in metric.modules()] for metric in own], Tensor)
    try:
        with tracer.tracing():
            for metric in own:
                for name in metric.metric_state:
                    setattr(metric, name, mapped(torch.clone, getattr(metric, name), Tensor))
            outputs = [tracer.value(value.reshape(())) for value in _replayed(own, [(page, inputs)]).values()]
    except Unstackable:
        return None
    tracer.graph.prune(outputs)
    count = len(tensors[0])

    def run(recorder: Any, *given: Tensor) -> list[Tensor]:
        batcher = Batcher([tracer] * count, range(count), None, recorder)
        batcher.run([batcher.of(tensor) for tensor in given], own=0)
        return [batcher.by_member(batcher.values[value]) for value in outputs]

    return Program(run)
