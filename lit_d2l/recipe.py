"""A recipe: the module, the data and the Trainer flags, from which every fold and trial starts afresh."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only

from lit_d2l.blueprint import Blueprint
from lit_d2l.data.base import RowsDataModule
from lit_d2l.data.datasets import DatasetFolds
from lit_d2l.digests import digest
from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.estimator_blueprint import EstimatorBlueprint, is_estimator
from lit_d2l.fresh_modules import checked, model_blueprint
from lit_d2l.metrics import REGRESSION_METRICS, metrics_of
from lit_d2l.plain_values import describe
from lit_d2l.preferences import Preferences
from lit_d2l.score_names import Mode
from lit_d2l.seeding import default_seed, seeded
from lit_d2l.task import Task

#: Lightning's defaults, but for one device: several would turn on DDP unasked.
TRAINER_DEFAULTS = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()} | {
    "devices": 1
}
#: The Trainer flags that ask nothing of an estimator which it does not do.
_FLAGS_OF_AN_ESTIMATOR = {"accelerator": "cpu", "devices": "1"} | dict.fromkeys(
    ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), "False"
)
_NEEDS_ROWS = "an estimator needs a table: TableDataModule(path, target), or --data.path and --data.target"


@dataclass(frozen=True)
class EarlyStopping:
    """Stop each member when its score stalls, and deliver its best weights. `null` turns this off.

    Args:
        patience: Validations without a better score before stopping. By default a built-in module's own;
            any other module stops early only if this is set.
        monitor: The logged score to watch; by default the one that counts, or the loss for classes.
        mode: Whether lower or higher is better; needed where neither the metric nor its name says.
        min_delta: The least change that counts as better.
    """

    patience: int | None = None
    monitor: str | None = None
    mode: Mode | None = None
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        require(self.patience is None or self.patience >= 1, "early_stopping.patience must be at least 1")
        require(self.min_delta >= 0, "early_stopping.min_delta must be 0 or more")


#: Early stopping as the module itself would have it.
OWN_PATIENCE = EarlyStopping()


@dataclass(frozen=True, eq=False)
class Recipe:
    """What to train, on what, and how.

    Attributes:
        trainer: Its settings hold only the flags that differ from `TRAINER_DEFAULTS`.
        monitor: The score that counts, if the user has named one, with its `mode`.
        stack: Whether members may train side by side.
    """

    model: Blueprint
    data: Any  # a RowsDataModule or a DatasetFolds
    trainer: Blueprint
    early_stopping: EarlyStopping | None
    seed: int
    monitor: str | None = None
    mode: Mode | None = None
    stack: bool = True

    def __post_init__(self) -> None:
        if self.is_estimator:
            _require_nothing_idle(self)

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
    ) -> "Recipe":
        """Accept classes, factories or instances, as users pass them."""
        seed = default_seed() if seed is None else seed
        require(0 <= seed < 2**32, f"the seed must be from 0 to {2**32 - 1}, not {seed}")
        if isinstance(early_stopping, int):
            early_stopping = EarlyStopping(early_stopping)
        blueprint = EstimatorBlueprint.around(model) if is_estimator(model) else model_blueprint(model)
        require(data is not None or not isinstance(blueprint, EstimatorBlueprint), _NEEDS_ROWS)
        data = _data(blueprint if data is None else data, seed, batch_size, groups)
        return cls(blueprint, data, _trainer_blueprint(trainer or {}), early_stopping, seed)

    @cached_property
    def prototype(self) -> Any:
        """A module to ask questions of, which is never trained."""
        with seeded(self.seed):
            module = checked(self.model.build())
        if isinstance(module, Preferences):
            module.adapt_to(self.data)
        return module

    @property
    def is_estimator(self) -> bool:
        return isinstance(self.model, EstimatorBlueprint)

    @property
    def model_name(self) -> str:
        return type(self.prototype.estimator if self.is_estimator else self.prototype).__name__

    @property
    def preferences(self) -> Preferences:
        return self.prototype if isinstance(self.prototype, Preferences) else Preferences()

    @property
    def flags(self) -> Mapping[str, Any]:
        return self.trainer.settings

    @property
    def accelerator(self) -> str:
        """A CUDA GPU if there is one. Apple's has no float64, which tables and scores use."""
        return self.flags.get("accelerator", "cuda" if torch.cuda.is_available() else "cpu")

    @cached_property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.accelerator in ("cuda", "gpu") else "cpu")

    @property
    def is_distributed(self) -> bool:
        return bool({"strategy", "num_nodes"} & self.flags.keys()) or str(self.flags.get("devices", 1)) != "1"

    @property
    def is_main_process(self) -> bool:
        """Under DDP every rank runs the whole command, and only the first writes or prints.

        SLURM gives ranks to workers too that each have one device, and a run of their own.
        """
        devices = self.flags.get("devices")
        is_alone = not self.is_distributed or (isinstance(devices, list) and len(devices) == 1)
        return is_alone or getattr(rank_zero_only, "rank", 0) == 0

    @cached_property
    def task(self) -> Task | None:
        """What the data says of itself. Its `metric` counts, and where that is None, a logged score does."""
        task, own = self.data.task, self.preferences.metrics
        if task is None:
            return None
        metric = task.metric or (own and own[task.classify])
        if self.monitor not in (None, f"val/{metric}"):
            named = str(self.monitor).removeprefix("val/")
            known = [*metrics_of(task), *(() if task.classify else REGRESSION_METRICS)]
            metric = named if own and named in known else None
        return dataclasses.replace(task, metric=metric)

    @property
    def metric(self) -> str | None:
        return None if self.task is None else self.task.metric

    @property
    def chooses_cutoff(self) -> bool:
        """Whether held-out predictions are to decide a table's cut-off."""
        rules = getattr(self.data, "rules", None)
        return bool(self.task and rules and rules.chooses_cutoff(self.task, self.preferences.joins_blend))

    @cached_property
    def max_epochs(self) -> int:
        if "max_epochs" in self.flags:
            return self.flags["max_epochs"]
        if "max_steps" in self.flags or "max_time" in self.flags:
            return -1
        return self.preferences.default_epochs(self.task, self.data.batch_size)

    @property
    def is_exact(self) -> bool:
        """Whether the model is fitted in one call, with no epochs: by least squares, or as an estimator."""
        has_solver = self.preferences.hidden_widths is not None
        return self.is_estimator or (has_solver and self.prototype.hparams["solver"] == "exact")

    @property
    def patience(self) -> int | None:
        """None if this recipe does not stop early by itself."""
        if self.early_stopping is None or self.is_exact:
            return None
        return self.early_stopping.patience or self.preferences.default_patience()

    def details(self) -> int:
        """A checksum of what `config` cannot spell: an instance, a function's module, a callback."""
        is_spelt = isinstance(self.model.factory, type) and self.model.finish is Blueprint.finish
        is_spelt = is_spelt or isinstance(self.prototype, Preferences)
        model = self.model.settings if is_spelt else self.prototype
        model = self.model.with_defaults() if self.is_estimator else model
        return digest([model, self.flags.get("callbacks"), self.data.details()])

    def settings(self) -> dict[str, Any]:
        """The recipe's value for each dotted setting that it is known to have."""
        sections = {
            "model": self.model.with_defaults(),
            "data": self.data.settings(),
            "trainer": {**self.flags, "max_epochs": self.max_epochs},
        }
        return {f"{section}.{k}": v for section, settings in sections.items() for k, v in settings.items()}

    def varied(self, changes: Mapping[str, Any]) -> "Recipe":
        """This recipe with other values for dotted settings, such as `model.lr` or `data.batch_size`."""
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
            trainer=_trainer_blueprint(self.trainer.varied("trainer", **sections["trainer"]))
            if sections["trainer"]
            else self.trainer,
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
        """The whole recipe in plain values, as the command line reads it."""
        model, data = self.model.config(), self.data.config()
        epochs = None if self.is_estimator else self.max_epochs
        return {
            "seed_everything": self.seed,
            "model": model,
            "data": None if data["class_path"] == model["class_path"] else data,
            "trainer": {**TRAINER_DEFAULTS, **self.trainer.arguments(), "max_epochs": epochs},
            "early_stopping": describe(self.early_stopping),
        }


def _require_nothing_idle(recipe: Recipe) -> None:
    """Refuse the settings that an estimator could not obey."""
    data = recipe.data
    require(isinstance(data, RowsDataModule), _NEEDS_ROWS)
    idle = [
        f"trainer.{n}" for n, value in recipe.flags.items() if _FLAGS_OF_AN_ESTIMATOR.get(n) != str(value)
    ]
    idle += ["early_stopping"] if recipe.early_stopping not in (None, OWN_PATIENCE) else []
    idle += ["the data's augmentation"] if data.augment else []
    usual: dict[str, Any] = {}
    for cls in reversed(type(data).__mro__[: type(data).__mro__.index(RowsDataModule) + 1]):
        usual |= Blueprint(cls).with_defaults()
    idle += [f"data.{n}" for n in ("batch_size", "ramps") if data.hparams.get(n) not in (0, usual.get(n))]
    require(
        not idle, f"an estimator is fitted in one call, with no use for {', '.join(idle)}; leave that out"
    )


def _data(data: Any, seed: int, batch_size: int | None, groups: Any) -> RowsDataModule | DatasetFolds:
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
        return DatasetFolds(data, seed, batch_size, groups)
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
