"""Makes a user's module draw the same random numbers in a resumed run as in an unbroken one."""

from typing import Any

from lightning import Callback, Trainer

from lit_d2l.seeding import seed_globally


class Reseed(Callback):
    """Seeds the global generators anew for each epoch, since checkpoints hold no random state."""

    def __init__(self, seed: int, number: int) -> None:
        self._seed, self._number = seed, number

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        seed_globally(self._seed, self._number, trainer.current_epoch + 1, trainer.global_rank)
