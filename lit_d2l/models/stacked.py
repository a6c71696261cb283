"""The settings and the net that every built-in module shares."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from lightning import LightningModule
from torch import Tensor, nn

from lit_d2l.errors import require
from lit_d2l.models.checks import check_settings
from lit_d2l.nn.activations import Activation
from lit_d2l.nn.batch import as_columns
from lit_d2l.nn.blending import blend_outputs
from lit_d2l.nn.draws import Draws
from lit_d2l.nn.initialisers import Init
from lit_d2l.nn.layers import Linear
from lit_d2l.nn.losses import Loss
from lit_d2l.nn.members import Members, Settings, member_norms
from lit_d2l.nn.mlp import MLP
from lit_d2l.nn.optimizer import Group
from lit_d2l.nn.schedules import ScheduleName
from lit_d2l.nn.task import Task
from lit_d2l.nn.update_rules import OptimizerName
from lit_d2l.plain import to_plain


class StackedModule(LightningModule):
    """A stack of nets, sized by the first data that it meets. On its own it is a stack of one."""

    #: The settings in which the trials of one stack may differ.
    numbers: ClassVar[frozenset[str]] = frozenset(
        {"lr", "weight_decay", "l1", "max_norm", "dropout", "input_dropout", "input_noise", "label_smoothing"}
        | {"huber"}
    )
    #: The number of classes to assume where the data does not say; 0 for regression.
    default_classes: ClassVar[int] = 0

    task: Task
    members: Members
    net: nn.Module
    sizes: Tensor
    blend: Tensor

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
        self.is_built = False
        self.arrange(seed=int(torch.randint(2**31, ())))
        self.register_load_state_dict_pre_hook(StackedModule._build_for_state)

    def arrange(self, seed: int, folds: Sequence[int] = (0,), trials: Sequence[Settings] = ({},)) -> None:
        """Make this a stack of `folds` × `trials`, before it is built. A trial overrides some `numbers`."""
        self._seed, self._folds = seed, folds
        self._models = [self.variants({**self.hparams, **trial}) for trial in trials]
        for settings in itertools.chain(*self._models):
            check_settings(settings)

    def variants(self, settings: Settings) -> list[Settings]:
        """The members that make up one model, as their settings. Their outputs are blended."""
        return [settings]

    @property
    def fits_blend(self) -> bool:
        """Whether the variants' shares are learned from validation rows."""
        return len(self._models[0]) > 1 and self.hparams.get("shares") == "fitted"

    def make_net(self, members: Members, task: Task) -> nn.Module:
        return MLP(members, task.inputs, task.outputs)

    def build(self, task: Task) -> None:
        """Create fresh weights for `task`."""
        exact = self.hparams["solver"] == "exact"
        require(not (exact and task.classify), "model.solver exact fits numbers, not classes")
        models = self._models
        self.task = task
        self.members = Members(self._seed, self._folds, [v for m in models for v in m], len(models[0]))
        self.draws = Draws(self._seed, self._folds)
        with torch.inference_mode(False):
            # Exact solutions of ill-conditioned problems cancel to nothing in float32.
            dtype: Any = torch.float64 if exact else self.dtype
            self.net = self.make_net(self.members, task).to(self.device, dtype).train(self.training)
            self.loss = Loss(self.members, task.classify).to(self.device).train(self.training)
            sizes = torch.tensor([len(self._folds), *task.sizes], device=self.device)
            self.register_buffer("sizes", sizes)
            shares = self.hparams.get("shares")
            given = torch.tensor(shares if isinstance(shares, list) else [1] * len(models[0])).float()
            blend = (given / given.sum()).repeat(len(self._folds) * len(models))
            self.register_buffer("blend", blend.to(self.device))
        self.weights: list[Tensor] = [m.weight for m in self.net.modules() if isinstance(m, Linear)]
        self.is_built = True

    def _build_for_state(
        self, state: dict[str, Any], prefix: str, _: Any, __: bool, missing: list[str], *___: Any
    ) -> None:
        if prefix + "sizes" not in state:
            missing += [] if self.is_built else [prefix + "sizes"]
            return
        folds, *sizes = state[prefix + "sizes"].tolist()
        if not self.is_built or self.sizes.tolist() != state[prefix + "sizes"].tolist():
            self._folds = self._folds if len(self._folds) == folds else range(folds)
            self.build(Task.of_sizes(sizes))

    def member_state(self) -> dict[str, Tensor]:
        """The live tensors of `state_dict` that have an axis of members."""
        return {name: tensor for name, tensor in self.state_dict().items() if name != "sizes"}

    def load_members(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict({**state, "sizes": self.sizes})

    def parameter_groups(self) -> list[Group]:
        weights = {id(weight) for weight in self.weights}
        return [Group(self.weights), Group([p for p in self.parameters() if id(p) not in weights], decay=0)]

    def weight_norms(self) -> Tensor:
        """Each member's ‖w‖, biases left out."""
        return member_norms([weight.detach() for weight in self.weights]).view(-1)

    def member_outputs(self, x: Tensor, row_weight: Tensor | None = None) -> Tensor:
        """`(folds, features, rows)` to `(members, outputs, rows)`."""
        return self.net(x.to(self.weights[0].dtype), self.draws, row_weight)

    def blended(self, outputs: Tensor) -> Tensor:
        """Merge each model's variants: `(members, outputs, rows)` to `(models, outputs, rows)`."""
        if self.members.variants == 1:
            return outputs
        return blend_outputs(outputs, self.blend.view(-1, self.members.variants), self.task.classify)

    def forward(self, x: Tensor) -> Tensor:
        """`(rows, ...)` to `(rows, outputs)`: values, or logits. A stack answers with its mean."""
        columns = as_columns(x)
        if not self.is_built:
            inputs, classes = columns.shape[1], self.default_classes
            self.build(Task(inputs, classes or 1, classify=classes > 0, numbers=inputs))
        outputs = self.blended(self.member_outputs(columns.expand(len(self._folds), -1, -1))).mean(0).T
        return outputs.to(x.dtype) if x.is_floating_point() else outputs
