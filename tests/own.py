"""A module and a data module as a user would write them."""

import torch
from lightning import LightningDataModule, LightningModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def line(rows=120, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, 3, generator=generator)
    noise = 0.1 * torch.randn(rows, 1, generator=generator)
    return TensorDataset(x, x @ torch.tensor([[1.0], [-2.0], [0.5]]) + noise)


class Net(LightningModule):
    def __init__(self, lr: float = 0.05, hidden: int = 8, dropout: float = 0.0, inputs: int = 3):
        super().__init__()
        self.lr, self.example_input_array = lr, torch.zeros(1, inputs)
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.Dropout(dropout), nn.Linear(hidden, 1))

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, _):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("val_loss", self.training_step(batch, _))

    def test_step(self, batch, _):
        self.log("test_loss", self.training_step(batch, _))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


class Lines(LightningDataModule):
    def __init__(self, batch_size: int = 16, scale: float = 1.0):
        super().__init__()
        self.batch_size, self.scale = batch_size, scale

    def _loader(self, rows, seed):
        x, y = line(rows, seed).tensors
        return DataLoader(TensorDataset(x * self.scale, y), batch_size=self.batch_size)

    def train_dataloader(self):
        return self._loader(120, 0)

    def val_dataloader(self):
        return self._loader(41, 1)

    def test_dataloader(self):
        return self._loader(23, 2)

    predict_dataloader = test_dataloader
