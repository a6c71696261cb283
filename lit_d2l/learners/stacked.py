"""Trains folds × trials as stacks: which members go together, and their stopping, pruning and saving."""

import contextlib
import gc
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from lit_d2l.batches import Part
from lit_d2l.data.datasets import BATCH_HOOKS
from lit_d2l.data.splitting import Split
from lit_d2l.errors import Unstackable, UsageError
from lit_d2l.learners.building import foreign_callbacks, layout_of, model_of, ready_module
from lit_d2l.learners.logged_scores import final_logs
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.learners.progress import Progress
from lit_d2l.learners.pruning import Pruner
from lit_d2l.learners.tracker import Tracker, directions_of
from lit_d2l.learners.trainers import (
    as_list,
    interruptions,
    make_trainer,
    quiet,
    stack_name,
    without_collecting,
    without_flags,
)
from lit_d2l.recipe import Recipe
from lit_d2l.score_names import training_name
from lit_d2l.seeding import seeded
from lit_d2l.stack.graph import mapped
from lit_d2l.stack.member import Member, overrides
from lit_d2l.stack.module import LOSS, Stack
from lit_d2l.stack.noise import Noise
from lit_d2l.stand_in import StandIn
from lit_d2l.storage.journal import Journal

#: On a CPU a larger stack is no faster, as it no longer fits any cache.
CPU_BYTES = 384 * 2**20
_SHARE_OF_GPU = 0.4
#: A step with these operations waits on memory. Past this size, a CPU runs it faster alone, in its cache.
_MEMORY_BOUND, _CACHE_BYTES = re.compile(r"convolution|attention|\._(safe_)?softmax"), 12 * 2**20
#: Of each weight: the member's, the stack's, two optimizer averages, its stand-in, its best value.
_COPIES_OF_WEIGHTS = 6
_PYTHON_BYTES = 50_000  # a small module's objects


@dataclass(eq=False)
class _Family:
    """Trials whose steps are the same but for some numbers.

    Attributes:
        leads: Each trial's member for the first split.
        size: The bytes that one member takes.
    """

    key: Any
    size: int
    leads: dict[int, Member] = field(default_factory=dict)


