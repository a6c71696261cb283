"""What a subclass of a built-in module overrides is what runs, in a stack as in a stock Trainer."""

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from samples import prices
from torch import nn

import lit_d2l
from lit_d2l import DropoutMLP, TableDataModule, TableModel, UsageError, XORDataModule


def overriding(parent, name):
    def training_step(self, batch, index):
        return parent.training_step(self, batch, index) + 0.3 * sum(
            p.square().sum() for p in self.parameters()
        )

    def validation_step(self, batch, index):
        parent.validation_step(self, batch, index)
        self.log("val/size", self(batch[0]).abs().mean())

    overrides = {
        "make_net": lambda self, inputs, outputs: nn.Sequential(nn.Linear(inputs, 3), nn.Linear(3, outputs)),
        "forward": lambda self, x: parent.forward(self, x) / 5,
        "loss": lambda self, outputs, y: parent.loss(self, outputs, y) + outputs.square().mean(),
        "training_step": training_step,
        "validation_step": validation_step,
        "configure_optimizers": lambda self: torch.optim.Adamax(self.parameters(), 1e-3),
    }
    return type("Changed", (parent,), {name: overrides[name]})


@pytest.mark.parametrize(
    "name", ["make_net", "forward", "loss", "training_step", "validation_step", "configure_optimizers"]
)
@pytest.mark.parametrize("parent", [DropoutMLP, TableModel])
def test_an_override_changes_the_result_and_still_stacks(parent, name):
    data = (
        XORDataModule(train_rows=50, val_rows=50)
        if parent is DropoutMLP
        else lit_d2l.TableDataModule(prices(80), "price")
    )

    def scores(kind, stack=True):
        result = lit_d2l.cross_validate(kind(width=8), data, 2, stack=stack, trainer={"max_epochs": 3})
        assert result.metrics["stacked"] == stack
        return result.mean

    changed = scores(overriding(parent, name))
    assert changed == pytest.approx(scores(overriding(parent, name), stack=False), rel=1e-3, abs=1e-5)
    assert changed != pytest.approx(scores(parent), rel=1e-3)


def test_the_exact_solver_refuses_a_loss_that_it_would_skip():
    with pytest.raises(UsageError, match="would skip your loss"):
        lit_d2l.fit(
            overriding(lit_d2l.PolynomialRegression, "loss")(solver="exact"), lit_d2l.PolynomialDataModule
        )


def test_a_stock_checkpoint_has_the_fitted_shares_and_resumes_with_equal_ones(tmp_path):
    def fit(epochs, **options):
        torch.manual_seed(0)
        model, data = (
            TableModel(3, width=4, dropout=0, schedule="constant"),
            TableDataModule(prices(200), "price"),
        )
        saver = ModelCheckpoint(tmp_path, str(epochs), enable_version_counter=False)
        trainer = Trainer(max_epochs=epochs, logger=False, callbacks=[saver], accelerator="cpu")
        trainer.fit(model, data, **options)
        return model, trainer.callback_metrics[f"val/{model.metric}"]

    model, _ = fit(3)
    assert model.net.blend.std() > 0
    torch.testing.assert_close(
        TableModel.load_from_checkpoint(tmp_path / "3.ckpt").state_dict(), model.state_dict()
    )
    torch.testing.assert_close(fit(5, ckpt_path=tmp_path / "3.ckpt")[1], fit(5)[1])


@pytest.mark.parametrize("stack", [True, False])
def test_the_last_checkpoint_of_a_fit_opens_as_the_module(tmp_path, stack):
    model, options = DropoutMLP(width=5, activation="tanh"), {"stack": stack, "early_stopping": None}
    result = lit_d2l.fit(model, lit_d2l.XORDataModule, trainer={"max_epochs": 2}, out=tmp_path, **options)
    opened, x = DropoutMLP.load_from_checkpoint(tmp_path / "last.ckpt").eval(), torch.randn(4, 2)
    torch.testing.assert_close(opened(x), result.model.members[0](x))
    assert result.model.hparams["activation"] == "tanh"
