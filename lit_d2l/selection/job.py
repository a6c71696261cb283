"""A job: the module, the data and the Trainer flags, from which every fold and trial starts afresh."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import nn

from lit_d2l.blueprint import Blueprint
from lit_d2l.data.base import RowsDataModule
from lit_d2l.data.custom import CustomData
from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.models.base import MemberModule
from lit_d2l.nn.draws import default_seed
from lit_d2l.nn.task import Task
from lit_d2l.plain import class_path, describe
from lit_d2l.seeding import seeded
from lit_d2l.selection.settings import EarlyStopping, Mode

#: Lightning's defaults, but for one device: several would turn on DDP unasked.
TRAINER_DEFAULTS = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()} | {
    "devices": 1
}
#: Early stopping as the module itself would have it.
OWN_PATIENCE = EarlyStopping()
_LIGHTNING_EPOCHS = 1000


@dataclass(frozen=True, eq=False)
class Job:
    """What to train, on what, and how.

    Attributes:
        trainer: Its settings hold only the flags that differ from `TRAINER_DEFAULTS`.
        monitor: For a user's module, the logged score that counts, with its `mode`.
    """

    model: Blueprint
    data: Any  # a RowsDataModule or a CustomData
    trainer: Blueprint
    early_stopping: EarlyStopping | None
    seed: int
    monitor: str | None = None
    mode: Mode | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        data: Any,
        trainer: Mapping[str, Any] | Blueprint | None = None,
        early_stopping: EarlyStopping | int | None = OWN_PATIENCE,
        seed: int | None = None,
        batch_size: int | None = None,
        groups: Any = None,
    ) -> "Job":
        """Accept classes, factories or instances, as users pass them."""
        seed = default_seed() if seed is None else seed
        require(0 <= seed < 2**32, f"the seed must be from 0 to {2**32 - 1}, not {seed}")
        if isinstance(early_stopping, int):
            early_stopping = EarlyStopping(early_stopping)
        blueprint = _model_blueprint(model)
        data = _data(blueprint if data is None else data, seed, batch_size, groups)
        return cls(blueprint, data, _trainer_blueprint(trainer or {}), early_stopping, seed)

    @cached_property
    def prototype(self) -> Any:
        """A module to ask questions of, which is never trained."""
        with seeded(self.seed):
            module = self.model.build()
        require(
            isinstance(module, LightningModule), f"the model must be a LightningModule, not {type(module)}"
        )
        return module

    @property
    def is_stacked(self) -> bool:
        """Whether both halves are built in, so that members can share a Trainer."""
        factory = self.model.factory
        is_member_module = isinstance(factory, type) and issubclass(factory, MemberModule)
        return is_member_module and isinstance(self.data, RowsDataModule)

    @property
    def flags(self) -> Mapping[str, Any]:
        return self.trainer.settings

    @property
    def accelerator(self) -> str:
        """A CUDA GPU if there is one. Apple's has no float64, which tables and scores use."""
        return self.flags.get("accelerator", "cuda" if torch.cuda.is_available() else "cpu")

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.accelerator in ("cuda", "gpu") else "cpu")

    @cached_property
    def task(self) -> Task:
        return self.prototype.scoring_task(self.data.task)

    @property
    def max_epochs(self) -> int:
        if "max_epochs" in self.flags:
            return self.flags["max_epochs"]
        if "max_steps" in self.flags or "max_time" in self.flags:
            return -1
        if self.is_stacked:
            return self.prototype.default_epochs(self.task, math.ceil(self.task.rows / self.data.batch_size))
        return self.prototype.epochs if isinstance(self.prototype, MemberModule) else _LIGHTNING_EPOCHS

    @property
    def patience(self) -> int | None:
        """None if this job does not stop early by itself."""
        if self.early_stopping is None:
            return None
        if not isinstance(self.prototype, MemberModule):
            return self.early_stopping.patience
        if self.prototype.hparams["solver"] == "exact":
            return None
        return self.early_stopping.patience or self.prototype.patience

    def settings(self) -> dict[str, Any]:
        """The job's value for each dotted setting that it is known to have."""
        sections = {
            "model": self.model.with_defaults(),
            "data": self.data.settings(),
            "trainer": {**self.flags, "max_epochs": self.max_epochs},
        }
        return {f"{section}.{k}": v for section, settings in sections.items() for k, v in settings.items()}

    def stacks_with(self, changes: Mapping[str, Any]) -> bool:
        """Whether a trial with these dotted settings can train beside the job as it is."""
        return self.is_stacked and all(
            name.removeprefix("model.") in self.prototype.numbers for name in changes
        )

    def varied(self, changes: Mapping[str, Any]) -> "Job":
        """This job with other values for dotted settings, such as `model.lr` or `data.batch_size`."""
        sections: dict[str, dict[str, Any]] = {"model": {}, "data": {}, "trainer": {}}
        for dotted, value in changes.items():
            section, _, name = dotted.replace(".init_args.", ".").partition(".")
            require(section in sections and name, f"{dotted!r} must start with model., data. or trainer.")
            sections[section][name] = value
        if isinstance(self.data, RowsDataModule):
            known = self.data.settings()
            for name in sections["data"]:
                require(name in known, f"there is no setting data.{name}; {suggest(name, known)}")
        return dataclasses.replace(
            self,
            model=self.model.varied("model", **sections["model"]),
            data=self.data.varied(**sections["data"]) if sections["data"] else self.data,
            trainer=_trainer_blueprint(self.trainer.varied("trainer", **sections["trainer"])),
        )

    def why_invalid(self, changes: Mapping[str, Any], called: str | None = None) -> str | None:
        """What is wrong with these dotted settings, if anything. A message calls them `called`."""
        try:
            _ = self.varied(changes).prototype
        except UsageError as error:
            return str(error)
        except (TypeError, ValueError) as error:
            return f"{called or dict(changes)} does not work: {error}"
        return None

    def config(self) -> dict[str, Any]:
        """The whole job in plain values, as the command line reads it."""
        if isinstance(self.data, RowsDataModule):
            data = {
                "class_path": class_path(type(self.data)),
                "init_args": describe(self.data.written_settings()),
            }
        else:
            data = self.data.config()
        model = self.model.config()
        return {
            "seed_everything": self.seed,
            "model": model,
            "data": None if data["class_path"] == model["class_path"] else data,
            "trainer": {**TRAINER_DEFAULTS, **self.trainer.arguments(), "max_epochs": self.max_epochs},
            "early_stopping": describe(self.early_stopping),
        }


