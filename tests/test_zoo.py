"""A stack gives what a stock Trainer gives, or says why it did not stack."""

from functools import partial

import numpy as np
import pytest
import torch
import zoo
from lightning import Trainer
from sklearn.model_selection import KFold
from torch.utils.data import DataLoader, Subset

import lit_d2l
from lit_d2l.learners.learning import evaluate
from lit_d2l.learners.pruning import Pruner
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded
from lit_d2l.selection.plans import fold_splits
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.storage.journal import Journal

TRAINER = {"max_epochs": 4, "accelerator": "cpu", "enable_progress_bar": False}
TRIALS = [
    {"model.lr": 0.02, "model.decay": 0.0, "model.dropout": 0.1},
    {"model.lr": 0.005, "model.decay": 0.1, "model.dropout": 0.3},
]
by_name = partial(pytest.mark.parametrize, "module", ids=lambda module: module.__name__)


def outcomes(module, trials, stack, pruner=None, **flags):
    recipe = Recipe.of(module, module.data, {**TRAINER, **flags}, batch_size=16)
    recipe, journal = Recipe(**{**vars(recipe), "stack": stack}), Journal()
    plan = partial(fold_splits, cv=CrossValidation(3))
    found = dict(evaluate(recipe, plan, trials, journal, pruner))
    return [found[place] for place in range(len(trials))], list(journal.obstacles)


def assert_same(ours, theirs, tolerance=2e-4):
    for outcome, other in zip(ours, theirs, strict=True):
        for one, twin in zip(outcome.members, other.members, strict=True):
            states = (member.model.module.state_dict() for member in (one, twin))
            torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance)
            assert one.logged == pytest.approx(twin.logged, rel=tolerance, abs=tolerance)
            assert one.curves.keys() == twin.curves.keys()
            for name, curve in one.curves.items():
                # Rounding can swap the ranks of two rows, which moves an AUROC by a whole step.
                gap = 10 * tolerance if "AUROC" in name else tolerance
                np.testing.assert_allclose(curve, twin.curves[name], tolerance, gap, err_msg=name)


@by_name(argvalues=zoo.STACKED)
def test_folds_and_trials_share_a_stack_and_train_as_they_do_alone(module, monkeypatch):
    sizes, fit = [], Trainer.fit
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", lambda *args: sizes.append(len(args[1].members)) or fit(*args))
        together, obstacles = outcomes(module, TRIALS, stack=True)
    assert (obstacles, sizes) == ([], [6])
    assert_same(together, outcomes(module, TRIALS, stack=False)[0])


@by_name(argvalues=zoo.STACKED)
def test_a_stack_of_one_fits_as_a_trainer_does(module):
    options = {"batch_size": 16, "trainer": {**TRAINER, "gradient_clip_val": 0.5}, "early_stopping": 1}
    model = partial(module, dropout=0.2)
    one, other = (lit_d2l.fit(model, module.data, stack=s, **options) for s in (True, False))
    assert (one.metrics["stacked"], other.metrics["stacked"]) == (True, False)
    assert_same([one.outcome], [other.outcome])


@by_name(argvalues=zoo.ALONE)
def test_what_could_fool_a_stack_trains_alone_and_one_line_says_why(module):
    options = {"batch_size": 16, "trainer": TRAINER}
    tried, plain = (lit_d2l.cross_validate(module, module.data, 3, stack=s, **options) for s in (True, False))
    (note,) = (note for note in tried.notes if "one member at a time" in note)
    assert zoo.ALONE[module] in note
    assert not tried.metrics["stacked"]
    assert_same([tried.outcome], [plain.outcome], tolerance=0)


