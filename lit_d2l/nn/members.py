"""Who is in a stack. Every tensor of a stacked net has one first axis of members: folds × trials."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lit_d2l.nn.draws import Purpose, derive_seed

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Members:
    """The members of a stack. Member `f * len(trials) + t` is trial `t` on fold `f`.

    Attributes:
        seed: With a fold's number, decides everything random about its members.
        folds: The number of each fold.
        trials: The settings of each trial. A module that blends variants lists each as a trial.
        variants: How many consecutive trials are variants of one model.
    """

    seed: int
    folds: Sequence[int]
    trials: Sequence[Settings]
    variants: int = 1

    def __len__(self) -> int:
        return len(self.folds) * len(self.trials)

    @property
    def shared(self) -> Settings:
        """For reading the settings that the whole stack has in common."""
        return self.trials[0]

    def numbers(self, setting: str | Callable[[Settings], float]) -> Tensor:
        """Each member's value of a setting, as float64 `(members, 1, 1)`."""
        values = [trial[setting] if isinstance(setting, str) else setting(trial) for trial in self.trials]
        return torch.tensor(values * len(self.folds), dtype=torch.float64).view(-1, 1, 1)

    def draw(self, name: str, fill: Callable[[torch.Generator], Tensor]) -> Tensor:
        """Stack one random tensor per member.

        A fold's trials start from the same draw, so that they differ by their settings and not by luck,
        and a trial gives the same result in any stack. Variants start apart, as a blend gains from that.
        """
        starts = torch.stack([fill(generator) for generator in self._generators(name)])
        by_fold = starts.unflatten(0, (len(self.folds), 1, self.variants))
        return by_fold.repeat_interleave(len(self.trials) // self.variants, dim=1).flatten(0, 2)

    def _generators(self, name: str) -> Iterator[torch.Generator]:
        generator = torch.Generator()
        for fold in self.folds:
            for variant in range(self.variants):
                yield generator.manual_seed(
                    derive_seed(self.seed, Purpose.WEIGHTS, fold, variant, *name.encode())
                )


def spread(by_fold: Tensor, members: int) -> Tensor:
    """Repeat each fold's slice for its trials: `(folds, ...)` to `(members, ...)`."""
    folds = by_fold.shape[0]
    return by_fold if folds == members else by_fold.repeat_interleave(members // folds, dim=0)


def member_norms(tensors: Sequence[Tensor]) -> Tensor:
    """Each member's Euclidean norm over all of `tensors`, as `(members, 1, 1)`."""
    norms = [torch.linalg.vector_norm(tensor, dim=(1, 2), keepdim=True) for tensor in tensors]
    return norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms), dim=0)
