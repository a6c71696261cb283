"""The benchmark's workloads as people write them without lit-d2l. Prints the seconds and the score as JSON.

    python benchmarks/speed_peers.py PEER WORKLOAD [DEVICE]

The seconds cover reading the data, training, and a validation pass after each epoch; not the imports.
"""

import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import lightning
import numpy as np
import pandas as pd
import skorch.helper
import torch
import torch._dynamo  # an optimizer's first step would import it on the clock
from PIL import Image
from sklearn.model_selection import KFold
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.transforms.functional import to_tensor

from lit_d2l.data import hub
from lit_d2l.data.fashion_files import read_fashion_mnist


@dataclass
class Work:
    net: nn.Module
    train: Any
    validation: Any
    batch_size: int
    epochs: int
    settings: dict[str, float]
    optimizer: type = torch.optim.SGD
    loss: type = nn.MSELoss
    score: Callable[[Tensor, Tensor], Tensor] = field(default=nn.functional.mse_loss)

    def new_optimizer(self) -> torch.optim.Optimizer:
        return self.optimizer(self.net.parameters(), **self.settings, fused=PEER == "tight" or None)

    def loaders(self) -> tuple[DataLoader, DataLoader]:
        return DataLoader(self.train, self.batch_size, shuffle=True), DataLoader(
            self.validation, self.batch_size
        )

    @torch.no_grad()
    def scored(self, batches: Iterable[Any]) -> float:
        self.net.eval().to(DEVICE)
        outputs, targets = zip(*((self.net(x.to(DEVICE)), y.to(DEVICE)) for x, y in batches), strict=True)
        return self.score(torch.cat(outputs), torch.cat(targets)).item()


def halves(x: Tensor, y: Tensor, training_rows: int) -> tuple[TensorDataset, TensorDataset]:
    return TensorDataset(x[:training_rows], y[:training_rows]), TensorDataset(
        x[training_rows:], y[training_rows:]
    )


def polynomial() -> Iterator[Work]:
    x = torch.randn(200, 1) ** torch.arange(4) / torch.tensor([1, 1, 2, 6])
    y = torch.normal(x @ torch.tensor([5, 1.2, -3.4, 5.6]), 0.1)[:, None]
    yield Work(nn.Linear(4, 1, bias=False), *halves(x, y, 100), 10, 400, {"lr": 0.01})


def weight_decay() -> Iterator[Work]:
    x, net = torch.randn(120, 200), nn.Linear(200, 1)
    net.weight.data.normal_()
    y = torch.normal(x.sum(1, keepdim=True) / 100 + 0.05, 0.01)
    yield Work(net, *halves(x, y, 20), 5, 100, {"lr": 0.003, "weight_decay": 3})


def house() -> Iterator[Work]:
    frame = pd.read_csv(
        hub.fetch("kaggle_house_train"), index_col="Id", keep_default_na=False, na_values="NA"
    )
    y = torch.tensor(frame.pop("SalePrice").to_numpy(np.float32))[:, None]
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = numbers.sub(numbers.mean()).div(numbers.std()).fillna(0)
    x = torch.tensor(pd.get_dummies(frame, dummy_na=True).to_numpy(np.float32))

    def log_rmse(output: Tensor, price: Tensor) -> Tensor:
        return (output.clamp(min=1) / price).log().square().mean().sqrt()

    for parts in KFold(5, shuffle=True, random_state=0).split(x):
        train, validation = (TensorDataset(x[rows], y[rows]) for rows in parts)
        yield Work(
            nn.Linear(x.shape[1], 1), train, validation, 64, 100, {"lr": 5}, torch.optim.Adam, score=log_rmse
        )


class Pictures(Dataset):
    """Converts one image at a time, as torchvision's data sets do."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return to_tensor(Image.fromarray(self.images[row])), int(self.labels[row])


def dropout() -> Iterator[Work]:
    images, labels = read_fashion_mnist("train")
    parts: tuple[Any, ...] = tuple(Pictures(images[part], labels[part]) for part in np.s_[:54_000, 54_000:])
    if PEER in ("tight", "skorch"):
        parts = halves(torch.from_numpy(images) / 255, torch.from_numpy(labels), 54_000)
    linears = [nn.Linear(784, 256), nn.Linear(256, 256), nn.Linear(256, 10)]
    net = nn.Sequential(nn.Flatten())
    for linear, rate in zip(linears, (0.2, 0.5, None), strict=True):
        nn.init.xavier_uniform_(linear.weight)
        net.extend([linear, nn.ReLU(), nn.Dropout(rate)] if rate else [linear])

    def accuracy(output: Tensor, label: Tensor) -> Tensor:
        return output.argmax(1).eq(label).double().mean()

    yield Work(net, *parts, 256, 10, {"lr": 0.5}, loss=nn.CrossEntropyLoss, score=accuracy)


def _loop(work: Work, training: Callable[[], Iterable[Any]], validation: Iterable[Any]) -> float:
    work.net.to(DEVICE)
    optimizer, loss, scores = work.new_optimizer(), work.loss(), []
    for _ in range(work.epochs):
        work.net.train()
        for x, y in training():
            optimizer.zero_grad()
            loss(work.net(x), y).backward()
            optimizer.step()
        scores.append(work.scored(validation))
    return scores[-1]


def tight(work: Work) -> float:
    """Tensors that stay on the device, with a fused optimizer, no DataLoader and no logging."""
    x, y = (tensor.to(DEVICE) for tensor in work.train.tensors)

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(x), device=DEVICE).split(work.batch_size):
            yield x.index_select(0, rows), y.index_select(0, rows)

    return _loop(work, batches, [[tensor.to(DEVICE) for tensor in work.validation.tensors]])


def loader(work: Work) -> float:
    train = work.loaders()[0]
    return _loop(
        work, lambda: ((x.to(DEVICE), y.to(DEVICE)) for x, y in train), DataLoader(work.validation, 256)
    )


def with_skorch(work: Work) -> float:
    skorch.NeuralNet(
        work.net,
        criterion=work.loss,
        optimizer=work.optimizer,
        batch_size=work.batch_size,
        max_epochs=work.epochs,
        train_split=skorch.helper.predefined_split(work.validation),
        iterator_train__shuffle=True,
        device=DEVICE,
        verbose=0,
        **{f"optimizer__{name}": value for name, value in work.settings.items()},
    ).fit(work.train)
    return work.scored(DataLoader(work.validation, 256))


class Ordinary(lightning.LightningModule):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work, self.net, self.loss = work, work.net, work.loss()

    def training_step(self, batch: Any) -> Tensor:
        loss = self.loss(self.net(batch[0]), batch[1])
        self.log("train/loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch: Any) -> None:
        self.log("val/score", self.work.score(self.net(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.work.new_optimizer()


def with_lightning(work: Work) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            accelerator=DEVICE, devices=1, max_epochs=work.epochs, default_root_dir=folder
        )
        trainer.fit(Ordinary(work), *work.loaders())
    return work.scored(DataLoader(work.validation, 256))


PEERS = {"tight": tight, "loader": loader, "skorch": with_skorch, "lightning": with_lightning}
WORKLOADS = {workload.__name__: workload for workload in (polynomial, weight_decay, house, dropout)}

if __name__ == "__main__":
    PEER, workload, DEVICE = [*sys.argv[1:], "cpu"][:3]
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.zeros(1, device=DEVICE)
    started = time.perf_counter()
    score = np.mean([PEERS[PEER](work) for work in WORKLOADS[workload]()])
    print("\n" + json.dumps({"seconds": time.perf_counter() - started, "score": score}))
