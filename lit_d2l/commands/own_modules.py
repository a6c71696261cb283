"""Scores and predictions of a user's stored module, through its own steps and loaders."""

import collections
import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden

from lit_d2l.commands.model_files import StoredModel
from lit_d2l.data.base import RowsDataModule
from lit_d2l.errors import require
from lit_d2l.selection.custom import in_target_units, scoring_trainer
from lit_d2l.selection.result import numbered_columns
from lit_d2l.selection.training import quiet


def _each_fold(stored: StoredModel, input: Any, hook: str) -> Iterator[tuple[Any, Any]]:
    """Each fold's copy of a user's module, with the data module that feeds it."""
    require(input is None, f"--input is for built-in models; a module of your own reads its {hook}")
    data = stored.job.data
    for fold, module in enumerate(stored.modules()):
        if isinstance(data, RowsDataModule):
            feed = copy.copy(data)
            feed.statistics = {name: tensor[fold : fold + 1] for name, tensor in data.statistics.items()}
        else:
            feed = data.owner
            require(feed is not None and is_overridden(hook, feed), f"the data module has no {hook}; add one")
        yield module, None if isinstance(feed, torch.nn.Module) else feed


def test_scores(stored: StoredModel, input: Any) -> dict[str, Any]:
    logged = collections.defaultdict(list)
    for module, feed in _each_fold(stored, input, "test_dataloader"):
        require(is_overridden("test_step", module), f"{type(module).__name__} has no test_step; add one")
        with quiet():
            for scores in scoring_trainer(stored.job).test(module, datamodule=feed, verbose=False):
                for name, value in scores.items():
                    logged[name].append(value)
    is_average = "fold_state_dicts" in stored.checkpoint
    notes = ["Each score is the mean of the fold models' own scores."] if is_average else []
    return {**{name: float(np.mean(values)) for name, values in logged.items()}, "notes": notes}


def _predict_inputs(module: Any, batch: Any, batch_idx: int = 0) -> Any:
    return module(batch[0] if isinstance(batch, list | tuple) else batch)


def predictions(stored: StoredModel, input: Any) -> pd.DataFrame:
    by_fold = []
    for module, feed in _each_fold(stored, input, "predict_dataloader"):
        if not is_overridden("predict_step", module):  # Lightning's own would hand forward the targets too
            module.predict_step = partial(_predict_inputs, module)
        with quiet():
            batches: Any = scoring_trainer(stored.job).predict(module, datamodule=feed)
        require(
            all(isinstance(batch, torch.Tensor) for batch in batches), "predict_step must return a tensor"
        )
        outputs = torch.cat([batch.reshape(len(batch), -1) for batch in batches]).cpu()
        is_scaled = isinstance(feed, RowsDataModule) and not feed.classes
        by_fold.append(in_target_units(feed, outputs.double()) if is_scaled else outputs)
    stacked = torch.stack(by_fold)
    # Whole numbers are labels, which take a vote.
    return numbered_columns(
        "prediction", stacked.double().mean(0) if stacked.is_floating_point() else stacked.mode(0).values
    )
