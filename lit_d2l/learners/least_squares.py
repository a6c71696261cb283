"""Solves a linear model exactly, which takes no Trainer."""

from collections.abc import Sequence

from lit_d2l.data.splitting import Split
from lit_d2l.learners.building import model_of, ready_module
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded


def solve_exactly(recipe: Recipe, splits: Sequence[Split]) -> Outcome:
    outcome, data, layout = Outcome(recipe), recipe.data, None
    with seeded(recipe.seed):
        for split in splits:
            fold = data.fold(split)
            model = model_of(ready_module(recipe, fold), recipe, fold, layout)
            model.module.solve(map(model.finished, data.read_rows(split.train)))
            layout = layout or model.observe(next(data.read_rows(split.train[:32])))
            model.module.trainer = None
            outcome.members.append(
                Trained(split, model, held_out=predict_rows(recipe, [model], split.scored)[0])
            )
    return outcome
