"""Trains the folds and trials of a built-in module as stacks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from lit_d2l.callbacks.tracker import MemberTracker, Patience
from lit_d2l.callbacks.whole_epochs import WholeEpochs
from lit_d2l.data.base import Feed
from lit_d2l.data.splitting import Split
from lit_d2l.selection.capacity import Footprint, Sweeper, cut_into_stacks
from lit_d2l.selection.job import Job
from lit_d2l.selection.journal import Journal
from lit_d2l.selection.outcome import Fit, Outcome
from lit_d2l.selection.predictor import Predictor, build_stack
from lit_d2l.selection.pruning import Pruner
from lit_d2l.selection.settings import is_maximised
from lit_d2l.selection.training import fit_tracked, stack_name

#: The Trainer flags that neither count batches nor listen to `self.log`.
_FLAGS_FOR_WHOLE_EPOCHS = frozenset(
    {"max_epochs", "min_epochs", "accelerator", "precision", "gradient_clip_val", "gradient_clip_algorithm"}
    | {"enable_progress_bar", "enable_model_summary", "enable_checkpointing", "default_root_dir"}
    | {"deterministic", "benchmark", "log_every_n_steps"}
)


def trains_one_at_a_time(job: Job) -> bool:
    """A stranger's callback sees one model, and fp16's loss scaler would skip all members' step for one."""
    callbacks = job.flags.get("callbacks") or job.prototype.configure_callbacks()
    return bool(callbacks) or str(job.flags.get("precision")) in ("16", "16-mixed")


def _feed(job: Job) -> Feed:
    if trains_one_at_a_time(job):
        return "plain"
    flags = {name for name, value in job.flags.items() if not (name == "logger" and value is False)}
    return "epochs" if flags <= _FLAGS_FOR_WHOLE_EPOCHS else "stack"


def train_stacks(
    job: Job,
    splits: Sequence[Split],
    trials: Sequence[Mapping[str, Any]],
    context: Any,
    journal: Journal,
    pruner: Pruner | None,
) -> Iterator[tuple[int, Outcome]]:
    """Train each trial, a set of values for the module's `numbers`, on every split.

    `context` tells this job's stacks from those of other jobs in the journal.
    """
    footprint = Footprint.of(build_stack(job, [0]), job.task.inputs)
    groups, most_trials = cut_into_stacks(job, footprint, splits, trains_one_at_a_time(job))
    order = {split: place for place, split in enumerate(splits)}
    for start in range(0, len(trials), most_trials):
        outcomes = {
            n: Outcome(job.varied({f"model.{k}": v for k, v in trials[n].items()}) if trials[n] else job)
            for n in range(start, min(start + most_trials, len(trials)))
        }
        for group in groups:
            going = [n for n, outcome in outcomes.items() if outcome.state == "complete"]
            if going:
                name = stack_name(group, [context, [trials[n] for n in going]])
                stack = _Stack(job, group, [trials[n] for n in going], footprint, journal, name)
                # Trials are compared on the first group's folds, and only survivors go on to the others.
                stack.train([outcomes[n] for n in going], pruner if group is groups[0] else None)
                del stack
                Sweeper.after_stack(job, footprint, len(group), len(going))
        for n, outcome in outcomes.items():
            outcome.fits.sort(key=lambda fit: order[fit.split])
            yield n, outcome


