"""A member of a stack is the same model as one trained alone."""

import numpy as np
import pytest
import torch
from reference import assert_same_weights, batches_of, plain_twin, train_twin, uneven_folds
from samples import prices
from sklearn.linear_model import Ridge

import lit_d2l
from lit_d2l.data.loaders import Rule, TensorBatches
from lit_d2l.learners import stacked
from lit_d2l.learners.learning import evaluate, train
from lit_d2l.recipe import Recipe
from lit_d2l.stack.program import Program
from lit_d2l.storage.journal import Journal

SPLITS = uneven_folds(100, [80, 71, 65, 40])
EXACT = {"max_epochs": 6, "precision": "64-true", "accelerator": "cpu"}


def table():
    return lit_d2l.TableDataModule(prices(100), "price", batch_size=16, metric="rmse")


def test_a_fold_equals_a_plain_linear_loop_over_its_batches():
    recipe = Recipe.of(lit_d2l.LogRMSERegressor(lr=0.01), table(), EXACT, early_stopping=None)
    for fit in train(recipe, SPLITS, Journal()).members:
        twin = plain_twin(recipe, fit.split)
        train_twin(twin, batches_of(recipe, fit.split), torch.optim.Adam(twin.parameters(), 0.01), 6)
        assert_same_weights(fit, twin)


@pytest.mark.parametrize("flags", [{}, {"limit_train_batches": 99}], ids=["stacked", "alone"])
@pytest.mark.parametrize(
    "model",
    [
        lit_d2l.DropoutMLP(width=8, batch_norm=True, input_noise=0.1, optimizer="adamw"),
        lit_d2l.TableModel(3, width=8),
    ],
    ids=["mlp", "blend"],
)
def test_a_member_equals_itself_alone_beside_one_that_diverges(model, flags):
    recipe = Recipe.of(model, table(), {**EXACT, "gradient_clip_val": 1.0}, early_stopping=2)
    trials = [
        {"model.lr": 0.02, "model.dropout": 0.3},
        {"model.lr": 1e200, "model.dropout": 0.0},
        {"model.lr": 0.2, "model.dropout": 0.1},
    ]
    stack = recipe.varied({f"trainer.{name}": value for name, value in flags.items()})
    outcomes = dict(evaluate(stack, lambda _: SPLITS, trials, Journal()))
    assert outcomes[1].state == "diverged"
    for place in (0, 2):
        for fit in outcomes[place].members:
            (alone,) = train(recipe.varied(trials[place]), [fit.split], Journal()).members
            torch.testing.assert_close(fit.held_out.values, alone.held_out.values, rtol=1e-5, atol=1e-5)
            assert fit.epochs == alone.epochs


def test_stacks_cut_to_fit_memory_give_the_same_scores(monkeypatch):
    def scores():
        result = lit_d2l.tune(
            lit_d2l.LogRMSERegressor(lr=0.01), table(), {"model.l1": [0, 0.1]}, trainer=EXACT
        )
        return result.trials["score"]

    together = scores()
    monkeypatch.setattr(stacked, "CPU_BYTES", 1)
    np.testing.assert_allclose(scores(), together, rtol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [{"solver": "exact"}, {"decay": "optimizer", "lr": 0.1}, {"decay": "penalty", "lr": 0.1}],
)
def test_weight_decay_is_ridge_with_a_free_bias(settings):
    data = lit_d2l.SyntheticLinearDataModule(features=5, weight=1.0, batch_size="full")
    model = lit_d2l.WeightDecayRegression(weight_decay=0.5, **settings)
    layer = lit_d2l.fit(model, data, trainer={"max_epochs": 200}, early_stopping=None).model.net.output
    x, y = next(iter(data.train_dataloader()))
    ridge = Ridge(alpha=0.5 * len(x) / 2).fit(x, y[:, 0])  # scikit-learn sums the errors, and has no ½
    np.testing.assert_allclose(layer.weight.detach().flatten(), ridge.coef_, atol=1e-4)
    assert layer.bias.item() == pytest.approx(ridge.intercept_, abs=1e-4)


def test_a_program_drops_a_copy_only_if_nothing_could_tell():
    held = torch.ones(3)

    def function(_, x):
        doubled, tripled = 2 * x, 3 * x
        bits = tripled.view(torch.int32)
        copies = [x.clone(), held.clone(), doubled.clone(), doubled.clone(), tripled.clone()]
        return [*(copy.add_(1) for copy in copies), bits + 0]

    program = Program(function)
    for x in torch.randn(3, 3):
        expected = function(None, before := x.clone())
        torch.testing.assert_close([*program.run(x), x, held], [*expected, before, torch.ones(3)])


@pytest.mark.parametrize("counts", [(100, 100), (113, 112), (97, 98)])
def test_batches_cover_each_row_once_and_full_ones_have_one_layout(counts):
    orders, rules = [np.arange(count) for count in counts], [Rule(count, 16) for count in counts]
    feed = TensorBatches(lambda _: (orders, lambda index: [index.clone()]), rules, 2**11, torch.device("cpu"))
    parts = [part for step in feed.epoch(0) for part in step]
    for fold, order in enumerate(orders):
        own = [part.tensors[0][fold - part.first] for part in parts if part.first <= fold < part.last]
        assert torch.cat(own).tolist() == order.tolist()
    assert len({part.tensors[0].stride() for part in parts}) == 1
    assert all(feed.epoch(0))
