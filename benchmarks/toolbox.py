"""What each tool costs in lit-d2l and in a tight loop.

    python benchmarks/toolbox.py

The net is 784-256-256-10, for two epochs of Fashion-MNIST. Each figure is the best of three turns.
"""

import logging
import warnings
from functools import partial
from typing import Any

import pandas as pd
import torch
from timing import race
from torch import nn, optim
from torchvision.transforms import v2

import lit_d2l

EPOCHS = 2
OPTIMIZERS = {
    "sgd": optim.SGD,
    "adagrad": optim.Adagrad,
    "rmsprop": optim.RMSprop,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
}
TOOLS: dict[str, dict[str, Any]] = {
    **{name: {"optimizer": name} for name in OPTIMIZERS},
    "batch norm": {"batch_norm": True},
    "clipping": {"clip": 1.0},
    "augmentation": {"augment": True},
}
IMAGES = lit_d2l.FashionMNISTDataModule()


def ours(clip: float | None = None, augment: bool = False, **settings: Any) -> None:
    data = IMAGES.varied(flip=augment, shift=2 * augment, erase=0.5 * augment)
    trainer = {
        "max_epochs": EPOCHS,
        "gradient_clip_val": clip,
        "enable_progress_bar": False,
        "accelerator": "cpu",
    }
    lit_d2l.fit(
        lit_d2l.DropoutMLP(lr=1e-3, dropout=0, **settings), data, trainer=trainer, early_stopping=None
    )


def loop(
    optimizer: str = "sgd", batch_norm: bool = False, clip: float | None = None, augment: bool = False
) -> None:
    x, y = IMAGES.rows.x / 255, IMAGES.rows.targets
    net = nn.Sequential(nn.Flatten())
    for inputs in (784, 256):
        net.extend([nn.Linear(inputs, 256), *[nn.BatchNorm1d(256)] * batch_norm, nn.ReLU()])
    net.append(nn.Linear(256, 10))
    fused = {} if optimizer == "rmsprop" else {"fused": True}  # which has none
    update = OPTIMIZERS[optimizer](net.parameters(), lr=1e-3, **fused)
    # One draw for a whole batch, which is less work than our draw for each image.
    change = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(28, padding=2), v2.RandomErasing()])
    for _ in range(EPOCHS):
        net.train()
        for rows in torch.randperm(54_000).split(256):
            images = x.index_select(0, rows)
            update.zero_grad()
            nn.functional.cross_entropy(net(change(images) if augment else images), y[rows]).backward()
            if clip:
                nn.utils.clip_grad_norm_(net.parameters(), clip)
            update.step()
        with torch.no_grad():
            net.eval()(x[54_000:])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    table = {
        name: race(ours=partial(ours, **tool), theirs=partial(loop, **tool)) for name, tool in TOOLS.items()
    }
    frame = pd.DataFrame(table).T
    print(frame.assign(ratio=frame["theirs"] / frame["ours"]).round(2))
