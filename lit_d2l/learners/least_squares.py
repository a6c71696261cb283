"""Solves a linear model exactly, which takes no Trainer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lit_d2l.data.splitting import Split
from lit_d2l.learners.building import layout_of, model_of, ready_module
from lit_d2l.learners.outcome import Outcome, Trained, predict_rows
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded


def solve_exactly(recipe: Recipe, splits: Sequence[Split]) -> Outcome:
    """One module solves each split in turn. A member gets its own only if somebody asks for it."""
    outcome, data, first = Outcome(recipe), recipe.data, recipe.data.fold(splits[0])

    def made(fold: Any, state: dict[str, Any] | None = None) -> Any:
        with seeded(recipe.seed):
            module = ready_module(recipe, fold).eval()
        module.trainer = None
        module.load_state_dict(state or module.state_dict())
        return module

    solver = made(first)
    layout = layout_of(model_of(solver, recipe, first), recipe, splits[0])
    for split in splits:
        model = model_of(solver, recipe, fold := data.fold(split), layout)
        solver.solve(map(model.finished, data.read_rows(split.train)), data.weights_of(split.train))
        outcome.members.append(Trained(split, model, held_out=predict_rows(recipe, [model], split.scored)[0]))
        model.make_later(partial(made, fold, {name: t.clone() for name, t in solver.state_dict().items()}))
    return outcome
