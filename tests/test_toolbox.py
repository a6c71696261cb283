"""Each member of a stack against the same training in plain torch, in float64, on uneven folds."""

import math

import pytest
import torch
from reference import (
    assert_same_weights,
    batches_of,
    decay_groups,
    plain_twin,
    train_twin,
    uneven_folds,
    weights_of,
)
from torch import nn, optim
from torch.optim import lr_scheduler

from lit_d2l import DropoutMLP, SyntheticLinearDataModule, WeightDecayRegression, XORDataModule
from lit_d2l.learners.learning import evaluate
from lit_d2l.recipe import Recipe
from lit_d2l.storage.journal import Journal

EPOCHS = 4
SPLITS = uneven_folds(40, [30, 27, 26, 19])  # the last has fewer batches, and so a stack of its own
RATES_AND_DECAYS = [(0.02, 0.0), (0.005, 0.3)]


def make_recipe(flags=None, classes=False, **settings):
    sizes = {"train_rows": 20, "val_rows": 20, "batch_size": 8}
    if classes:
        model, data = DropoutMLP(**{"dropout": 0, "width": 5, **settings}), XORDataModule(**sizes)
    else:
        defaults = {"init": "xavier_normal", "depth": 1, "width": 5, "weight_decay": 0}
        model = WeightDecayRegression(**{**defaults, **settings})
        data = SyntheticLinearDataModule(features=6, weight=0.5, **sizes)
    trainer = {
        "max_epochs": EPOCHS,
        "precision": "64-true",
        "accelerator": "cpu",
        "enable_progress_bar": False,
    }
    return Recipe.of(model, data, {**trainer, **(flags or {})}, early_stopping=None)


def members(recipe, trials):
    """Yield each member's settings, fit, twin and loader."""
    dotted = [{f"model.{name}": value for name, value in trial.items()} for trial in trials]
    for place, outcome in evaluate(recipe, lambda _: SPLITS, dotted, Journal()):
        assert len(outcome.members) == len(SPLITS)
        for fit in outcome.members:
            yield trials[place], fit, plain_twin(recipe, fit.split), batches_of(recipe, fit.split)


