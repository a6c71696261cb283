"""Scores for rows unlike those that the folds held out: later ones, and those of a new customer."""

import dataclasses
import re

import numpy as np
import torch

from lit_d2l import metrics
from lit_d2l.data.splitting import Split, Structure, hold_out, make_folds
from lit_d2l.data.table import TableDataModule
from lit_d2l.errors import UsageError
from lit_d2l.learners.learning import train
from lit_d2l.learners.outcome import Outcome
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import Purpose, numpy_generator
from lit_d2l.selection.blending import blended
from lit_d2l.selection.intervals import Elsewhere
from lit_d2l.selection.plans import members_of, structure_for
from lit_d2l.selection.result import Result
from lit_d2l.selection.scoring import scores
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.storage.journal import Journal

TIME_ORDERED, NEW_GROUPS = "time_ordered", "new_groups"
_SHUFFLED_ROWS, _SHUFFLED_FOLDS = 2000, 50
#: A model leans on a date if shuffling it raises the loss by this share, and by this many standard errors.
_LEANING, _SIGNIFICANT = 0.02, 2.0
_HELD_OUT = 0.2


def add_scores_on_other_rows(result: Result, cv: CrossValidation, journal: Journal) -> None:
    outcome, usual = result.outcome, result.scores.objective
    data = outcome.recipe.data
    if not isinstance(data, TableDataModule) or not len(outcome.members[0].split.scored):
        return
    structure, splits = structure_for(outcome.recipe, cv), [member.split for member in outcome.members]
    asked = {}
    date = _leading_date(outcome, data) if structure.times is None else None
    if date is not None:
        asked[TIME_ORDERED] = (
            dataclasses.replace(structure, times=data.times_of(date)),
            f"The model goes by {date!r}. For future rows",
            "rows from the period trained on",
        )
    ids = data.rows.repeated_ids
    if ids is not None and any(np.isin(ids[split.scored], ids[split.train]).any() for split in splits):
        asked[NEW_GROUPS] = (
            dataclasses.replace(structure, groups=ids, copies=structure.units),
            f"{data.repeated_id!r} repeats. For rows with a new {data.repeated_id}",
            "further rows of those trained on (--data.group makes every split keep them apart)",
        )
    first_fold = (
        splits[-1].fold + 2
    )  # a user's logger gets a folder for each fold, and the refit has the next
    for part, (own, whom, others) in asked.items():
        try:
            plan = _plan(outcome.recipe, cv, own, structure, is_one=result.command == "fit")
        except UsageError:
            result.notes.append(f"{whom} there is no score, since too few are left to hold out.")
            continue
        plan = [dataclasses.replace(split, fold=split.fold + first_fold) for split in plan]
        trained, is_later = blended(train(outcome.recipe, plan, journal)).outcome, part == TIME_ORDERED
        found, first_fold = scores(trained), plan[-1].fold + 1
        result.elsewhere.append(Elsewhere(trained, str(date if is_later else data.repeated_id), is_later))
        names = [name for name in found.mean if name.startswith("val/") and name.count("/") == 1]
        for name in [*names, usual.name]:
            result.mean[renamed := f"{part}/{re.sub('^val[/_]', '', name)}"] = found.mean[name]
        result.notes.append(
            f"{whom} expect {renamed} {found.objective.value:.4g}; "
            f"{usual.name} {usual.value:.4g} applies only to {others}."
        )


def _plan(recipe: Recipe, cv: CrossValidation, own: Structure, usual: Structure, is_one: bool) -> list[Split]:
    """Scored rows are chosen by their `own` structure, and watch rows as the delivered model's were."""
    if is_one:
        kept, held = hold_out(np.arange(own.count), _HELD_OUT, own, recipe.seed, 0)
        folds = [Split(kept, held, held)]
    else:
        folds = make_folds("auto", cv.folds, 1, own, recipe.data.seed)
    if own.times is not None:  # draws go by a row's place, which must not depend on the file's order
        orders = [np.argsort(own.times[fold.train], kind="stable") for fold in folds]
        folds = [dataclasses.replace(f, train=f.train[order]) for f, order in zip(folds, orders, strict=True)]
    return members_of(recipe, folds, cv, usual)


def _leading_date(outcome: Outcome, data: TableDataModule) -> str | None:
    """The date that the model leans on most, or else one that orders the file."""
    dates = data.dates
    if outcome.task is None:  # it cannot be asked
        return next(iter(dates), None)
    rises = {date: _rise_when_shuffled(outcome, columns) for date, columns in dates.items()}
    leading = max(rises, key=rises.__getitem__, default=None)
    return leading if leading is not None and rises[leading] > _LEANING else data.time_column


@torch.no_grad()
def _rise_when_shuffled(outcome: Outcome, columns: list[int]) -> float:
    """As a share of the held-out loss; 0 if chance could give as much."""
    rows, task, members = outcome.recipe.data.rows, outcome.task, outcome.members[:_SHUFFLED_FOLDS]
    assert task is not None
    generator = numpy_generator(outcome.recipe.seed, Purpose.REPORT, 1)
    loss, found = metrics.BY_ROW["log_loss" if task.classify else "mae"], []
    for member in members:
        own = generator.permutation(member.split.scored)[: _SHUFFLED_ROWS // len(members)]
        x = rows.x[np.tile(own, 2)]
        x[len(own) :, columns] = rows.x[generator.choice(member.split.train, len(own))][:, columns]
        found.append(loss(member.model(x).cpu(), rows.targets[np.tile(own, 2)], task).view(2, -1))
    before, after = torch.cat(found, dim=1)
    rises = after - before
    return (
        float(rises.mean() / before.mean())
        if rises.mean() > _SIGNIFICANT * rises.std() / len(rises) ** 0.5
        else 0.0
    )