@by_name(argvalues=[zoo.MLP, zoo.Normed, zoo.Embedded, zoo.Attending, zoo.Grouped, zoo.Tied, zoo.Regressing])
def test_a_stack_equals_a_loop_of_trainers_that_knows_nothing_of_it(module):
    folds = list(KFold(3).split(zoo.X))
    result = lit_d2l.cross_validate(module, DataLoader(module.data, 16), folds, trainer=TRAINER)
    assert result.metrics["stacked"]
    for fold, (train, scored) in enumerate(folds):
        with seeded(0, fold):
            twin = module()
        trainer = Trainer(**TRAINER, logger=False, enable_checkpointing=False, enable_model_summary=False)
        trainer.fit(twin, *(DataLoader(Subset(module.data, rows.tolist()), 16) for rows in (train, scored)))
        assert result.folds[fold]["val_loss"] == pytest.approx(
            trainer.callback_metrics["val_loss"].item(), rel=1e-4
        )
        torch.testing.assert_close(
            result.model.members[fold].state_dict(), twin.state_dict(), rtol=0, atol=1e-4
        )


@pytest.mark.parametrize(
    "kind",
    ["SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Adamax", "NAdam", "RAdam", "Adadelta", "ASGD", "Rprop"],
)
def test_each_element_wise_optimizer_stacks(kind):
    class Stepping(zoo.Base):
        def configure_optimizers(self):
            decay = {} if kind == "Rprop" else {"weight_decay": self.decay}
            return getattr(torch.optim, kind)(self.parameters(), self.lr, **decay)

    together, obstacles = outcomes(Stepping, TRIALS, stack=True, precision="64-true")
    assert not obstacles
    assert_same(together, outcomes(Stepping, TRIALS, stack=False, precision="64-true")[0], 1e-6)


@by_name(argvalues=[zoo.Floored, zoo.OnPlateau, zoo.Grouped])
def test_trials_that_survive_pruning_keep_their_place_in_the_schedule(module):
    trials = [{"model.lr": lr} for lr in (1e-5, 2e-5, 3e-5, 0.02, 0.03, 0.04)]
    pruned, obstacles = outcomes(module, trials, stack=True, pruner=Pruner({}), max_epochs=8)
    assert (obstacles, pruned[0].state) == ([], "pruned")
    assert_same(pruned[4:], outcomes(module, trials[4:], stack=False, max_epochs=8)[0])


def test_a_rate_of_zero_shares_the_stack_and_other_widths_get_their_own():
    class Sized(zoo.Base):
        def __init__(self, width: int = 8, dropout: float = 0.0):
            self.width = width
            super().__init__(dropout=dropout)

        def make(self):
            return torch.nn.Sequential(
                torch.nn.Linear(6, self.width), *super().make()[1:3], torch.nn.Linear(self.width, 3)
            )

    trials = [{"model.width": width, "model.dropout": rate} for rate in (0, 0.4) for width in (4, 5)]
    together, obstacles = outcomes(Sized, trials, stack=True)
    assert not obstacles
    assert_same(together, outcomes(Sized, trials, stack=False)[0])


def test_folds_with_fewer_batches_get_a_later_stack_and_train_as_they_do_alone():
    rows = np.arange(zoo.ROWS)
    folds = [(rows[:size], rows[size:]) for size in (64, 60, 27, 21)]
    model, options = partial(zoo.Base, dropout=0.3), {"batch_size": 16, "trainer": TRAINER}
    one, other = (
        lit_d2l.cross_validate(model, zoo.Base.data, folds, stack=s, **options) for s in (True, False)
    )
    assert one.metrics["stacked"]
    assert_same([one.outcome], [other.outcome])


def test_looking_at_a_step_leaves_no_trace():
    seen = []

    class Noting(zoo.Base):
        def training_step(self, batch, _):
            seen.append(len(batch[0]))
            return self.loss(batch)

    lit_d2l.cross_validate(Noting, Noting.data, 3, trainer=TRAINER)
    assert sum(seen) == 2 * zoo.ROWS * TRAINER["max_epochs"]


def test_a_fault_in_a_step_comes_up_as_it_would_in_a_trainer():
    class Broken(zoo.Base):
        def training_step(self, batch, _):
            return self.loss(batch[0])

    with pytest.raises((RuntimeError, ValueError), match=r"target|Expected|expected"):
        lit_d2l.cross_validate(Broken, Broken.data, 3, trainer=TRAINER)
