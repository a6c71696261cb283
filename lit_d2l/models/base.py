"""What the built-in modules share: their settings, sizes taken from the data, and the steps."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanSquaredError

from lit_d2l.errors import require
from lit_d2l.files import is_whole_archive
from lit_d2l.metrics import BY_ROW, ROOTED
from lit_d2l.models import least_squares
from lit_d2l.models.checks import check_settings
from lit_d2l.models.format_1 import upgrade_in_place
from lit_d2l.models.layers import Activation, Init, hidden_widths, linear_layers, weights_of
from lit_d2l.models.optimizers import NEEDS_LENGTH, OptimizerName, ScheduleName, optimizer_of, scheduled
from lit_d2l.plain_values import to_plain
from lit_d2l.preferences import Preferences, restates_forward
from lit_d2l.signatures import ListsSettings
from lit_d2l.task import DescribesTask, Task

_SHAPE_TRAINING = ("forward", "loss", "penalty", "decay_penalty", "training_step", "configure_optimizers")


class SmallModel(LightningModule, Preferences, ListsSettings):
    """Ordinary Lightning for one model, which learns its sizes from the first data that it meets.

    It logs `train/loss`, `val/loss`, `val/METRIC` and `weight_norm` once an epoch.
    """

    metrics: ClassVar[tuple[str, str]] = ("mse", "accuracy")
    epochs, trials = 100, 32
    patience: ClassVar[int | None] = 20
    #: The range in which `tune` looks for a weight decay, if the module has none.
    usual_decays: ClassVar[tuple[float, float]] = (1e-5, 1.0)
    #: The number of classes to assume where the data does not say; 0 for regression.
    default_classes: ClassVar[int] = 0

    predicts_in_target_units = True

    net: nn.Module
    task: Task

    def __init__(
        self,
        lr: float = 0.01,
        optimizer: OptimizerName = "sgd",
        momentum: float = 0.0,
        nesterov: bool = False,
        betas: tuple[float, float] = (0.9, 0.999),
        schedule: ScheduleName = "constant",
        schedule_epochs: int = 10,
        schedule_factor: float = 0.1,
        weight_decay: float = 0.0,
        decay: Literal["optimizer", "penalty"] = "optimizer",
        l1: float = 0.0,
        max_norm: float | None = None,
        normalize_gradients: bool = False,
        label_smoothing: float = 0.0,
        huber: float | None = None,
        depth: int = 0,
        width: int | list[int] = 256,
        activation: Activation = "relu",
        dropout: float | Sequence[float] = 0.0,
        input_dropout: float = 0.0,
        input_noise: float = 0.0,
        batch_norm: bool = False,
        residual: bool = False,
        bias: bool = True,
        init: Init = "torch",
        init_std: float = 0.01,
        solver: Literal["gradient", "exact"] = "gradient",
    ) -> None:
        """Every setting of the net and its training.

        Args:
            lr: The learning rate; under a schedule, its peak.
            optimizer: The update rule.
            momentum: For sgd and rmsprop.
            nesterov: Nesterov's momentum, for sgd.
            betas: The decay of the two averages of adam and adamw.
            schedule: How the learning rate changes.
            schedule_epochs: Epochs between the drops of "step"; the patience of "plateau".
            schedule_factor: What "step" and "plateau" multiply the rate by.
            weight_decay: λ in loss + λ/2·‖w‖². Biases are never decayed.
            decay: Whether the optimizer applies weight_decay, or the loss holds it as a penalty.
            l1: The weight of a ‖w‖₁ penalty.
            max_norm: A hard bound on ‖w‖, over all layers.
            normalize_gradients: Scale each gradient to norm 1.
            label_smoothing: The share of a label that is spread over all classes.
            huber: Train on a pseudo-Huber loss: squared for errors below this size, and linear above it.
            depth: Hidden layers; 0 is a linear model.
            width: Units in each hidden layer. A list gives each layer's, and overrides depth.
            activation: The hidden layers' nonlinearity.
            dropout: The rate after each hidden layer. A list's last rate serves any further layers.
            input_dropout: The dropout rate of the features.
            input_noise: The standard deviation of noise added to the features while training.
            batch_norm: Normalise each hidden layer before its activation.
            residual: Add each hidden layer's input to its output, where their widths agree.
            bias: Whether layers have a bias.
            init: How weights start; "torch" is as in nn.Linear. Biases start at 0.
            init_std: The standard deviation of init "normal".
            solver: "exact" fits a linear model by least squares, in one pass; with decay, that is ridge.
        """
        super().__init__()
        self.save_hyperparameters()
        self.hparams.update(to_plain(dict(self.hparams)))
        self.check()
        self._in_target_units: Callable[[Tensor], Tensor] = torch.clone
        self.register_load_state_dict_pre_hook(SmallModel._build_for_state)

    def check(self) -> None:
        check_settings(self.hparams)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's, which on its own would take damaged weights for sound ones."""
        if isinstance(checkpoint_path, str | Path) and (path := Path(checkpoint_path)).is_file():
            require(is_whole_archive(path), f"{path} is damaged, is cut short or is no checkpoint")
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    # The net, and its sizes.

    def make_net(self, inputs: int, outputs: int) -> nn.Module:
        """Maps `(rows, ...)`, of `inputs` numbers each, to `(rows, outputs)`: values, or logits."""
        raise NotImplementedError

    def build(self, task: Task) -> None:
        is_exact = self.hparams["solver"] == "exact"
        require(not (is_exact and task.classify), "model.solver exact fits numbers, not classes")
        self.task = task
        with torch.inference_mode(False):
            if not hasattr(self, "net"):  # a subclass may have made its own
                # Exact solutions of ill-conditioned problems cancel to nothing in float32.
                dtype: Any = torch.float64 if is_exact and self.device.type != "mps" else self.dtype
                self.net = (
                    self.make_net(task.inputs, task.outputs).to(self.device, dtype).train(self.training)
                )
            self.register_buffer("sizes", torch.tensor(task.sizes, device=self.device))
            if self.metric in ROOTED:
                self.rmse = MeanSquaredError(squared=False).to(self.device)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        device = self.trainer.strategy.root_device
        if isinstance(data, DescribesTask):
            self.build(data.describe_task())
            self._in_target_units = data.target_units(device)
        elif stage == "fit" and not hasattr(self, "task"):
            self.trainer.fit_loop.setup_data()
            if (loader := self.trainer.train_dataloader) is not None:
                self.build(self._task_of(loader))
        if device.type == "mps" and hasattr(self, "net"):
            self.net.float()

    def _task_of(self, loader: Any) -> Task:
        x, y = next(iter(loader))
        inputs, rows = x[0].numel(), len(getattr(loader, "sampler", None) or ())
        classes = 0 if y.is_floating_point() else self.classes_in(loader)
        return Task(inputs, classes or y[0].numel(), classify=classes > 0, numbers=inputs, rows=rows)

    def classes_in(self, loader: Any) -> int:
        """How many classes a loader of whole-number targets holds; 0 for regression."""
        return self.default_classes

    def _build_for_state(
        self, state: dict[str, Any], prefix: str, _: Any, __: Any, missing: list[str], *___: Any
    ) -> None:
        upgrade_in_place(self, state, prefix)
        if prefix + "sizes" not in state:
            missing += [] if hasattr(self, "task") else [prefix + "sizes"]
        elif not hasattr(self, "task"):
            self.build(Task.of_sizes(state[prefix + "sizes"].tolist()))

    @property
    def weights(self) -> list[Tensor]:
        """What decay, penalties and bounds apply to."""
        return weights_of(self)

    @property
    def biases(self) -> list[Tensor]:
        """All other parameters."""
        weights = set(self.weights)
        return [parameter for parameter in self.parameters() if parameter not in weights]

    def forward(self, x: Tensor) -> Tensor:
        if not hasattr(self, "task"):
            inputs, classes = x.shape[1:].numel(), self.default_classes
            self.build(Task(inputs, classes or 1, classify=classes > 0, numbers=inputs))
        outputs = self.net(self.as_input(x))
        return outputs.to(x.dtype) if x.dtype == torch.float32 else outputs

    def as_input(self, x: Tensor) -> Tensor:
        return (x if x.ndim > 1 else x[:, None]).to(next(self.net.parameters(), x).dtype)

    # Training.

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The cross-entropy, or the mean squared error. Only training softens them."""
        if self.task.classify:
            smoothing = self.hparams["label_smoothing"] if self.training else 0.0
            return F.cross_entropy(outputs, y.flatten().long(), label_smoothing=smoothing)
        y, knee = y.reshape(outputs.shape).to(widened(outputs).dtype), self.hparams["huber"]
        if not (knee and self.training):
            return F.mse_loss(outputs, y)
        return pseudo_huber((outputs - y).square(), knee**-2).mean()

    def penalty(self) -> Any:
        """What is added to the loss: l1·‖w‖₁, and λ/2·‖w‖² if the optimizer does not see to that."""
        settings, total = self.hparams, 0
        if settings["l1"]:
            total += settings["l1"] * sum(w.abs().sum() for w in self.weights)
        if settings["decay"] == "penalty":
            total = total + self.decay_penalty()
        return total

    def decay_penalty(self) -> Any:
        return self.hparams["weight_decay"] / 2 * sum(w.square().sum() for w in self.weights)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y = batch
        loss = self.loss(self(x), y)
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss + self.penalty()

    def decay_groups(self, decay: float) -> list[dict[str, Any]]:
        return [{"params": self.weights, "weight_decay": decay}, {"params": self.biases, "weight_decay": 0.0}]

    def configure_optimizers(self) -> Any:
        settings, (kind, arguments) = self.hparams, optimizer_of(self.hparams)
        groups = self.decay_groups(settings["weight_decay"] if settings["decay"] == "optimizer" else 0.0)
        return scheduled(kind(groups, **arguments), settings, self.trainer)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self.hparams["normalize_gradients"]:
            gradients = [p.grad for p in self.parameters() if p.grad is not None]
            norm = nn.utils.get_total_norm(gradients, foreach=False)
            for gradient in gradients:
                gradient /= norm.clamp(min=torch.finfo(norm.dtype).tiny)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.hparams["max_norm"]:
            with torch.no_grad():
                factor = (self.weight_norm().reciprocal() * self.hparams["max_norm"]).clamp(max=1)
                for weight in self.weights:
                    weight *= factor

    def weight_norm(self) -> Tensor:
        return sum((w.square().sum() for w in self.weights), torch.zeros(())).sqrt()

    def configure_callbacks(self) -> list[Callback]:
        return [least_squares.LeastSquares()] if self.hparams["solver"] == "exact" else []

    def solve(self, batches: Iterable[Any], weights: Tensor | None = None) -> None:
        own = [n for n in _SHAPE_TRAINING if not getattr(type(self), n).__module__.startswith(__package__)]
        require(not own, f"model.solver exact would skip your {' and '.join(own)}; use the gradient solver")
        layers = linear_layers(self)
        require(
            len(layers) == 1, "model.solver exact fits a net of one linear layer; use the gradient solver"
        )
        least_squares.solve(layers[0], batches, self.hparams["weight_decay"], weights)

    # Scoring.

    @property
    def metric(self) -> str:
        return self.task.metric or self.metrics[self.task.classify]

    def evaluate(self, stage: str, batch: Any) -> None:
        x, y = batch
        outputs, task = self(x), self.task
        self.log(f"{stage}/loss", self.loss(outputs, y), prog_bar=True, sync_dist=True)
        if task.classify:
            for name in sorted({"accuracy", self.metric} & BY_ROW.keys()):
                by_row = BY_ROW[name](outputs.float().softmax(1), y.flatten().long(), task)
                self.log(f"{stage}/{name}", by_row.mean(), prog_bar=True, sync_dist=True)
        elif self.metric in BY_ROW:
            values = widened(outputs)
            self.score(stage, self._in_target_units(values), self._in_target_units(y.reshape(values.shape)))

    def score(self, stage: str, values: Tensor, targets: Tensor) -> None:
        """Log the metric of a batch of numbers, which are in the target's own units."""
        name, by_row = f"{stage}/{self.metric}", BY_ROW[self.metric](values, targets, self.task)
        if self.metric in ROOTED:  # a mean of the batches' roots would be wrong
            self.rmse.update(by_row.sqrt(), torch.zeros_like(by_row))
            self.log(name, self.rmse, prog_bar=True)
        else:
            self.log(name, by_row.mean(), sync_dist=True)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.evaluate("val", batch)
        self.log("weight_norm", self.weight_norm(), sync_dist=True)

    @restates_forward
    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.evaluate("test", batch)

    @restates_forward
    def predict_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Logits, or values in the target's own units."""
        return self._in_target_units(self(batch if isinstance(batch, Tensor) else batch[0]))

    # What the commands do by default.

    def default_patience(self) -> int | None:
        return self.patience

    def search_space(self) -> dict[str, Any]:
        """A wide range around this module's own settings."""
        lr, decay = self.hparams["lr"], self.hparams["weight_decay"]
        low, high = (decay / 100, decay * 10) if decay else self.usual_decays
        space = {"model.weight_decay": {"low": low, "high": high, "log": True}}
        if self.hparams["solver"] == "exact":
            return space
        return {"model.lr": {"low": lr / 10, "high": lr * 10, "log": True}, **space}

    @property
    def hidden_widths(self) -> list[int]:
        return hidden_widths(self.hparams)

    @property
    def anneals(self) -> bool:
        return self.hparams["schedule"] in NEEDS_LENGTH


def widened(outputs: Tensor) -> Tensor:
    """Losses and scores are taken in float32 or more, whatever the net computes in."""
    return outputs if outputs.itemsize >= 4 else outputs.float()


def pseudo_huber(squares: Tensor, sharpness: Any) -> Tensor:
    """2δ²(√(1 + e²/δ²) − 1) from e² and 1/δ², in a form that is exactly e² for a sharpness of 0."""
    return 2 * squares / ((1 + squares * sharpness).sqrt() + 1)
