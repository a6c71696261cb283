"""Modules as users write them. Those in STACKED must stack, and those in ALONE try to fool the stack."""

import itertools
import random
import time

import numpy as np
import torch
import torchmetrics
from lightning import Callback, LightningModule
from torch import nn, optim
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import Dataset, TensorDataset

_generator = torch.Generator().manual_seed(0)
ROWS = 77  # three folds train on 51 or 52 rows, so their last batches differ
X = torch.randn(ROWS, 6, generator=_generator)
Y = (X[:, 0] > 0).long() + (X[:, 1] > 0.5).long()
TOKENS = torch.randint(9, (ROWS, 4), generator=_generator)
STACKED, ALONE = [], {}


def stacked(module):
    STACKED.append(module)
    return module


def alone(cause):
    return lambda module: ALONE.setdefault(module, cause) and module


class Base(LightningModule):
    data = TensorDataset(X, Y)

    def __init__(self, lr: float = 0.02, decay: float = 0.0, dropout: float = 0.0):
        super().__init__()
        self.lr, self.decay, self.dropout = lr, decay, dropout
        self.net = self.make()

    def make(self):
        return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(self.dropout), nn.Linear(8, 3))

    def forward(self, x):
        return self.net(x)

    def loss(self, batch):
        return F.cross_entropy(self(batch[0]), batch[-1])

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return optim.Adam(self.parameters(), self.lr, weight_decay=self.decay)


@stacked
class MLP(Base):
    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        self.log("epoch_loss", loss, on_epoch=True, on_step=False)
        self.log_dict({"rate": self.lr, "twice": 2 * loss}, on_epoch=True)
        return {"loss": loss}


@stacked
class Normed(Base):
    def make(self):
        layers = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 8)
        return nn.Sequential(*layers, nn.LayerNorm(8), nn.GELU(), nn.GroupNorm(2, 8), nn.Linear(8, 3))


@stacked
class Embedded(Base):
    data = TensorDataset(TOKENS, X, Y)

    def make(self):
        self.table = nn.Embedding(9, 3, padding_idx=0)
        return nn.Linear(18, 3)

    def forward(self, tokens, x):
        return self.net(torch.cat([self.table(tokens).flatten(1), x], 1))

    def loss(self, batch):
        return F.cross_entropy(self(*batch[:2]), batch[2], label_smoothing=0.1)


@stacked
class Convolved(Base):
    data = TensorDataset(torch.randn(ROWS, 1, 8, 8, generator=_generator), Y)

    def make(self):
        first = nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
        second = nn.Conv2d(4, 4, 3), nn.Dropout2d(0.2), nn.AdaptiveAvgPool2d(1)
        return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(4, 3))


@stacked
class Attending(Base):
    data = TensorDataset(TOKENS, Y)

    def make(self):
        encoder = nn.TransformerEncoderLayer(8, 2, 16, self.dropout, batch_first=True)
        return nn.Sequential(nn.Embedding(9, 8), encoder, nn.Flatten(), nn.Linear(32, 3))

    def configure_optimizers(self):
        return optim.SGD(self.parameters(), self.lr, momentum=0.9, weight_decay=self.decay)


@stacked
class Recurrent(Base):
    def make(self):
        self.cells = nn.GRU(2, 4, batch_first=True)
        return nn.Linear(4, 3)

    def forward(self, x):
        return self.net(self.cells(x.view(-1, 3, 2))[0][:, -1])


@stacked
class Residual(Base):
    def forward(self, x):
        total = torch.zeros(len(x), 3, device=x.device, dtype=x.dtype)
        total += self.net(x)
        total[:, 0] += x[:, 0]
        return total + F.dropout(x[:, 3:], self.dropout, self.training)


