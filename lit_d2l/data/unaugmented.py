"""A user's training rows without their random augmentation, as their validation loader would read them."""

import contextlib
import copy
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils import _pytree as pytree
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

from lit_d2l.digests import digest
from lit_d2l.seeding import seeded

#: Enough to meet a transform that changes one row in ten.
_PROBED_ROWS = 64
_TRANSFORM = re.compile("transform|aug|tfm", re.IGNORECASE)


class Reading(NamedTuple):
    """A way to read the training rows in batches."""

    dataset: Any
    collate: Callable[..., Any]

    def checksums(self, batch_size: int) -> list[int | None]:
        """One for each part of a batch, such as its inputs and its labels; None for a part that is random."""
        rows = range(0, len(self.dataset), 1 + len(self.dataset) // _PROBED_ROWS)

        def read(seed: int) -> list[int]:
            with seeded(seed):
                items = [self.dataset[row] for row in rows]
                batches = [self.collate(items[n : n + batch_size]) for n in range(0, len(items), batch_size)]
            return [digest(parts) for parts in zip(*map(pytree.tree_leaves, batches), strict=False)]

        return [once if once == twice else None for once, twice in zip(read(0), read(1), strict=False)]


def unaugmented(training: Reading, validation: DataLoader[Any], batch_size: int) -> Reading | None:
    """Takes as little from `validation` as makes the rows the same at every reading, if anything does."""
    datasets = itertools.chain([training.dataset], _variants(training.dataset, validation.dataset))
    with contextlib.suppress(Exception):  # a Dataset may refuse to be copied
        for dataset in datasets:
            for collate in (training.collate, validation.collate_fn):
                if _is_steady(Reading(dataset, collate), Reading(training.dataset, collate), batch_size):
                    return Reading(dataset, collate)
    return None


def _is_steady(reading: Reading, training: Reading, batch_size: int) -> bool:
    """A switch such as `train` may choose other rows too, which shows in their number or their labels."""
    try:
        found, labels = reading.checksums(batch_size), {*training.checksums(batch_size)} - {None}
    except Exception:  # the user's code may not work in this mixture
        return False
    return None not in found and labels <= {*found} and len(reading.dataset) == len(training.dataset)


def _variants(own: Any, other: Any) -> Iterator[Any]:
    """Shallow copies of the Dataset `own`, each with its transforms or one other setting as `other` has."""
    other = _whole(other)
    others = getattr(other, "__dict__", {}) if type(own) is type(other) else {}
    settings = {n: v for n, v in others.items() if callable(v) or isinstance(v, int | float | str | None)}
    transforms = {name: value for name, value in others.items() if _TRANSFORM.search(name)}
    for changes in [transforms] * bool(transforms) + [{**transforms, n: v} for n, v in settings.items()]:
        yield _with(own, changes)
    for name, inner in getattr(own, "__dict__", {}).items():
        if isinstance(inner, Dataset):
            yield from (_with(own, {name: each}) for each in _variants(inner, others.get(name, other)))
            if type(own) not in (Subset, type(other)) and type(_whole(inner)) is type(other):
                yield inner  # only training wraps it
    if isinstance(own, ConcatDataset):
        like = others.get("datasets", [other])[0]
        yield _with(own, {"datasets": [next(_variants(inner, like), inner) for inner in own.datasets]})


def _whole(dataset: Any) -> Any:
    return _whole(dataset.dataset) if type(dataset) is Subset else dataset


def _with(dataset: Any, attributes: dict[str, Any]) -> Any:
    changed = copy.copy(dataset)
    vars(changed).update(attributes)
    return changed
