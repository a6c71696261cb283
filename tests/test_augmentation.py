"""A random training transform reaches the rows that train, and not those that are scored or watched."""

import numpy as np
import pytest
import torch
from lightning import LightningDataModule
from own import Net, line
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, default_collate

from lit_d2l import cross_validate

TRAIN, OTHER = line(40), line(40, seed=1)
NOTE = "change at every reading"


def jitter(x):
    return x + torch.randn(x.shape)


def sometimes(x):
    return -x if np.random.random() < 0.1 else x


def jittered_batch(rows):
    x, y = default_collate(rows)
    return [jitter(x), y]


class Rows(Dataset):
    def __init__(self, rows, transform=None, train=False):
        self.rows, self.transform, self.train = rows, transform, train

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, n):
        x, y = self.rows[n]
        x = x if self.transform is None else self.transform(x)
        return jitter(x) if self.train else x, y


class ChoosesRows(Rows):
    def __getitem__(self, n):
        return (jitter(TRAIN[n][0]), TRAIN[n][1]) if self.train else OTHER[n]


class Loaders(LightningDataModule):
    def __init__(self, train, validation, collate=None):
        super().__init__()
        self.train_dataloader = lambda: DataLoader(train, 8, collate_fn=collate)
        self.val_dataloader = lambda: DataLoader(validation, 8)


HALVES = [Subset(TRAIN, range(start, start + 20)) for start in (0, 20)]
STYLES = {
    "transform": Loaders(Rows(TRAIN, jitter), Rows(OTHER, torch.clone)),
    "rare transform": Loaders(Rows(TRAIN, sometimes), Rows(OTHER)),
    "subsets": Loaders(Subset(Rows(TRAIN, jitter), range(40)), Subset(Rows(TRAIN), [0])),
    "switch": Loaders(Rows(TRAIN, train=True), Rows(OTHER)),
    "wrapper": Loaders(Rows(TRAIN, jitter), OTHER),
    "joined": Loaders(ConcatDataset([Rows(half, jitter) for half in HALVES]), Rows(OTHER)),
    "collate": Loaders(TRAIN, OTHER, jittered_batch),
}


def run(data, stack=True):
    return cross_validate(Net, data, 2, stack=stack, early_stopping=2, trainer={"max_epochs": 2})


@pytest.mark.parametrize(("style", "stack"), [*((style, True) for style in STYLES), ("transform", False)])
def test_rows_are_scored_as_the_validation_loader_reads_its_own(style, stack):
    result, (x, y) = run(STYLES[style], stack), TRAIN.tensors
    for member, fold in zip(result.outcome.members, result.folds, strict=True):
        errors = (member.model.module(x) - y).detach().square().numpy()
        assert fold["val_loss"] == pytest.approx(errors[member.split.scored].mean(), rel=1e-4)
        assert min(member.curves["val_loss"]) == pytest.approx(errors[member.split.watch].mean(), rel=1e-4)
    assert result.mean["val_loss"] != run(Loaders(TRAIN, OTHER), stack).mean["val_loss"]
    assert NOTE not in str(result.notes)


@pytest.mark.parametrize(
    "data", [Rows(TRAIN, jitter), Loaders(ChoosesRows(TRAIN, train=True), ChoosesRows(OTHER))]
)
def test_where_no_evaluation_transform_is_known_the_result_says_so(data):
    result = run(data)
    np.testing.assert_array_equal(result.oof["target"], TRAIN.tensors[1][:, 0])
    assert NOTE in str(result.notes)