class Rows(Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return {"name": f"row {row}", "x": X[row].numpy(), "y": int(Y[row])}


@stacked
class OnDicts(Base):
    data = Rows()

    def loss(self, batch):
        return F.nll_loss(self(batch["x"]).log_softmax(1), batch["y"])


class Jittered(Rows):
    def __getitem__(self, row):
        return X[row] + 0.1 * (torch.randn(6) + random.random() + float(np.random.rand())), Y[row]


@stacked
class OnNoisyRows(Base):
    data = Jittered()

    def forward(self, x):
        hidden = self.net(x)
        return hidden + 0.1 * torch.randn_like(hidden)


@stacked
class Measured(Base):
    def make(self):
        self.trained, self.accuracy = (torchmetrics.Accuracy("multiclass", num_classes=3) for _ in "12")
        kinds = torchmetrics.F1Score, torchmetrics.Recall, torchmetrics.AUROC
        scores = [kind(task="multiclass", num_classes=3, average="macro") for kind in kinds]
        self.scores, self.error = (
            torchmetrics.MetricCollection(scores, prefix="val_"),
            torchmetrics.MeanMetric(),
        )
        return super().make()

    def training_step(self, batch, _):
        self.trained(self(batch[0]), batch[1])
        self.log("train_accuracy", self.trained, on_epoch=True, on_step=False)
        return self.loss(batch)

    def validation_step(self, batch, _):
        logits, y = self(batch[0]), batch[1]
        self.scores.update(logits, y)
        self.error.update(self.loss(batch))
        self.log_dict(self.scores)
        self.log("val_loss", self.error)
        self.log("val_by_batch", self.accuracy(logits, y))
        self.log("val_kappa", torchmetrics.functional.cohen_kappa(logits, y, "multiclass", num_classes=3))
        self.log("val_rows", float(len(y)), reduce_fx="sum")


@stacked
class Regressing(Base):
    data = TensorDataset(X, X[:, :3].sum(1))

    def make(self):
        self.rmse, self.r2 = torchmetrics.MeanSquaredError(squared=False), torchmetrics.R2Score()
        return nn.Linear(6, 1)

    def loss(self, batch):
        return F.huber_loss(self(batch[0]).squeeze(1), batch[1]) + self.decay * self.net.weight.abs().sum()

    def validation_step(self, batch, _):
        super().validation_step(batch, _)
        for name in ("rmse", "r2"):
            getattr(self, name).update(self(batch[0])[:, 0], batch[1])
            self.log(f"val_{name}", getattr(self, name))


@stacked
class Grouped(Base):
    def configure_optimizers(self):
        groups = [
            {"params": self.net[0].parameters(), "lr": self.lr / 3},
            {"params": self.net[3].parameters()},
        ]
        optimizer = optim.AdamW(groups, self.lr, weight_decay=self.decay, amsgrad=True)
        steps = self.trainer.estimated_stepping_batches
        scheduler = lr_scheduler.OneCycleLR(optimizer, [self.lr, 2 * self.lr], total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


@stacked
class Floored(Base):
    def configure_optimizers(self):
        optimizer = optim.RMSprop(self.parameters(), self.lr, weight_decay=self.decay, centered=True)
        return [optimizer], [lr_scheduler.CosineAnnealingLR(optimizer, 3, eta_min=0.004)]


@stacked
class Chained(Base):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        drop = random.uniform(0.1, 0.9)  # another in each fold
        parts = [lr_scheduler.ConstantLR(optimizer, 0.5, 1), lr_scheduler.ExponentialLR(optimizer, drop)]
        return [optimizer], [lr_scheduler.SequentialLR(optimizer, parts, [1])]


@stacked
class OnPlateau(Base):
    def configure_optimizers(self):
        optimizer = optim.NAdam(self.parameters(), self.lr, weight_decay=self.decay)
        scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.08)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}


@stacked
class Tied(Base):
    def make(self):
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.one, self.other, self.idle = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.other.weight, self.offset = self.one.weight, torch.randn(6)
        return nn.Sequential(self.frozen, self.one, nn.ELU(), self.other, nn.Linear(6, 3))

    def forward(self, x):
        return self.net(x + self.offset.to(x))


@stacked
class Summed(Base):
    """Autograd hands both terms of a sum one tensor, and the constant term a gradient that never changes."""

    def make(self):
        self.one, self.other, self.level = (nn.Parameter(torch.randn(6, 3)) for _ in range(3))

    def forward(self, x):
        return x @ (self.one + self.other)

    def training_step(self, batch, _):
        return self.loss(batch) + (0.01 * self.level).sum()


@stacked
class Parametrized(Base):
    def make(self):
        net = super().make()
        parametrizations.spectral_norm(net[0])
        parametrizations.weight_norm(net[3])
        return net


