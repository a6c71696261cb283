"""Writing `model.ckpt`, and opening it again without running anything that it names."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch

from lit_d2l.blueprint import Blueprint
from lit_d2l.data.base import RowsDataModule
from lit_d2l.data.scaling import join_folds
from lit_d2l.data.table import TableDataModule
from lit_d2l.errors import Unstackable, UsageError, require
from lit_d2l.estimator_blueprint import imported
from lit_d2l.learners.outcome import Trained
from lit_d2l.own_metric import is_importable
from lit_d2l.plain_values import describe
from lit_d2l.predictors.additions import Additions
from lit_d2l.predictors.average import Predictor, average_of
from lit_d2l.predictors.blend import Blend
from lit_d2l.predictors.layout import Layout
from lit_d2l.predictors.model import Model, checkpoint_of, restore
from lit_d2l.recipe import Recipe
from lit_d2l.runs.trust import BUILT_IN, require_harmless, stored_estimator
from lit_d2l.seeding import seeded
from lit_d2l.selection.result import Result
from lit_d2l.selection.unseen import batch_hashes, trained_hashes
from lit_d2l.stand_in import set_up
from lit_d2l.storage.checkpoints import HEADER, read_checkpoint, write_checkpoint
from lit_d2l.storage.events import MAX_SUB_RUNS
from lit_d2l.storage.format_1 import upgrade_model

#: Of a user's Dataset, whose rows may be costly to read.
_MOST_HASHED_ROWS = 4096


def write_model(path: Path, result: Result, header: dict[str, Any]) -> None:
    """Where the model averages folds, each is written on its own too, into the fold's folder."""
    recipe, members = result.delivered.recipe, result.delivered.members
    config, data = recipe.config(), recipe.data
    about = {"config": {**header["config"], **config}, "scores": describe(result.mean), "notes": result.notes}
    shared: dict[str, Any] = {
        "pytorch-lightning_version": lightning.__version__,
        "layout": dataclasses.asdict(members[0].model.layout),
    }
    if data.task is None:
        rows = np.unique(np.concatenate([member.split.train for member in members]))
        with seeded(recipe.seed):
            hashes = [
                batch_hashes(batch) for batch in data.read_rows(rows[:: 1 + len(rows) // _MOST_HASHED_ROWS])
            ]
        shared |= {
            "seen_batch_rows": torch.from_numpy(np.concatenate(hashes)),
            "data_hooks": bool(data.hook_owner),
        }
    elif data.reads_tables:
        shared["seen_rows"] = torch.from_numpy(trained_hashes(data.rows))

    def write(path: Path, some: Sequence[Trained], **more: Any) -> None:
        folds = [member.model.saved or checkpoint_of(member.model.module) for member in some]
        own = config["model"]["init_args"] or describe(dict(some[0].model.module.hparams))
        checkpoint = {**shared, "hyper_parameters": own, **folds[0], "folds": folds, **more}
        if data.task is not None:
            statistics = join_folds([member.model.statistics or {} for member in some])
            checkpoint[type(data).__qualname__] = data.as_stored(statistics).state_dict()
        write_checkpoint(path, checkpoint, {**header, **about})

    if 1 < len(by_fold := result.delivered.by_fold()) <= MAX_SUB_RUNS:
        for bags in by_fold:
            write(path.parent / f"fold_{bags[0].split.fold}" / path.name, bags)
    write(path, members, blend=result.blend and result.blend.state(), additions=result.additions.state())


@dataclass(eq=False)
class StoredModel:
    """An opened checkpoint, and the recipe that it came from."""

    path: Path
    checkpoint: dict[str, Any]
    recipe: Recipe
    #: The run's own metric, if it may not or cannot be imported.
    unopened_metric: str | None = None
    _predictor: Any = None

    @property
    def header(self) -> dict[str, Any]:
        return self.checkpoint[HEADER]

    def with_own_data(self) -> "StoredModel":
        """Give a built-in data module the scaling and the columns that were stored."""
        if isinstance(data := self.recipe.data, RowsDataModule):
            name, data = type(data).__qualname__, copy.copy(data)
            require(name in self.checkpoint, f"{self.path} was not trained on a {name}; leave out --data")
            data.load_state_dict(self.checkpoint[name])
            self.recipe = dataclasses.replace(self.recipe, data=data)
        return self

    def predictor(self) -> Any:
        if self._predictor is None:
            folds, data = self.checkpoint.get("folds") or upgrade_model(self.checkpoint), self.recipe.data
            models = []
            for n, fold in enumerate(folds):
                statistics = data.task and {name: t[n : n + 1] for name, t in data.statistics.items()}
                with seeded(self.recipe.seed):
                    models.append(Model(self._module(fold, data.as_stored(statistics)), data, statistics))
            layout = (
                Layout(**self.checkpoint["layout"]) if "layout" in self.checkpoint else _layout_of(models[0])
            )
            for model in models:
                model.layout = layout
            blend = self.checkpoint.get("blend")
            self._predictor = average_of(models, blend and Blend.of_state(blend, data.scaling))
            self._predictor.additions = Additions.of_state(self.checkpoint.get("additions", {}))
            if scores := self.header.get("scores"):
                self._predictor.run_scores = {**scores, "notes": self.header.get("notes", [])}
        return self._predictor

    def _module(self, fold: dict[str, Any], data: Any) -> Any:
        module = self.recipe.model.build()
        try:
            if self.recipe.task or not self.recipe.preferences.metrics:  # or its weights tell its sizes
                set_up(module, data, 1, torch.device("cpu"))
        except (Exception, Unstackable) as error:
            if not module.state_dict().keys() >= fold["state_dict"].keys():
                raise UsageError(
                    f"the module's setup fails without its data ({error}); pass data= or add --trust"
                ) from error
        module.trainer = None
        try:
            restore(module, fold)
        except RuntimeError as error:
            raise UsageError(
                f"the weights in {self.path} do not fit the model's settings; leave out the --model flags"
            ) from error
        return module.eval()


def _layout_of(model: Model) -> Layout:
    """For a checkpoint that holds none."""
    data, example = model.data, model.module.example_input_array
    if data.task is not None:
        y = torch.zeros(2, dtype=torch.int64) if data.classes else torch.ones(2, data.task.outputs)
        return model.observe((torch.stack([data.blank_row] * 2), y))
    known = {"dtype": example.dtype, "shape": example.shape[1:]} if isinstance(example, torch.Tensor) else {}
    return Layout(inputs=[{"name": None, "path": (0,), **known}])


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
    config, needs_data = header["config"], needs_data or checkpoint.get("data_hooks", False)
    if isinstance(data, Mapping) and data.get("costs"):  # new costs overrule a stored cut-off
        data = {"cutoff": None, **data}
    halves, model = [], stored_estimator(checkpoint, path, trust, model)
    for section, given in (("model", model), ("data", data)):
        stored = config[section]
        if section == "data" and not needs_data and (stored or {}).get("class_path") not in BUILT_IN:
            stored = stored if (trust or given) and "init_args" in (stored or {}) else None
        if stored is None or not (given is None or isinstance(given, Mapping | type)):
            halves.append(given)
            continue
        if not isinstance(given, type) and not trust:
            require_harmless({section: stored}, path)
        require(
            "init_args" in stored, f"{path} cannot rebuild its {section}; pass the instance as {section}="
        )
        factory = given if isinstance(given, type) else imported(stored["class_path"])
        halves.append(
            Blueprint(factory, {**stored["init_args"], **(given if isinstance(given, Mapping) else {})})
        )
    recipe = Recipe.of(halves[0], halves[1], trainer, seed=config["seed_everything"])
    recipe, unopened = _without_own_metric(recipe, (config["data"] or {}).get("init_args", {}), trust)
    return StoredModel(Path(path), checkpoint, recipe, unopened).with_own_data()


def _without_own_metric(recipe: Recipe, stored: Mapping[str, Any], trust: bool) -> tuple[Recipe, str | None]:
    """Predicting goes on without a stored metric that would need trust, or cannot be imported."""
    own = recipe.data.rules.own_metric if isinstance(recipe.data, TableDataModule) else None
    if not own or own.given != stored.get("metric") or (trust and is_importable(own.path)):
        return recipe, None
    data = type(recipe.data)(**recipe.data.settings() | {"metric": None})
    data.seed = recipe.data.seed
    return dataclasses.replace(recipe, data=data), own.path


def load(path: str | Path, model: Any = None, data: Any = None, trust: bool = False) -> Predictor:
    """Open a run's `model.ckpt` for prediction. No training data is needed.

    Args:
        path: The checkpoint.
        model: The class of a module of your own, or a dict of settings to change.
        data: A dict of the data module's settings to change, such as `{"cutoff": 0.3}`.
        trust: Import whichever classes the file names, and unpickle its estimator if it has one.

    Returns:
        The model. Its `predict` takes a table, or for other data a tensor, a Dataset or a DataLoader.
    """
    return open_model(path, model, data, trust=trust, needs_data=False).predictor()
