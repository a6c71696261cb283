"""The stack: a LightningModule that trains folds × trials of another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor

from lit_d2l.batches import Feed, Part
from lit_d2l.errors import Unstackable
from lit_d2l.stack.batching import Batcher, are_equal
from lit_d2l.stack.graph import Recorder, Value
from lit_d2l.stack.logs import Entry, Logbook, Page, Scores
from lit_d2l.stack.member import Member, Step
from lit_d2l.stack.noise import Noise
from lit_d2l.stack.optimizers import StackOptimizer
from lit_d2l.stack.program import Program

#: The mean of the losses that `training_step` returned, among an epoch's scores.
LOSS = "returned loss"
_LARGEST_BLOCK = 31 * 2**20


class Stack(LightningModule):
    """Each of its "batches" is an epoch's number, since Lightning's step costs more than a small model's.

    Args:
        members: Fold by fold, and within a fold trial by trial.
        first: A batch of the first fold.

    Attributes:
        weights: What training changes, by its name in a member's `state_dict`, each as `(members, ...)`.
        training_scores, validation_scores: What each member logged in the latest epoch.
    """

    def __init__(self, members: Sequence[Member], folds: int, noise: Noise, first: Part) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.members, self.noise, self._trials = members, noise, len(members) // folds
        lead = members[0]
        self._has_ending = bool(self._steps("on_train_batch_end")[0].graph.nodes)
        changing = set(lead.trained)
        for step in (lead.step("training_step", first), lead.step("on_train_batch_end")):
            changing |= {n for n, value in enumerate(step.graph.inputs) if value in step.graph.written}
        self._tensors: list[Any] = []
        for place, own in enumerate(zip(*(member.state.tensors for member in members), strict=True)):
            is_shared = place not in changing and are_equal(own)
            self._tensors.append((is_shared, own[0].detach() if is_shared else torch.stack(own).detach()))
        names = {id(t): name for name, t in reversed(lead.module.state_dict(keep_vars=True).items())}
        self._places = {names.get(id(t), ""): n for n, t in enumerate(lead.state.tensors) if n in changing}
        if "" in self._places:
            raise Unstackable("a step changes a tensor that is in no checkpoint")
        self.weights: dict[str, Tensor] = {name: self._tensors[n][1] for name, n in self._places.items()}
        self._parameters_in_order = [self._tensors[place][1] for place in lead.trained]
        followed = [member.optimization for member in members]
        for place, each in enumerate(followed):  # a trial's folds share their schedulers where they can
            if not each.watches and each.course == (first_fold := followed[place % self._trials]).course:
                followed[place] = first_fold
        self.optimizer = StackOptimizer(followed, self._parameters_in_order)
        self._logbook = Logbook([member.state.metrics for member in members], first.tensors[0].device)
        self._programs: dict[Any, dict[bool, Callable[..., list[Any]]]] = {}
        self._users: dict[int, str] = {}
        self.first_losses: list[float] = []
        self.logged_by_epoch: set[str] = set()
        self.logged_metrics: dict[str, Any] = {}

    def feed(self, training: Feed, batches: int, validation: Feed | None) -> None:
        self._training, self._batches, self._validation = training, batches, validation

    def on_train_start(self) -> None:
        # glibc hands freed memory back, to be faulted in again at each step, unless it has seen a larger
        # block freed. That would be two thirds of a small convolutional net's time.
        torch.empty(_LARGEST_BLOCK, dtype=torch.uint8)

    def training_step(self, epoch: int) -> None:
        self.noise.begin(epoch + 1)
        for count, parts in enumerate(self._training.epoch(epoch), start=1):
            is_last = count == self._batches
            results = [self._run("training_step", part, is_last) for part in parts]  # forward and backward
            loss, *gradients = results[0] if len(results) == 1 else _joined(results)
            for parameter, gradient in zip(self._parameters_in_order, gradients, strict=True):
                parameter.grad = gradient
            self.optimizer.optimizer.update()
            self.optimizer.advance("step", count)
            if self._has_ending:
                self._run("on_train_batch_end", None, is_last)
            if (epoch, count) == (0, 1):
                self.first_losses = loss.tolist()
            if self.trainer.received_sigterm:
                raise SIGTERMException
        self.training_scores = self._logbook.close()
        self.validation_scores = {} if self._validation is None else self.evaluate(self._validation)
        self.optimizer.advance("epoch", epoch + 1, {**self.training_scores, **self.validation_scores})

    @torch.no_grad()
    def evaluate(self, feed: Feed) -> Scores:
        """What each member's `validation_step` logs on these batches."""
        for parts in feed.epoch(0):
            for part in parts:
                self._run("validation_step", part)
        return self._logbook.close()

    def configure_optimizers(self) -> list[Any]:
        return []  # `self.optimizer` is stepped and saved by hand, by each parameter's name

    def _run(self, hook: str, part: Part | None, is_last: bool = False) -> list[Any]:
        tensors = part.tensors if part else ()
        key = hook, part and part.first, *[(tensor.shape, tensor.stride()) for tensor in tensors]
        programs = self._programs.setdefault(key, {})
        if is_last not in programs:
            entries = self.members[part.first * self._trials if part else 0].step(hook, part).logged.entries
            is_alike = all(entry.on_epoch for entry in entries)  # any other counts only at the last step
            programs |= dict.fromkeys(
                {False, True} if is_alike else {is_last}, self._program(hook, part, is_last)
            )
        return programs[is_last](*tensors)

    def _steps(self, hook: str, part: Part | None = None, members: slice = slice(None)) -> list[Step]:
        steps = [member.step(hook, part) for member in self.members[members]]
        for step in {id(step.graph): step for step in steps}.values():
            if step.key != steps[0].key:
                raise Unstackable(f"{hook} takes another path for some folds or trials")
            if not step.is_current():
                raise Unstackable(f"{hook} reads a global that making a module changes")
        return steps

    def _program(self, hook: str, part: Part | None, is_last: bool) -> Callable[..., list[Any]]:
        folds = range(part.first, part.last) if part else range(len(self.members) // self._trials)
        members = slice(folds.start * self._trials, folds.stop * self._trials)
        steps = self._steps(hook, part, members)
        step = steps[0]
        changing = [step.graph.inputs[place] for place in self._places.values()]
        if step.graph.written & {*step.graph.inputs[: len(self._tensors)]} - {*changing}:
            raise Unstackable(f"{hook} changes a tensor that the first training step does not")
        metrics = self.members[0].state.metrics
        page = Page(step.logged, members, is_last, metrics)
        page.entries += [Entry(LOSS, 1, True, step.outputs[0])] if step.outputs else []
        for metric in {*page.metrics.values(), *(call.target for call in step.logged.calls if call.method)}:
            if self._users.setdefault(metric, hook) != hook and page.metrics:
                raise Unstackable("one metric serves both training and validation")
        self.logged_by_epoch |= {entry.name for entry in page.entries if entry.on_epoch}
        self.logged_metrics |= {name: metrics[place] for name, place in page.metrics.items()}
        totals = [self._logbook.total(entry.name)[members] for entry in page.entries]

        def run(recorder: Recorder, *batch: Tensor) -> list[Any]:
            batcher = Batcher(steps, folds, self.noise, recorder)
            own = [
                tensor if is_shared else batcher.of(tensor[members]) for is_shared, tensor in self._tensors
            ]
            batcher.run([*own, *map(batcher.of, batch)], len(own))

            def result(value: Value) -> Tensor:
                return batcher.by_member(batcher.values[value])

            for entry, total in zip(page.entries, totals, strict=True):
                if isinstance(entry.source, Value):
                    total.add_(result(entry.source).flatten(), alpha=entry.rows or 1)
                elif entry.source is not None:
                    place = step.logged.entries.index(entry)
                    with recorder.paused():
                        numbers = total.new_tensor([each.logged.entries[place].source for each in steps])
                    total.add_(numbers, alpha=entry.rows or 1)
            outputs = [value and result(value).contiguous() for value in step.outputs]
            return [outputs, list(map(result, page.arguments))]

        program = Program(run, list(self.weights.values()))

        def run_and_note(*batch: Tensor) -> list[Any]:
            outputs, arguments = program.run(*batch)
            self._logbook.note(page, arguments)
            return outputs

        return run_and_note

    def progress(self) -> dict[str, Any]:
        """The weights and the optimizer's state. Each tensor but a count of steps has an axis of members."""
        state = self.optimizer.optimizer.state
        return {
            "weights": self.weights,
            "optimizer": {
                name: dict(state[tensor]) for name, tensor in self.weights.items() if tensor in state
            },
        }

    def go_on_from(self, progress: dict[str, Any], history: Sequence[Scores]) -> None:
        """Schedulers save no state. They run through the epochs of `history` that they have not seen."""
        self.load(progress["weights"])
        for name, state in progress["optimizer"].items():
            self.optimizer.optimizer.state[self.weights[name]] = state
        seen = self.members[0].optimization.epochs  # all of them, if it goes on after pruning
        for epoch, scores in enumerate(history[seen:], start=seen + 1):
            for count in range(1, self._batches + 1):
                self.optimizer.advance("step", count)
            self.optimizer.advance("epoch", epoch, scores)

    def load(self, weights: dict[str, Tensor]) -> None:
        for name in self.weights.keys() & weights.keys():
            self.weights[name].copy_(weights[name])

    @torch.no_grad()
    def hand_out(self) -> None:
        """Give each member's own module its weights."""
        for name, place in self._places.items():
            torch._foreach_copy_(
                [member.state.tensors[place] for member in self.members], self.weights[name].unbind()
            )


def _joined(results: list[list[Any]]) -> list[Any]:
    if any(len({part is None for part in parts}) > 1 for parts in zip(*results, strict=True)):
        raise Unstackable("training_step takes another path for a short batch")
    return [None if parts[0] is None else torch.cat(parts) for parts in zip(*results, strict=True)]