@alone("parametrizations.spectral_norm can be stacked")
class NormedByHook(Base):
    def make(self):
        return nn.utils.spectral_norm(nn.Linear(6, 3))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -0.5 * gradient


@stacked
class OwnGradients(Base):
    """What looks like a trap, and is all in the tensor operations."""

    def make(self):
        self.register_buffer("seen", torch.zeros(()))
        self.width = random.uniform(0.5, 1.5)  # another in each fold
        net = super().make()
        net[0].register_forward_hook(lambda layer, inputs, output: output * self.width)
        net[0].bias.register_hook(lambda gradient: 3 * gradient)
        return net

    def training_step(self, batch, _):
        self.seen += 1
        x = batch[0].clone().requires_grad_()
        hidden = self.net[:3](x)
        logits = self.net[3](hidden + Reversed.apply(hidden))
        (slope,) = torch.autograd.grad(logits.sum(), x, create_graph=True)
        with torch.no_grad():
            weight = logits.softmax(1).amax(1) + F.one_hot(batch[1], 3)[:, 0]
        return (
            F.cross_entropy(logits, batch[1], reduction="none") * weight
        ).mean() + slope.square().mean() / self.seen

    def on_after_backward(self):
        self.net[3].bias.grad.mul_(0.1)

    def on_train_batch_end(self, *_):
        self.net[0].weight.data.clamp_(-0.3, 0.3)


@stacked
class MadeInSetup(Base):
    def make(self):
        return None

    def setup(self, stage):
        self.net = self.net or super().make()


@stacked
class WithMemory(Base):
    def make(self):
        return nn.ModuleList([nn.LSTM(2, 5, batch_first=True), nn.Dropout(self.dropout), nn.Linear(5, 3)])

    def forward(self, x):
        recurrent, dropout, head = self.net
        return head(dropout(recurrent(x.view(-1, 3, 2))[0][:, -1]))


@stacked
class LoggingNumbers(Base):
    def validation_step(self, batch, _):
        self.log("val_loss", self.loss(batch).item())


@stacked
class Sampling(Base):
    def training_step(self, batch, _):
        drawn = torch.distributions.Normal(self(batch[0]), 0.1).rsample()
        return F.cross_entropy(drawn, batch[1])


@alone("changes 'steps'")
class Counting(Base):
    steps = 0

    def training_step(self, batch, _):
        self.steps += 1
        return self.loss(batch) / self.steps


TALLY = {"steps": 0}


@alone("changes 'steps'")
class CountingOutside(Base):
    def setup(self, stage):
        TALLY["steps"] *= stage != "fit"

    def training_step(self, batch, _):
        TALLY["steps"] += 1
        return self.loss(batch) / TALLY["steps"]


@alone("changes 'calls'")
class CountingInAClosure(Base):
    def make(self):
        calls = 0

        def weight():
            nonlocal calls
            calls += 1
            return 1 / calls

        self.weight = weight
        return super().make()

    def training_step(self, batch, _):
        return self.loss(batch) * self.weight()


@alone("reads 'steps', a count")
class CountingByIterator(Base):
    def make(self):
        self.steps = itertools.count(1)
        return super().make()

    def training_step(self, batch, _):
        return self.loss(batch) / next(self.steps)


@alone("changes 'losses'")
class Remembering(Base):
    def make(self):
        self.losses = []
        return super().make()

    def training_step(self, batch, _):
        loss = self.loss(batch)
        self.losses.append(loss.detach())
        return loss / torch.stack(self.losses).mean()


@alone("changes 'mean'")
class Rebinding(Base):
    def make(self):
        self.register_buffer("mean", torch.ones(()))
        return super().make()

    def training_step(self, batch, _):
        loss = self.loss(batch)
        self.mean = 0.5 * self.mean + loss.detach()
        return loss * self.mean


@alone("reads the Trainer")
class WarmingUp(Base):
    def training_step(self, batch, _):
        try:
            return self.loss(batch) * (0.01 if self.current_epoch < 2 else 1)
        except Exception:
            return self.loss(batch)


@alone("reads batch_idx")
class Skipping(Base):
    def training_step(self, batch, batch_idx):
        return None if batch_idx % 3 == 2 else self.loss(batch)


