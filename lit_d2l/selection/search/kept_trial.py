"""The best trial so far, kept in the journal. Trained again in another stack, it would round differently."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from lit_d2l.data.splitting import Split
from lit_d2l.learners.building import model_of, ready_module
from lit_d2l.learners.outcome import Outcome, Predicted, Trained
from lit_d2l.predictors.layout import Layout
from lit_d2l.predictors.model import checkpoint_of, restore
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded


def as_plain(outcome: Outcome) -> dict[str, Any]:
    members = [
        {
            **{name: value for name, value in vars(member).items() if name != "split"},
            "model": member.model.saved or checkpoint_of(member.model.module),
            "held_out": member.held_out and tuple(member.held_out),
        }
        for member in outcome.members
    ]
    layout = dataclasses.asdict(outcome.members[0].model.layout)
    return {"members": members, "layout": layout, "stacked": outcome.stacked}


def from_plain(kept: dict[str, Any], recipe: Recipe, splits: Sequence[Split]) -> Outcome:
    outcome, layout = Outcome(recipe, stacked=kept["stacked"]), Layout(**kept["layout"])
    for split, own in zip(splits, kept["members"], strict=True):
        fold = recipe.data.fold(split)
        with seeded(recipe.seed):
            module = ready_module(recipe, fold)
        module.trainer = None
        restore(module, own["model"])
        model = model_of(module.cpu().eval(), recipe, fold, layout)
        model.saved, held_out = own["model"], own["held_out"] and Predicted(*own["held_out"])
        outcome.members.append(Trained(split, **{**own, "model": model, "held_out": held_out}))
    return outcome