class _Stack:
    """Some folds × some trials. Pruning narrows its checkpoint to the survivors, and training resumes."""

    def __init__(
        self,
        job: Job,
        splits: Sequence[Split],
        trials: Sequence[Mapping[str, Any]],
        footprint: Footprint,
        journal: Journal,
        name: str,
    ) -> None:
        self._job, self._splits, self._trials, self._journal, self._name = job, splits, trials, journal, name
        feed = _feed(job)
        rows_at_once = footprint.rows_at_once(len(splits), len(trials)) if feed == "epochs" else None
        self._data = job.data.feeding(splits, feed, rows_at_once)
        self._pruned: dict[int, float] = dict((journal.get(name) or {}).get("pruned", {}))
        stopping = job.early_stopping
        self._monitor = (stopping and stopping.monitor) or job.prototype.watched_score(job.task)
        self._maximise = is_maximised(self._monitor, stopping.mode if stopping else None)
        self._patience = None
        if stopping and job.patience:
            self._patience = Patience(self._monitor, self._maximise, job.patience, stopping.min_delta)

    def train(self, outcomes: Sequence[Outcome], pruner: Pruner | None) -> None:
        while alive := [n for n in range(len(self._trials)) if n not in self._pruned]:
            module, tracker = self._fit(alive, pruner)
            survives = np.array([n not in self._pruned for n in alive])
            if survives.all():
                self._collect(module, tracker, [outcomes[n] for n in alive])
                break
            self._narrow(np.tile(survives.repeat(module.members.variants), len(self._splits)))
        for n, reached in self._pruned.items():
            outcomes[n].state, outcomes[n].pruned_at = "pruned", reached

    def _fit(self, alive: list[int], pruner: Pruner | None) -> tuple[Any, MemberTracker]:
        job, whole = self._job, self._data.feed == "epochs"
        module = build_stack(job, [split.number for split in self._splits], [self._trials[n] for n in alive])
        tracker = MemberTracker(len(module.members), self._patience)
        if whole:
            module.logs_scores = False
            module.batches_per_step = -(-len(self._splits[0].train) // self._data.batch_size)

        def prune(trainer: Trainer) -> None:
            rung = pruner and pruner.rung(trainer.current_epoch + 1, job.max_epochs)
            curve = tracker.curves().get(self._monitor) if rung else None
            if pruner is None or not rung or curve is None:
                return
            sign = -1 if self._maximise else 1
            by_member = np.nan_to_num(sign * curve, nan=np.inf, posinf=np.inf).min(1)
            losses = by_member.reshape(len(self._splits), len(alive), -1).min(2).mean(0)
            # A trial that diverged stays, to be reported as that.
            stays = pruner.survivors(rung, losses) | self._by_trial(tracker.diverged, len(alive))
            self._pruned |= {
                n: sign * loss
                for n, loss, kept in zip(alive, losses.tolist(), stays, strict=True)
                if not kept
            }
            trainer.should_stop |= not stays.all()

        fit_tracked(
            job,
            module,
            self._data,
            self._splits,
            tracker,
            self._journal,
            self._name,
            callbacks=[WholeEpochs(tracker.on_validation_end)] if whole else [],
            after_epoch=prune,
            extra={"pruned": dict(self._pruned)},
            **({"limit_val_batches": 0} if whole else {}),
        )
        return module, tracker

    def _by_trial(self, flags: np.ndarray, trials: int) -> np.ndarray:
        return np.asarray(flags.reshape(len(self._splits), trials, -1).any((0, 2)))

    def _narrow(self, kept: np.ndarray) -> None:
        checkpoint, mask = dict(self._journal.get(self._name) or {}), torch.from_numpy(kept)

        def narrowed(tensors: Any) -> Any:
            return apply_to_collection(tensors, Tensor, lambda t: t[mask.to(t.device)] if t.ndim else t)

        weights = dict(checkpoint["state_dict"])
        checkpoint["state_dict"] = {"sizes": weights.pop("sizes"), **narrowed(weights)}
        for part in ("optimizer_states", "callbacks"):
            checkpoint[part] = narrowed(checkpoint[part]) if kept.any() else checkpoint[part]
        self._journal.put(self._name, {**checkpoint, "pruned": dict(self._pruned)})

    def _collect(self, module: Any, tracker: MemberTracker, outcomes: Sequence[Outcome]) -> None:
        module.load_members(tracker.delivered_weights(module))
        statistics = self._data.statistics
        predictor = Predictor(module, self._job.data, statistics).to(self._job.device)
        predictions = predictor.on_rows([split.scored for split in self._splits])
        weights = {name: tensor.cpu() for name, tensor in module.member_state().items()}
        curves, variants = tracker.curves(), module.members.variants
        best_epochs = tracker.delivered_epochs
        diverged = self._by_trial(tracker.diverged, len(outcomes))
        for trial, outcome in enumerate(outcomes):
            for place, split in enumerate(self._splits):
                first = (place * len(outcomes) + trial) * variants
                own = slice(first, first + variants)
                fit = Fit(
                    split,
                    {name: tensor[own] for name, tensor in weights.items()},
                    {name: curve[own, : tracker.epochs[own].max()] for name, curve in curves.items()},
                    tracker.epochs[own],
                    best_epochs[own],
                    predictions[place][trial],
                    {name: tensor[place] for name, tensor in statistics.items()},
                )
                outcome.fits.append(fit)
                if diverged[trial] or not predictions[place][trial].isfinite().all():
                    outcome.state = "diverged"