class Stacker:
    """Trains the `recipes`, one for each trial, which differ only in the module's settings.

    Args:
        names: What tells each trial, and all of them, from others in the journal.
    """

    _garbage: ClassVar[int] = 0  # the bytes of finished stacks, over all searches and studies

    def __init__(
        self,
        recipes: Sequence[Recipe],
        splits: Sequence[Split],
        names: tuple[Any, Sequence[Any]],
        journal: Journal,
    ) -> None:
        self.recipes, self.splits, self.names, self.journal = recipes, splits, names, journal
        self.recipe, self.data = recipes[0], recipes[0].data
        self.folds = {split: self.data.fold(split) for split in splits}
        with quiet():
            self.trainer = make_trainer(self.recipe)
        self.device = self.trainer.strategy.root_device
        self._budget = CPU_BYTES
        if self.device.type == "cuda":
            self._budget = int(_SHARE_OF_GPU * torch.cuda.get_device_properties(self.device).total_memory)
        self._samples: dict[Any, tuple[Part, Part | None]] = {}

    def train(self, pruner: Pruner | None) -> Iterator[tuple[int, Outcome | str]]:
        """Each trial's outcome, or else what kept it from being stacked."""
        families: list[_Family] = []
        for trial in range(len(self.recipes)):
            try:
                with seeded(self.recipe.seed), without_collecting(), _failures_as_obstacles():
                    lead = self.member(trial, self.splits[0])
                    if families:
                        lead.follow(next(iter(families[-1].leads.values())))
                    key, size = self._traits(lead)
            except Unstackable as obstacle:
                yield trial, str(obstacle)
                continue
            family = next((family for family in families if family.key == key), _Family(key, size))
            families += [] if family.leads else [family]
            family.leads[trial] = lead
            held = sum(each.size * len(each.leads) for each in families)
            is_full = (len(family.leads) + 1) * size * len(self.splits) > self._budget
            for each in list(families) if held > self._budget else [family] * is_full:
                families.remove(each)
                yield from self._train_family(each, pruner)
        for family in families:
            yield from self._train_family(family, pruner)

    def member(self, trial: int, split: Split) -> Member:
        fold = self.folds[split]
        try:
            module = ready_module(self.recipes[trial], fold)
            if foreign_callbacks(module):
                raise Unstackable("has callbacks")
            if hook := next((hook for hook in BATCH_HOOKS if hook in vars(fold)), None):
                raise Unstackable(f"has a data module that overrides {hook}")
            if len(split.watch) and not overrides(module, "validation_step"):
                raise Unstackable("has no validation_step")
            return Member(module, self.trainer)
        except Unstackable as cause:
            raise Unstackable(f"{type(self.recipes[trial].prototype).__name__} {cause}") from None

    def sample(self, split: Split) -> tuple[Part, Part | None]:
        """A training batch of this split, and a validation batch."""
        fold = self.folds[split]
        if (key := (split, fold.rule)) not in self._samples:
            view, noise = (
                self.data.side_by_side([fold], self.device, briefly=True),
                Noise(0, [0], self.device),
            )
            watched = (
                next(view.evaluation([split.watch], noise.turn).epoch(0))[0] if len(split.watch) else None
            )
            self._samples[key] = next(view.training(noise.turn).epoch(0))[0], watched
        return self._samples[key]

    def _traits(self, lead: Member) -> tuple[Any, int]:
        training, validation = self.sample(self.splits[0])
        steps = [lead.step("training_step", training), lead.step("on_train_batch_end")]
        is_large = self.device.type == "cpu" and steps[0].size > _CACHE_BYTES
        if is_large and any(_MEMORY_BOUND.search(str(node.op)) for node in steps[0].graph.nodes):
            raise Unstackable(f"{type(lead.module).__name__}.training_step is too large to gain from a stack")
        steps += [lead.step("validation_step", validation)] if validation else []
        lead.check_schedulers()
        tensors = [(tensor.shape, tensor.dtype) for tensor in lead.state.tensors]
        weights = sum(lead.state.tensors[place].nbytes for place in lead.trained)
        key = [step.key for step in steps], tensors, lead.trained, lead.optimization.key
        return key, _COPIES_OF_WEIGHTS * weights + max(step.size for step in steps) + 1

    def _train_family(self, family: _Family, pruner: Pruner | None) -> Iterator[tuple[int, Outcome | str]]:
        outcomes = {trial: Outcome(self.recipes[trial], stacked=True) for trial in family.leads}
        # Adam counts steps, so folds with another number of batches an epoch cannot share a stack.
        by_batches: dict[int, list[Split]] = {}
        for split, fold in self.folds.items():
            fold.trainer = StandIn(next(iter(family.leads.values())).module, fold, 1, self.device)
            by_batches.setdefault(fold.rule.batches, []).append(split)
        most = max(self._budget // (family.size * len(outcomes)), 1)
        groups = [same[n : n + most] for same in by_batches.values() for n in range(0, len(same), most)]
        try:
            for group in groups:
                if going := {n: outcome for n, outcome in outcomes.items() if outcome.state == "complete"}:
                    with seeded(self.recipe.seed), without_collecting(), _failures_as_obstacles():
                        # Trials are compared on the first group's folds, and only survivors go on.
                        _Training(self, group, going, family.leads).run(
                            pruner if group is groups[0] else None
                        )
                    self._sweep((family.size + _PYTHON_BYTES) * len(group) * len(going))
        except Unstackable as obstacle:
            yield from ((trial, str(obstacle)) for trial in outcomes)
            return
        order = {split: place for place, split in enumerate(self.splits)}
        for trial, outcome in outcomes.items():
            outcome.members.sort(key=lambda member: order[member.split])
            yield trial, outcome

    def _sweep(self, size: int) -> None:
        """A Trainer and its module refer to each other, so only a full collection frees a finished stack.

        That takes a tenth of a second, and Python may put it off for gigabytes.
        """
        Stacker._garbage += size
        if Stacker._garbage > CPU_BYTES:
            Stacker._garbage = 0
            gc.collect()


@contextlib.contextmanager
def _failures_as_obstacles() -> Iterator[None]:
    """A fault of the module's own comes up again when it trains alone, and then with a plain traceback."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:150]
        raise Unstackable(f"in a stack it gives {type(error).__name__}: {cause}") from error


class _Epochs:
    """The stack's loader."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[int]:
        yield len(self._tracker.history)


class _Training(Callback):
    """Some folds × some trials. After pruning, a stack of the survivors goes on from where they were."""

    def __init__(
        self, stacker: Stacker, group: Sequence[Split], outcomes: dict[int, Outcome], leads: dict[int, Member]
    ) -> None:
        self._stacker, self._outcomes, self._recipe = stacker, outcomes, stacker.recipes[next(iter(outcomes))]
        context, trials = stacker.names
        self._name = stack_name(group, [context, [trials[n] for n in outcomes]])
        self._journal = stacker.journal
        # Folds of one size lie together, so that their last batches can.
        self._splits = sorted(group, key=lambda split: (len(split.train), len(split.watch)))
        self._places = {split: place for place, split in enumerate(group)}
        self._members: dict[tuple[Split, int], Member] = {(stacker.splits[0], n): m for n, m in leads.items()}
        self._view = stacker.data.side_by_side(
            [stacker.folds[split] for split in self._splits], stacker.device
        )

    def run(self, pruner: Pruner | None) -> None:
        self._pruner, saved = pruner, self._journal.get(self._name)
        self._pruned: dict[int, float] = dict(saved["pruned"]) if saved else {}
        while alive := [n for n in range(len(self._outcomes)) if n not in self._pruned]:
            self._alive, before = alive, len(self._pruned)
            self._start(saved)
            self._fit()
            if len(self._pruned) == before:
                self._collect()
                break
            saved = self._save()
        for n, outcome in enumerate(self._outcomes.values()):
            if n in self._pruned:
                outcome.state, outcome.pruned_at = "pruned", self._pruned[n]

    def _start(self, saved: dict[str, Any] | None) -> None:
        stacker, trials = self._stacker, list(self._outcomes)
        members: list[Member] = []
        for split, trial in itertools.product(self._splits, [trials[n] for n in self._alive]):
            if (split, trial) not in self._members:
                member = self._members[split, trial] = stacker.member(trial, split)
                if not (lead := self._members[stacker.splits[0], trial]).has_finished:
                    member.follow(lead)
                elif members:
                    member.follow(members[0])
            members.append(self._members[split, trial])
        noise = Noise(self._recipe.seed, [split.number for split in self._splits], stacker.device)
        training, watch = self._view.training(noise.turn), [split.watch for split in self._splits]
        self._stack = stack = Stack(members, len(self._splits), noise, stacker.sample(stacker.splits[0])[0])
        batches = stacker.folds[self._splits[0]].rule.batches
        stack.feed(training, batches, self._view.evaluation(watch, noise.turn) if len(watch[0]) else None)
        self._tracker, self._best = Tracker(self._recipe, len(members)), {}
        self._progress = Progress(self._recipe, self._splits, self._tracker, self._journal)
        self._keys = [[self._places[split], n] for split in self._splits for n in self._alive]
        if saved:
            index = torch.tensor([saved["members"].index(key) for key in self._keys])
            parts = {name: saved[name] for name in ("weights", "optimizer", "best", "tracker")}
            own = mapped(lambda tensor: tensor.cpu()[index] if tensor.ndim else tensor.clone(), parts, Tensor)
            self._tracker.load_state_dict(own["tracker"])
            self._best = {
                name: own["best"][name].to(t) for name, t in stack.weights.items() if name in own["best"]
            }
            stack.go_on_from(own, self._tracker.history)

    def _fit(self) -> None:
        recipe, stack, done = self._recipe, self._stack, len(self._tracker.history)
        if self._tracker.has_ended or done == recipe.max_epochs:
            return
        bare = without_flags(recipe, "accelerator", "devices", "deterministic", "benchmark")
        with quiet(), interruptions(), contextlib.closing(self._progress):
            epochs = max(recipe.max_epochs - done, -1)
            trainer = make_trainer(bare, max_epochs=epochs, callbacks=[self], enable_checkpointing=False)
            trainer.fit(stack, _Epochs(self._tracker))
            self._progress.stop_if_told(trainer)
        if self._journal.folder is not None:
            self._save()

    def on_train_epoch_end(self, trainer: Trainer, stack: Any) -> None:
        tracker, scores = self._tracker, stack.training_scores
        if stack.validation_scores:
            if not tracker.validated:
                tracker.directions = directions_of(stack.members[0].module, stack.logged_metrics)
            self._keep_weights(tracker.validate(stack.validation_scores))
        loss = scores.pop(LOSS)
        scores["train/loss"] = scores["train/loss"] if "train/loss" in stack.logged_by_epoch else loss
        may_stop = len(tracker.history) + 1 >= self._recipe.flags.get("min_epochs", 0)
        tracker.end_epoch(scores, stack.first_losses, may_stop)
        trainer.should_stop = tracker.has_ended | self._prune()
        if self._progress.after_epoch(trainer):
            self._save()

    def _keep_weights(self, improved: np.ndarray) -> None:
        if improved.all() or (improved.any() and not self._best):
            self._best = {name: tensor.clone() for name, tensor in self._stack.weights.items()}
        elif improved.any():
            index = torch.from_numpy(np.flatnonzero(improved)).to(self._stacker.device)
            for name, tensor in self._stack.weights.items():
                self._best[name].index_copy_(0, index, tensor.index_select(0, index))

    def _by_trial(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self._splits), len(self._alive))

    def _prune(self) -> bool:
        tracker, pruner = self._tracker, self._pruner
        rung = pruner and tracker.validated and pruner.rung(len(tracker.history), self._recipe.max_epochs)
        if not (pruner and rung):
            return False
        name, sign = tracker.watched()
        lowest = np.nan_to_num(sign * tracker.curves()[name], nan=np.inf, posinf=np.inf).min(1)
        losses = self._by_trial(lowest).mean(0)
        # A trial that diverged stays, to be reported as that.
        stays = pruner.survivors(rung, losses, self._name) | self._by_trial(tracker.diverged).any(0)
        self._pruned |= {self._alive[n]: sign * losses[n].item() for n in np.flatnonzero(~stays)}
        return not stays.all()

    def _save(self) -> dict[str, Any]:
        own = {**self._stack.progress(), "best": self._best, "tracker": self._tracker.state_dict()}
        saved = {**mapped(torch.clone, own, Tensor), "members": self._keys, "pruned": dict(self._pruned)}
        if len(self._keys) == 1:  # so that the last.ckpt of a fit opens as a model too
            fold = self._stacker.folds[self._splits[0]]
            latest = {name: tensor[0] for name, tensor in saved["weights"].items()}
            saved["state_dict"] = {**self._stack.members[0].module.state_dict(), **latest}
            saved |= {type(fold).__qualname__: state} if (state := fold.state_dict()) else {}
        self._journal.put(self._name, saved)
        self._progress.saved()
        return saved

    def _collect(self) -> None:
        stack, tracker, recipe, splits = self._stack, self._tracker, self._recipe, self._splits
        has_best = torch.from_numpy(np.flatnonzero(tracker.best_epoch)).to(self._stacker.device)
        for name, best in self._best.items():
            stack.weights[name].index_copy_(0, has_best, best.index_select(0, has_best))
        stack.hand_out()
        for member in self._members.values():
            member.has_finished = True
        has_callbacks = bool(stack.members[0].module.configure_callbacks())
        needs_logs = len(splits[0].scored) and tracker.needs_logs
        logged = self._logged() if needs_logs and not has_callbacks else {}
        records, layout = tracker.records(), None
        outcomes = [list(self._outcomes.values())[n] for n in self._alive]
        for place, split in enumerate(splits):
            fold = self._stacker.folds[split]
            numbers = range(place * len(outcomes), (place + 1) * len(outcomes))
            models = [model_of(stack.members[n].module.eval(), recipe, fold) for n in numbers]
            layout = layout or layout_of(models[0], recipe, split)
            for model in models:
                model.layout, model.module.trainer = layout, None
                for callback in as_list(model.module.configure_callbacks()) if len(split.watch) else ():
                    callback.apply(
                        model.module,
                        map(model.finished, recipe.data.read_rows(recipe.data.by_weight(split.watch))),
                    )
            held_out = predict_rows(recipe, models, split.scored)
            for n, outcome, model, held in zip(numbers, outcomes, models, held_out, strict=True):
                own = {name: float(values[n]) for name, values in logged.items()}
                if needs_logs and has_callbacks:  # which have changed the member, and not the stack
                    own = final_logs(recipe, model.module, split)
                outcome.members.append(Trained(split, model, *records[n], held, own, tracker.directions))
                outcome.state = "diverged" if tracker.diverged[n] else outcome.state
                if self._stacker.device.type != "cpu":
                    model.module.cpu()

    def _logged(self) -> dict[str, np.ndarray]:
        """As `final_logs`, for all members at once."""
        logged: dict[str, np.ndarray] = {}
        stack = self._stack
        for part, named in (("scored", str), ("train", training_name)):
            stack.noise.begin(0)
            feed = self._view.evaluation([getattr(split, part) for split in self._splits], stack.noise.turn)
            logged |= {named(name): values for name, values in stack.evaluate(feed).items()}
        return logged
