"""The classes of a user's rows, by which folds are stratified."""

from typing import Any

import numpy as np
from torch import Tensor

from lit_d2l.errors import require
from lit_d2l.learners.building import label_path
from lit_d2l.predictors.layout import at
from lit_d2l.recipe import Recipe

_ROWS_IN_A_CLASS = 10


def labels_of(recipe: Recipe, are_needed: bool) -> np.ndarray | None:
    """Unless they are needed, only those that look like classes, and show with no row being read."""
    data = recipe.data
    labels: Any = data.labels_at_hand()
    if isinstance(labels, list):
        path = (1,) if len(labels) == 2 and labels[0] is None else label_path(recipe)
        labels = None if path is None else at(labels, path)
    if labels is None and are_needed:
        path = label_path(recipe)
        require(
            path is not None,
            "cannot tell which part of a row is its class; give the Dataset a `targets` list",
        )
        labels = np.concatenate(
            [at(batch, path) for batch in data.read_rows(np.arange(data.structure.count))]
        )
    if labels is None:
        return None
    labels = np.asarray(
        labels.detach().cpu().double()
        if isinstance(labels, Tensor) and labels.is_floating_point()
        else labels
    )
    is_whole = (
        labels.dtype.kind != "f"
        or np.isin(labels, (0, 1)).all()
        or (are_needed and (labels == labels.round()).all())
    )
    if labels.size != len(labels) or labels.dtype.kind not in "iubf" or not is_whole:
        return None
    classes, codes = np.unique(labels.ravel(), return_inverse=True)
    return codes if are_needed or len(classes) <= len(labels) // _ROWS_IN_A_CLASS else None