def _model_blueprint(model: Any) -> Blueprint:
    if isinstance(model, LightningModule):
        recorded = Blueprint.recorded_in(model)
        holds_layers = recorded and any(isinstance(value, nn.Module) for value in recorded.settings.values())
        return recorded if recorded and not holds_layers else Blueprint(partial(_reinitialised, model))
    require(
        callable(model) or isinstance(model, Blueprint), "the model must be a LightningModule or its class"
    )
    blueprint = model if isinstance(model, Blueprint) else Blueprint.of(model)
    if isinstance(blueprint.factory, type) and issubclass(blueprint.factory, MemberModule):
        return _model_blueprint(blueprint.build())  # checks the settings, and spells out the defaults
    return blueprint


def _reinitialised(model: LightningModule) -> LightningModule:
    fresh = copy.deepcopy(model)
    for name, layer in fresh.named_modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
        elif any(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
            raise UsageError(
                f"each fold needs fresh weights, and {name or type(model).__name__} cannot reset its own; "
                "pass the module's class, or a function that makes one"
            )
    return fresh


def _data(data: Any, seed: int, batch_size: int | None, groups: Any) -> RowsDataModule | CustomData:
    if isinstance(data, type | partial):
        data = Blueprint.of(data)
    if (
        isinstance(data, Blueprint)
        and isinstance(data.factory, type)
        and issubclass(data.factory, RowsDataModule)
    ):
        data = data.factory(**data.settings)
    if not isinstance(data, RowsDataModule):
        require(batch_size is None or batch_size >= 1, f"batch_size must be at least 1, not {batch_size}")
        return CustomData(data, seed, batch_size, groups)
    require(
        groups is None, "a built-in data module takes its groups from a column: TableDataModule(group=...)"
    )
    if data.hparams["seed"] is None and data.seed != seed:
        data = type(data)(**data.settings())
        data.seed = seed
    return data if batch_size is None else data.varied(batch_size=batch_size)


def _trainer_blueprint(trainer: Mapping[str, Any] | Blueprint) -> Blueprint:
    require(
        isinstance(trainer, Mapping | Blueprint),
        "trainer must be a dict of flags: each fold needs its own Trainer",
    )
    given = trainer if isinstance(trainer, Blueprint) else Blueprint(Trainer).varied("trainer", **trainer)
    flags = {
        name: value
        for name, value in given.settings.items()
        if (value != TRAINER_DEFAULTS[name] or type(value) is not type(TRAINER_DEFAULTS[name]))
        and value != []
    }
    epochs = flags.get("max_epochs", 1)
    require(
        epochs == -1 or epochs >= 1,
        f"trainer.max_epochs must be at least 1, or -1 for no limit, not {epochs}",
    )
    require(
        flags.get("accelerator") not in ("gpu", "cuda") or torch.cuda.is_available(),
        "trainer.accelerator asks for a CUDA GPU, and torch finds none; leave the flag out",
    )
    require(
        flags.get("accumulate_grad_batches", 1) >= 1, "trainer.accumulate_grad_batches must be at least 1"
    )
    require(flags.get("gradient_clip_val", 0) >= 0, "trainer.gradient_clip_val must be 0 or more")
    return Blueprint(Trainer, flags, {name: value for name, value in given.spelling.items() if name in flags})
