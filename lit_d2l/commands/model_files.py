"""Writing `model.ckpt`, and opening it again without running anything that it names."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import torch

from lit_d2l.blueprint import Blueprint
from lit_d2l.commands.trust import BUILT_IN, require_harmless
from lit_d2l.data.base import RowsDataModule
from lit_d2l.data.scaling import stack_tensors
from lit_d2l.data.table import TableDataModule
from lit_d2l.errors import UsageError, require
from lit_d2l.plain import describe
from lit_d2l.selection.checkpoints import HEADER, read_checkpoint, write_checkpoint
from lit_d2l.selection.job import Job
from lit_d2l.selection.predictor import Predictor
from lit_d2l.selection.result import Average, Result
from lit_d2l.selection.unseen import row_hashes


def write_model(path: Path, result: Result, header: dict[str, Any]) -> None:
    job, fits = result.delivered.job, result.delivered.fits
    config = job.config()
    checkpoint: dict[str, Any] = {
        "pytorch-lightning_version": lightning.__version__,
        "hyper_parameters": config["model"]["init_args"],
    }
    if job.is_stacked:
        checkpoint["state_dict"] = result.model.module.state_dict()
    else:
        states = [{name: tensor[0] for name, tensor in fit.weights.items()} for fit in fits]
        checkpoint |= {"state_dict": states[0]} if len(states) == 1 else {"fold_state_dicts": states}
    if isinstance(job.data, RowsDataModule):
        data = job.data.feeding([fit.split for fit in fits], "stack")
        data.statistics = stack_tensors([fit.statistics for fit in fits])
        checkpoint[type(data).__qualname__] = data.state_dict()
    if isinstance(job.data, TableDataModule):
        checkpoint["seen_rows"] = torch.from_numpy(row_hashes(job.data.rows))
    about = {"config": {**header["config"], **config}, "scores": describe(result.mean), "notes": result.notes}
    write_checkpoint(path, checkpoint, {**header, **about})


@dataclass
class StoredModel:
    """An opened checkpoint, and the job that it came from."""

    path: Path
    checkpoint: dict[str, Any]
    job: Job

    @property
    def header(self) -> dict[str, Any]:
        return self.checkpoint[HEADER]

    def modules(self) -> list[Any]:
        """The stack; for a user's module, a copy for each fold."""
        states = self.checkpoint.get("fold_state_dicts") or [self.checkpoint["state_dict"]]
        modules = [self.job.model.build().eval() for _ in states]
        for module, state in zip(modules, states, strict=True):
            try:
                module.load_state_dict(state)
            except RuntimeError as error:
                raise UsageError(
                    f"the weights in {self.path} do not fit the model's settings; leave out the --model flags"
                ) from error
        return modules

    def model(self) -> Any:
        modules = self.modules()
        if self.job.is_stacked:
            return Predictor(modules[0], self.job.data, self.job.data.statistics)
        return modules[0] if len(modules) == 1 else Average(modules)


def open_model(
    path: str | Path,
    model: Any = None,
    data: Any = None,
    trainer: Any = None,
    trust: bool = False,
    needs_data: bool = True,
) -> StoredModel:
    """`model` and `data` stand in for the stored ones; as dicts, they change some of their settings.

    Without `needs_data`, a data module of the user's own is left unopened.
    """
    checkpoint = read_checkpoint(path)
    header = checkpoint[HEADER]
    require(
        "scores" in header or (header.get("command") == "fit" and "state_dict" in checkpoint),
        f"{path} holds a run in progress, not its model; use the run's model.ckpt",
    )
    config = header["config"]
    halves = []
    for section, given in (("model", model), ("data", data)):
        stored = config[section]
        if section == "data" and not needs_data and (stored or {}).get("class_path") not in BUILT_IN:
            stored = stored if (trust or given) and "init_args" in (stored or {}) else None
        if stored is None or not (given is None or isinstance(given, Mapping | type)):
            halves.append(given)
            continue
        if not isinstance(given, type) and not trust:
            require_harmless({section: stored}, path)
        require("init_args" in stored, f"{path} cannot rebuild its {section}; pass {section}= as in training")
        factory = given if isinstance(given, type) else _imported(stored["class_path"])
        halves.append(
            Blueprint(factory, {**stored["init_args"], **(given if isinstance(given, Mapping) else {})})
        )
    job = Job.of(halves[0], halves[1], trainer, seed=config["seed_everything"])
    if isinstance(job.data, RowsDataModule):
        name = type(job.data).__qualname__
        require(name in checkpoint, f"{path} was not trained on a {name}; leave out --data")
        job.data.load_state_dict(checkpoint[name])
    return StoredModel(Path(path), checkpoint, job)


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot import {name}; make it importable, or pass the class itself") from error


def load(path: str | Path, model: Any = None, data: Any = None, trust: bool = False) -> Any:
    """Open a run's `model.ckpt` for prediction. No training data is needed.

    Args:
        path: The checkpoint.
        model: The class of a module of your own, or a dict of settings to change.
        data: A dict of the data module's settings to change, such as `{"cutoff": 0.3}`.
        trust: Import whichever classes the file names.

    Returns:
        A `Predictor`, whose `predict` takes a DataFrame or a file. For a module of your own, that
        module, or the average of one for each fold.
    """
    return open_model(path, model, data, trust=trust, needs_data=False).model()
