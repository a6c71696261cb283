"""`cross_validate` and `tune` on modules as users write them, against a loop of bare Trainers.

    python benchmarks/own_modules.py [--device cuda] [--only mlp ...]

The Trainers validate after each epoch, and have no logger, checkpoints or progress bar. Each figure is the
best of three turns. For a search, theirs is one trial's five folds times 32.
"""

import argparse
import logging
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightning
import pandas as pd
import torch
import torchmetrics
from sklearn.model_selection import KFold
from timing import race
from torch import Tensor, nn, optim
from torch.utils.data import DataLoader, Subset, TensorDataset

import lit_d2l

ROWS, BATCH_SIZE, TRIALS = 2000, 32, 32
SPACE = {
    "model.lr": {"low": 1e-4, "high": 1e-2, "log": True},
    "model.decay": {"low": 1e-6, "high": 1e-2, "log": True},
    "model.dropout": {"low": 0.0, "high": 0.5},
}


class MLP(lightning.LightningModule):
    def __init__(self, lr: float = 1e-3, decay: float = 1e-4, dropout: float = 0.2) -> None:
        super().__init__()
        self.lr, self.decay, self.net = lr, decay, nn.Sequential(*self.layers(nn.Dropout(dropout)))

    def layers(self, dropout: nn.Module) -> list[nn.Module]:
        return [nn.Linear(50, 64), nn.ReLU(), dropout, nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3)]

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)

    def training_step(self, batch: Any) -> Tensor:
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Any) -> None:
        self.log("val_loss", nn.functional.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self) -> optim.Optimizer:
        return optim.Adam(self.parameters(), self.lr, weight_decay=self.decay)


class Measured(MLP):
    def __init__(self, lr: float = 1e-3, decay: float = 1e-4, dropout: float = 0.2) -> None:
        super().__init__(lr, decay, dropout)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def validation_step(self, batch: Any) -> None:
        logits = self(batch[0])
        self.accuracy.update(logits, batch[1])
        self.log_dict({"val_loss": nn.functional.cross_entropy(logits, batch[1]), "val_acc": self.accuracy})


class Embedded(MLP):
    def layers(self, dropout: nn.Module) -> list[nn.Module]:
        return [nn.Embedding(100, 8), nn.Flatten(), nn.Linear(48, 64), nn.ReLU(), dropout, nn.Linear(64, 3)]


class Convolved(MLP):
    def layers(self, dropout: nn.Module) -> list[nn.Module]:
        blocks = [[nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for a, b in ((1, 8), (8, 16))]
        return [*blocks[0], *blocks[1], nn.Flatten(), dropout, nn.Linear(16 * 49, 3)]


class Attending(MLP):
    def layers(self, dropout: nn.Module) -> list[nn.Module]:
        encoder = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.1, batch_first=True)
        return [nn.Embedding(100, 32), encoder, nn.Flatten(), dropout, nn.Linear(6 * 32, 3)]


class Wide(MLP):
    """Too large to gain from a stack."""

    def layers(self, dropout: nn.Module) -> list[nn.Module]:
        return [nn.Linear(50, 1024), nn.ReLU(), dropout, nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 3)]


class Unstackable(MLP):
    def training_step(self, batch: Any) -> Tensor:
        return super().training_step(batch) * min(1, (self.current_epoch + 1) / 3)


@dataclass
class Case:
    module: type
    x: Tensor
    epochs: int = 20
    is_search: bool = False
    as_rows: bool = False

    @property
    def data(self) -> Any:
        tensors = TensorDataset(self.x, (self.x.flatten(1)[:, :3].float()).argmax(1))
        return list(tensors) if self.as_rows else tensors


NUMBERS, TOKENS = torch.randn(ROWS, 50), torch.randint(100, (ROWS, 6))
CASES = {
    "mlp": Case(MLP, NUMBERS),
    "mlp on a list of rows": Case(MLP, NUMBERS, as_rows=True),
    "mlp with torchmetrics": Case(Measured, NUMBERS),
    "embedding": Case(Embedded, TOKENS),
    "mlp, 32 trials": Case(MLP, NUMBERS, is_search=True),
    "embedding, 32 trials": Case(Embedded, TOKENS, is_search=True),
    "cnn": Case(Convolved, torch.randn(ROWS, 1, 28, 28), epochs=5),
    "transformer": Case(Attending, TOKENS, epochs=5),
    "wide mlp": Case(Wide, NUMBERS, epochs=3),
    "unstackable": Case(Unstackable, NUMBERS),
    "unstackable on a list of rows": Case(Unstackable, NUMBERS, as_rows=True),
}


def ours(case: Case, data: Any, flags: dict[str, Any]) -> None:
    run = (
        partial(lit_d2l.tune, space=SPACE, trials=TRIALS, prune=False)
        if case.is_search
        else lit_d2l.cross_validate
    )
    result = run(case.module, data, batch_size=BATCH_SIZE, trainer=flags)
    assert result.metrics["stacked"] == (case.module is not Unstackable), result.notes


def theirs(case: Case, data: Any, flags: dict[str, Any]) -> None:
    for train, scored in KFold(5, shuffle=True).split(range(ROWS)):
        trainer = lightning.Trainer(
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            **flags,
        )
        parts = Subset(data, train.tolist()), Subset(data, scored.tolist())
        trainer.fit(
            case.module(), DataLoader(parts[0], BATCH_SIZE, shuffle=True), DataLoader(parts[1], BATCH_SIZE)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    table = {}
    for name in args.only:
        case = CASES[name]
        flags = {
            "max_epochs": case.epochs,
            "accelerator": args.device,
            "devices": 1,
            "enable_progress_bar": False,
        }
        seconds = race(**{run.__name__: partial(run, case, case.data, flags) for run in (ours, theirs)})
        table[name] = seconds * [1, TRIALS if case.is_search else 1]
    frame = pd.DataFrame(table).T
    print(frame.assign(ratio=frame["theirs"] / frame["ours"]).round(2).to_string())


if __name__ == "__main__":
    main()
