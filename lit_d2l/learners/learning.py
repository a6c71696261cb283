"""Trains trials on splits, by the learner that suits them. `fit`, `cv`, `tune` and `study` all come here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lit_d2l.data.splitting import Split
from lit_d2l.errors import DivergedError, UsageError
from lit_d2l.learners.alone import has_begun_alone, train_alone
from lit_d2l.learners.building import may_watch
from lit_d2l.learners.estimator import fit_estimator
from lit_d2l.learners.least_squares import solve_exactly
from lit_d2l.learners.outcome import Outcome
from lit_d2l.learners.pruning import Pruner
from lit_d2l.learners.stacked import Stacker
from lit_d2l.learners.trainers import without_collecting
from lit_d2l.recipe import Recipe
from lit_d2l.storage.journal import Journal

#: Gives the splits for a recipe, whose data and watchers may differ from trial to trial.
Plan = Callable[[Recipe], Sequence[Split]]
#: Values for dotted settings, such as `{"model.lr": 0.1}`.
Trial = Mapping[str, Any]
#: Is told a trial's place, and why its estimator could not be fitted. Without one, that is an error.
OnFailure = Callable[[int, str], None] | None
#: The Trainer flags that a stack obeys, or that change nothing in training.
_FLAGS_OF_A_STACK = frozenset(
    {"max_epochs", "min_epochs", "accelerator", "precision", "gradient_clip_val", "gradient_clip_algorithm"}
    | {"enable_progress_bar", "enable_model_summary", "enable_checkpointing", "default_root_dir"}
    | {"deterministic", "benchmark", "log_every_n_steps", "num_sanity_val_steps", "inference_mode"}
)


def _flag_in_the_way(recipe: Recipe) -> str | None:
    flags = {name for name, value in recipe.flags.items() if not (name == "logger" and value is False)}
    flags -= _FLAGS_OF_A_STACK if recipe.is_distributed else {*_FLAGS_OF_A_STACK, "devices"}
    if str(recipe.flags.get("precision")) in ("16", "16-mixed"):
        return "fp16's loss scaler would skip the step of all members for one"
    if recipe.accelerator not in ("cpu", "cuda", "gpu", "auto"):
        flags.add("accelerator")
    return f"trainer.{min(flags)} is set" if flags else None


def evaluate(
    recipe: Recipe,
    plan: Plan,
    trials: Sequence[Trial],
    journal: Journal,
    pruner: Pruner | None = None,
    on_failure: OnFailure = None,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each trial's place in `trials` and its outcome, as they finish.

    The same call with the same journal goes on where it was stopped.
    """
    with without_collecting():
        groups = _grouped(recipe, plan, trials)
    for splits, shared, recipes in groups:
        if recipe.is_estimator:
            yield from _fit_estimators(recipes, splits, on_failure)
            continue
        for place, outcome in _learn(recipes, splits, shared, trials, journal, pruner):
            held = [member.held_out.values for member in outcome.members if member.held_out]
            if outcome.recipe.metric and not all(values.isfinite().all() for values in held):
                outcome.state = "diverged"
            yield place, outcome


def _grouped(
    recipe: Recipe, plan: Plan, trials: Sequence[Trial]
) -> list[tuple[Sequence[Split], Trial, dict[int, Recipe]]]:
    """The trials that have the same data, flags, length and splits, with the settings that they share."""
    bases: dict[str, Recipe] = {}
    groups: dict[Any, tuple[Sequence[Split], Trial, dict[int, Recipe]]] = {}
    for place, trial in enumerate(trials):
        shared = {name: value for name, value in trial.items() if not name.startswith("model.")}
        if (key := repr(sorted(shared.items()))) not in bases:
            bases[key] = recipe.varied(shared) if shared else recipe
        own = {name: value for name, value in trial.items() if name not in shared}
        varied = bases[key].varied(own) if own else bases[key]
        traits = (
            key,
            varied.max_epochs,
            varied.patience,
            varied.is_exact,
            bool(varied.patience) or may_watch(varied),
            varied.preferences.fits_blend,
        )
        if traits not in groups:
            groups[traits] = plan(varied), shared, {}
        groups[traits][2][place] = varied
    return list(groups.values())


def _fit_estimators(
    recipes: dict[int, Recipe], splits: Sequence[Split], on_failure: OnFailure
) -> Iterator[tuple[int, Outcome]]:
    for place, recipe in recipes.items():
        try:
            yield place, fit_estimator(recipe, splits)
        except UsageError as error:
            if on_failure is None:
                raise
            on_failure(place, str(error))


def _learn(
    recipes: dict[int, Recipe],
    splits: Sequence[Split],
    shared: Trial,
    trials: Sequence[Trial],
    journal: Journal,
    pruner: Pruner | None,
) -> Iterator[tuple[int, Outcome]]:
    first = next(iter(recipes.values()))
    obstacle = _flag_in_the_way(first)
    if first.is_exact and obstacle is None:
        yield from ((place, solve_exactly(recipe, splits)) for place, recipe in recipes.items())
        return
    alone = dict.fromkeys(recipes, obstacle if first.stack else None)
    if first.stack and obstacle is None:
        # What made them go alone may show only late in an epoch, or the run may be of format 1.
        begun = [place for place in recipes if has_begun_alone(splits, dict(trials[place]), journal)]
        alone = {place: journal.state.get("obstacle") for place in begun}
        places = [place for place in recipes if place not in alone]
        names = (
            dict(shared),
            [{n: v for n, v in trials[place].items() if n not in shared} for place in places],
        )
        stacker = places and Stacker([recipes[place] for place in places], splits, names, journal)
        for n, result in stacker.train(pruner) if stacker else ():
            if isinstance(result, Outcome):
                journal.stacked = True
                yield places[n], result
            else:
                alone[places[n]] = journal.state["obstacle"] = result
    for place, cause in sorted(alone.items()):
        journal.obstacles |= {cause: None} if cause else {}
        yield place, train_alone(recipes[place], splits, dict(trials[place]), journal, pruner)


def train(recipe: Recipe, splits: Sequence[Split], journal: Journal) -> Outcome:
    """Train the recipe as it is. It is an error if it diverges."""
    ((_, outcome),) = evaluate(recipe, lambda _: splits, [{}], journal)
    if outcome.state == "diverged":
        raise DivergedError(
            f"training diverged in epoch {min(member.epochs for member in outcome.members)}: the learning "
            "rate is probably too high; lower --model.lr, or set --trainer.gradient_clip_val"
        )
    return outcome