@pytest.mark.parametrize("pairs", [RATES_AND_DECAYS, RATES_AND_DECAYS[1:]], ids=["own rates", "shared rate"])
@pytest.mark.parametrize(
    ("settings", "theirs", "options"),
    [
        ({"optimizer": "sgd"}, optim.SGD, {}),
        ({"optimizer": "sgd", "decay": "penalty"}, optim.SGD, {}),
        ({"momentum": 0.9}, optim.SGD, {"momentum": 0.9}),
        ({"momentum": 0.9, "nesterov": True}, optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ({"optimizer": "adagrad"}, optim.Adagrad, {}),
        ({"optimizer": "rmsprop"}, optim.RMSprop, {}),
        ({"optimizer": "rmsprop", "momentum": 0.5}, optim.RMSprop, {"momentum": 0.5}),
        ({"optimizer": "adam"}, optim.Adam, {}),
        ({"optimizer": "adamw", "betas": (0.8, 0.95)}, optim.AdamW, {"betas": (0.8, 0.95)}),
    ],
)
def test_optimizers(settings, theirs, options, pairs):
    trials = [{"lr": lr, "weight_decay": decay} for lr, decay in pairs]
    for trial, fit, twin, loader in members(make_recipe(**settings), trials):
        train_twin(
            twin, loader, theirs(decay_groups(twin, trial["weight_decay"]), trial["lr"], **options), EPOCHS
        )
        assert_same_weights(fit, twin)


@pytest.mark.parametrize("batch_size", [1, "full"])
def test_one_row_and_full_batches(batch_size):
    recipe = make_recipe().varied({"data.batch_size": batch_size})
    for trial, fit, twin, loader in members(recipe, [{"lr": 0.01}]):
        assert len(loader) == (len(fit.split.train) if batch_size == 1 else 1)
        train_twin(twin, loader, optim.SGD(twin.parameters(), trial["lr"]), EPOCHS)
        assert_same_weights(fit, twin)


@pytest.mark.parametrize("flags", [{}, {"limit_train_batches": 99}], ids=["stacked", "alone"])
@pytest.mark.parametrize("schedule", ["step", "inverse_sqrt", "cosine", "one_cycle"])
def test_schedules(schedule, flags):
    recipe = make_recipe(flags, schedule=schedule, schedule_epochs=2, schedule_factor=0.5)
    for trial, fit, twin, loader in members(recipe, [{"lr": 0.05}, {"lr": 0.01}]):
        sgd, steps = optim.SGD(twin.parameters(), trial["lr"]), EPOCHS * len(loader)
        if schedule == "step":
            moves = {"after_epoch": lr_scheduler.StepLR(sgd, 2, 0.5).step}
        elif schedule == "inverse_sqrt":
            moves = {"after_epoch": lr_scheduler.LambdaLR(sgd, lambda t: 1 / math.sqrt(t + 1)).step}
        elif schedule == "cosine":
            moves = {"after_step": lr_scheduler.CosineAnnealingLR(sgd, steps).step}
        else:
            moves = {
                "after_step": lr_scheduler.OneCycleLR(sgd, trial["lr"], steps, cycle_momentum=False).step
            }
        train_twin(twin, loader, sgd, EPOCHS, **moves)
        assert_same_weights(fit, twin)


def test_each_member_has_its_own_plateau():
    recipe = make_recipe({"max_epochs": 15}, schedule="plateau", schedule_epochs=1, schedule_factor=0.5)
    drops = set()
    for trial, fit, twin, loader in members(recipe, [{"lr": 0.25}, {"lr": 0.001}]):
        sgd = optim.SGD(twin.parameters(), trial["lr"])
        plateau = lr_scheduler.ReduceLROnPlateau(sgd, factor=0.5, patience=1)
        watched = recipe.data.rows[fit.split.watch]

        def check(plateau=plateau, twin=twin, watched=watched):
            plateau.step(nn.functional.mse_loss(twin(watched.x.double()), watched.y.double()).item())

        train_twin(twin, loader, sgd, 15, after_epoch=check)
        assert_same_weights(fit, twin)
        drops.add(sgd.param_groups[0]["lr"] / trial["lr"])
    assert len(drops) > 1


@pytest.mark.parametrize("flags", [{}, {"limit_train_batches": 99}], ids=["stacked", "alone"])
@pytest.mark.parametrize("kind", ["norm", "value"])
def test_clipping(kind, flags):
    recipe = make_recipe({"gradient_clip_val": 0.2, "gradient_clip_algorithm": kind, **flags})
    clip = nn.utils.clip_grad_norm_ if kind == "norm" else nn.utils.clip_grad_value_
    for trial, fit, twin, loader in members(recipe, [{"lr": 0.1}, {"lr": 0.02}]):
        sgd = optim.SGD(twin.parameters(), trial["lr"])
        train_twin(twin, loader, sgd, EPOCHS, before_step=lambda twin=twin: clip(twin.parameters(), 0.2))
        assert_same_weights(fit, twin)


def test_gradient_normalisation():
    for trial, fit, twin, loader in members(
        make_recipe(normalize_gradients=True), [{"lr": 0.1}, {"lr": 0.02}]
    ):

        def normalise(twin=twin):
            norm = nn.utils.get_total_norm([p.grad for p in twin.parameters()])
            for parameter in twin.parameters():
                parameter.grad /= norm

        train_twin(twin, loader, optim.SGD(twin.parameters(), trial["lr"]), EPOCHS, before_step=normalise)
        assert_same_weights(fit, twin)


def test_l1_and_the_bound_leave_biases_alone():
    trials = [{"l1": 0.1, "max_norm": None}, {"l1": 0.0, "max_norm": 1.0}]
    for trial, fit, twin, loader in members(make_recipe(lr=0.05), trials):
        weights = weights_of(twin)

        def loss(output, y, weights=weights, l1=trial["l1"]):
            return nn.functional.mse_loss(output, y.double()) + l1 * sum(w.abs().sum() for w in weights)

        def project(weights=weights, bound=trial["max_norm"] or math.inf):
            shrink = min(bound / nn.utils.get_total_norm(weights).item(), 1)
            for weight in weights:
                weight.data *= shrink

        train_twin(twin, loader, optim.SGD(twin.parameters(), 0.05), EPOCHS, loss, after_step=project)
        assert_same_weights(fit, twin)


def test_batch_norm_and_label_smoothing():
    recipe = make_recipe(classes=True, batch_norm=True, lr=0.1)
    for trial, fit, twin, loader in members(recipe, [{"label_smoothing": 0.0}, {"label_smoothing": 0.2}]):
        loss = nn.CrossEntropyLoss(label_smoothing=trial["label_smoothing"])
        train_twin(twin, loader, optim.SGD(twin.parameters(), 0.1), EPOCHS, loss)
        assert_same_weights(fit, twin)
        expected = twin.eval()(recipe.data.rows.x[fit.split.scored].double()).softmax(1)
        torch.testing.assert_close(fit.held_out.values, expected.detach())


def test_accumulated_gradients_equal_a_larger_batch():
    splits = uneven_folds(40, [32, 32])
    recipes = make_recipe({"accumulate_grad_batches": 2}), make_recipe().varied({"data.batch_size": 16})
    small, large = (next(evaluate(recipe, lambda _: splits, [{}], Journal()))[1] for recipe in recipes)
    for one, other in zip(small.members, large.members, strict=True):
        torch.testing.assert_close(one.model.module.weights, other.model.module.weights)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "bf16-true"])
@pytest.mark.filterwarnings("ignore:.*16-mixed.*")
def test_half_precision_stays_close(precision):
    settings = {"classes": True, "batch_norm": True, "dropout": 0.1, "optimizer": "adam", "lr": 0.003}
    recipes = (
        make_recipe({"precision": p, "gradient_clip_val": 1.0}, **settings) for p in ("32-true", precision)
    )
    full, half = (next(evaluate(recipe, lambda _: SPLITS[:2], [{}], Journal()))[1] for recipe in recipes)
    for one, other in zip(full.members, half.members, strict=True):
        assert 0 < (one.held_out.values - other.held_out.values).abs().max() < 0.05
