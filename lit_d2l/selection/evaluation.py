"""Trains trials on splits. `fit`, `cv`, `tune` and `study` all come through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lit_d2l.data.splitting import Split
from lit_d2l.errors import DivergedError
from lit_d2l.selection.custom import train_custom
from lit_d2l.selection.job import Job
from lit_d2l.selection.journal import Journal
from lit_d2l.selection.outcome import Outcome
from lit_d2l.selection.pruning import Pruner
from lit_d2l.selection.stacks import train_stacks

#: Gives the splits for a job, whose data and watchers may differ from trial to trial.
Plan = Callable[[Job], Sequence[Split]]
#: Values for dotted settings, such as `{"model.lr": 0.1}`.
Trial = Mapping[str, Any]


def evaluate(
    job: Job, plan: Plan, trials: Sequence[Trial], journal: Journal, pruner: Pruner | None = None
) -> Iterator[tuple[int, Outcome]]:
    """Yield each trial's place in `trials` and its outcome, as stacks finish.

    Trials that differ only in the module's `numbers` train side by side. The same call with the same
    journal goes on where it was stopped.
    """
    stackable = {f"model.{name}": name for name in job.prototype.numbers} if job.is_stacked else {}
    families: dict[str, list[int]] = {}
    for place, trial in enumerate(trials):
        shared = sorted((name, repr(value)) for name, value in trial.items() if name not in stackable)
        families.setdefault(repr(shared) if job.is_stacked else str(place), []).append(place)
    for places in families.values():
        shared_settings = {name: value for name, value in trials[places[0]].items() if name not in stackable}
        family = job.varied(shared_settings) if shared_settings else job
        splits = plan(family)
        if not job.is_stacked:
            yield places[0], train_custom(family, splits, shared_settings, journal, pruner)
            continue
        numbers = [{stackable[k]: v for k, v in trials[place].items() if k in stackable} for place in places]
        for n, outcome in train_stacks(family, splits, numbers, shared_settings, journal, pruner):
            yield places[n], outcome


def train(job: Job, splits: Sequence[Split], journal: Journal) -> Outcome:
    """Train the job as it is. It is an error if it diverges."""
    ((_, outcome),) = evaluate(job, lambda _: splits, [{}], journal)
    if outcome.state == "diverged":
        epoch = min(int(fit.epochs.min()) for fit in outcome.fits)
        raise DivergedError(
            f"training diverged in epoch {epoch}: the learning rate is probably too high; "
            "lower --model.lr, or set --trainer.gradient_clip_val"
        )
    return outcome