@alone("reads a tensor's value")
class Branching(Base):
    def training_step(self, batch, _):
        loss = self.loss(batch)
        return loss if loss > 0.9 else -loss


@alone("reads a tensor's value")
class BranchingLate(Base):
    def training_step(self, batch, _):
        loss = self.loss(batch)
        return loss if len(batch[0]) == 16 else loss * loss.item()


@alone("reads a tensor's value")
class Rewrapping(Base):
    def training_step(self, batch, _):
        loss = self.loss(batch)
        return loss / torch.tensor([loss.detach(), 1.0]).sum()


@alone("shape depends on values")
class Masking(Base):
    def training_step(self, batch, _):
        x, y = batch
        return self.loss((x[x[:, 0] > -1], y[x[:, 0] > -1]))


@alone("random")
class Tossing(Base):
    def training_step(self, batch, _):
        return self.loss(batch) * random.random()


@alone("random numbers outside torch")
class Mixing(Base):
    def training_step(self, batch, _):
        share = np.random.beta(2, 2)
        return self.loss((share * batch[0] + (1 - share) * batch[0].flip(0), batch[1]))


@alone("calls time()")
class Clocked(Base):
    def training_step(self, batch, _):
        return self.loss(batch) * (time.time() > 0)


@alone("overrides on_train_epoch_start")
class Unfreezing(Base):
    def on_train_epoch_start(self):
        self.net[0].requires_grad_(self.current_epoch > 1)


@alone("has callbacks")
class WithCallback(Base):
    class Halving(Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.optimizers[0].param_groups[0]["lr"] /= 2

    def configure_callbacks(self):
        return self.Halving()


@alone("differ from fold to fold")
class MomentumByChance(Base):
    def configure_optimizers(self):
        return optim.SGD(self.parameters(), self.lr, momentum=self.net[0].weight[0, 0].abs().item())


@alone("Adafactor")
class Factored(Base):
    def configure_optimizers(self):
        return optim.Adafactor(self.parameters(), self.lr)


@alone("Signed")
class OwnOptimizer(Base):
    class Signed(optim.SGD):
        def step(self, closure):
            return super().step(
                lambda: [closure(), *(p.grad.sign_() for p in self.param_groups[0]["params"])][0]
            )

    def configure_optimizers(self):
        return self.Signed(self.parameters(), self.lr)


@alone("has a schedule that reads a tensor")
class ScheduledByWeights(Base):
    def configure_optimizers(self):
        optimizer = optim.SGD(self.parameters(), self.lr)
        return [optimizer], [lr_scheduler.LambdaLR(optimizer, lambda _: self.net[0].weight.norm().item())]


@alone("its own optimization")
class Manual(Base):
    def make(self):
        self.automatic_optimization = False
        return super().make()

    def training_step(self, batch, _):
        for _ in range(2):
            self.optimizers().zero_grad()
            self.manual_backward(self.loss(batch))
            self.optimizers().step()


@alone("Checkpointed.training_step")
class Checkpointed(Base):
    def forward(self, x):
        return checkpoint(self.net, x, use_reentrant=False)


@alone("sets a")
class Replacing(Base):
    def training_step(self, batch, _):
        self.net[0].weight.data = self.net[0].weight.data * 0.9
        return self.loss(batch)


@alone("lazy layers")
class Lazy(Base):
    def make(self):
        return nn.LazyLinear(3)


@alone("reads a tensor's value")
class CatchingAll(Base):
    def training_step(self, batch, _):
        loss = self.loss(batch)
        try:
            return loss * (2 if loss < 0.9 else 1)
        except BaseException:
            return loss


@alone("reads a tensor")
class ScheduledLate(Base):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        weight = self.net[0].weight
        schedule = lr_scheduler.LambdaLR(optimizer, lambda n: 1 if n < 2 else weight.abs().mean().item())
        return [optimizer], [schedule]


@alone("too large to gain")
class Large(Base):
    def make(self):
        images = nn.Unflatten(1, (6, 1, 1)), nn.Upsample(64), nn.Conv2d(6, 16, 1), nn.ReLU()
        return nn.Sequential(*images, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3))
