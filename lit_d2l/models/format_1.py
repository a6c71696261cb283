"""Weights and moments of format 1, in which a built-in module's tensors had an axis of folds × variants."""

import warnings
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

Moments = dict[str, dict[str, Tensor]]
#: The names in an optimizer's state then, and in that of each of torch's now.
_MOMENTS = {
    "sgd": {"momentum": "momentum_buffer"},
    "adagrad": {"squares": "sum"},
    "rmsprop": {"squares": "square_avg", "momentum": "momentum_buffer"},
    "adam": {"mean": "exp_avg", "squares": "exp_avg_sq"},
}
_MOMENTS["adamw"] = _MOMENTS["adam"]


def is_format_1(state: dict[str, Any], prefix: str = "") -> bool:
    """Its `blend` has since moved into the one net that has variants."""
    return prefix + "blend" in state and prefix + "sizes" in state


def by_model(state: dict[str, Tensor], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """`tensors`, named and shaped as in the old `state`, as they are today behind an axis of models."""
    has_variants = "net.input_scale" in state
    models = len(state["blend"]) // variants_in(state)
    upgraded = {}
    for name, tensor in tensors.items():
        if name == "sizes" or (name == "blend" and not has_variants):
            continue
        tensor = tensor.unflatten(0, (models, -1))
        if ".norm." in name or (name.endswith("bias") and not has_variants):
            tensor = tensor.flatten(1)
        elif not has_variants:
            tensor = tensor[:, 0]
        upgraded["net.blend" if name == "blend" else name.replace("norm.scale", "norm.weight")] = tensor
    return upgraded


def variants_in(state: dict[str, Tensor]) -> int:
    """Of a stack of one trial, which is what `model.ckpt`, `fit` and `cv` held."""
    return len(state["blend"]) // int(state["sizes"][0])


def fold_states(state: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    """Today's `state_dict` for each fold."""
    tensors, sizes = by_model(state, state), state["sizes"]
    counts = {
        n.replace("running_var", "num_batches_tracked"): sizes.new_zeros(()) for n in tensors if "_var" in n
    }
    return [
        {"sizes": sizes[1:], **counts, **{n: t[fold] for n, t in tensors.items()}} for fold in range(sizes[0])
    ]


def upgrade_in_place(module: Any, state: dict[str, Any], prefix: str) -> None:
    """For `load_state_dict`. Of several folds it takes the first."""
    if is_format_1(state, prefix):
        old = {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}
        state.update({prefix + name: tensor for name, tensor in fold_states(old)[0].items()})
        trainer = module._trainer if isinstance(module._trainer, Trainer) else None
        loading = trainer._checkpoint_connector._loaded_checkpoint if trainer else {}
        if trainer and trainer.state.fn == "fit" and loading.get("optimizer_states"):  # a stock one resumes
            moments = moments_by_model(old, loading["optimizer_states"].pop(), module.hparams["optimizer"])
            trainer.callbacks.append(_TakeUp(moments))  # type: ignore[attr-defined]


class _TakeUp(Callback):
    def __init__(self, moments: Moments) -> None:
        self._waiting = [moments]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._waiting:  # the Trainer may be used again
            take_up(trainer, module, self._waiting.pop())


def moments_by_model(state: dict[str, Tensor], saved: dict[str, Any], optimizer: str) -> Moments:
    """An optimizer's state by each parameter's name, behind an axis of models."""
    names = [name for name in state if name.startswith("net.") and "running_" not in name]
    names.sort(key=lambda name: 0 if name.endswith(".weight") else 1 if name.endswith("_scale") else 2)
    moments: Moments = {}
    for name, own in zip(names, saved["state"], strict=True):
        for key, tensor in own.items():
            ((new_name, value),) = by_model(state, {name: tensor if tensor.ndim else state[name]}).items()
            moments.setdefault(new_name, {})[_MOMENTS[optimizer].get(key, key)] = (
                value if tensor.ndim else tensor
            )
    return moments


def take_up(trainer: Trainer, module: LightningModule, moments: Moments) -> None:
    """Go on with the first model's moments. A schedule had no state, so it is wound forward."""
    for name, state in moments.items():
        parameter = module.get_parameter(name)
        trainer.optimizers[0].state[parameter] = {
            k: t[0].to(parameter) if t.ndim else t for k, t in state.items()
        }
    with warnings.catch_warnings(action="ignore"):  # of a scheduler that steps before its optimizer
        for config in trainer.lr_scheduler_configs:
            steps = trainer.global_step if config.interval == "step" else trainer.current_epoch
            for _ in range(0 if config.reduce_on_plateau else steps):
                module.lr_scheduler_step(config.scheduler, None)
