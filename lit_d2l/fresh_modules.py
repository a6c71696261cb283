"""A module for each fold that has learned nothing from any other, whatever form the user gave it in."""

import copy
import dataclasses
import inspect
import math
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from lit_d2l.blueprint import Blueprint, require_lightning
from lit_d2l.errors import require
from lit_d2l.preferences import Preferences
from lit_d2l.seeding import seeded


def model_blueprint(model: Any) -> Blueprint:
    """From a class, a function that makes a module, or an instance."""
    if isinstance(model, nn.Module):
        return _of_instance(checked(model))
    require(
        callable(model) or isinstance(model, Blueprint),
        "the model must be a LightningModule, a scikit-learn estimator, or the class of either",
    )
    blueprint = model if isinstance(model, Blueprint) else Blueprint.of(model)
    if not isinstance(blueprint.factory, type):
        return dataclasses.replace(blueprint, finish=copy.deepcopy)  # a function may close over its layers
    if issubclass(blueprint.factory, Preferences):  # this checks the settings, and spells out the defaults
        with seeded(0):
            recorded = Blueprint.recorded_in(blueprint.build())
        if recorded and blueprint.settings.keys() <= recorded.settings.keys():
            return dataclasses.replace(recorded, spelling=_objects_among(blueprint))
    return blueprint


def _objects_among(blueprint: Blueprint) -> dict[str, Any]:
    return {name: spelt for name, spelt in blueprint.spelling.items() if isinstance(spelt, dict)}


def checked(module: Any) -> Any:
    require_lightning(module)
    advice = "; pass an estimator itself, and no function that makes it" if hasattr(module, "fit") else ""
    require(
        isinstance(module, LightningModule),
        f"the model must be a LightningModule, not {type(module)}{advice}",
    )
    return module


def _of_instance(model: LightningModule) -> Blueprint:
    """An instance may have been trained on these very rows, so only its frozen weights carry over.

    The others come from its constructor. Where they were since set in another way, they are the
    instance's own in shuffled order, which keeps their distribution and nothing that they learned.
    """
    recorded = Blueprint.recorded_in(model)
    holds_layers = recorded and any(isinstance(value, nn.Module) for value in recorded.settings.values())
    is_known = recorded is not None and not holds_layers
    maker = recorded if recorded and is_known else _guessed(model)
    try:
        with seeded(0):
            made = maker.build()
    except Exception:  # the guess was wrong
        made = None
    alike = set() if made is None else _from_constructor(model, made)
    if is_known and made is not None and _has_no_other_layers(model, made):
        return dataclasses.replace(maker, finish=partial(_made_like, model, made, alike))
    return Blueprint(partial(_copied, model, maker if alike else None, alike))


def _from_constructor(model: LightningModule, made: nn.Module) -> set[str]:
    """The tensors that training has changed, or that nothing has since the constructor drew them."""
    own, drawn = _trainable(model), dict(made.named_parameters()) | dict(made.named_buffers())
    if model._trainer is not None or any(parameter.grad is not None for parameter in own.values()):
        for prefix, layer in model.named_modules():
            if all(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
                own |= dict(layer.named_buffers(prefix, recurse=False))
        return {name for name, tensor in own.items() if name in drawn and tensor.shape == drawn[name].shape}
    # A tensor's version counts the times that it was written to.
    unwritten = (name for name, p in own.items() if name in drawn and p._version <= drawn[name]._version)
    return {name for name in unwritten if _look_alike(own[name], drawn[name])}


def _guessed(model: LightningModule) -> Blueprint:
    """The constructor, with the arguments that the instance keeps under their own names."""
    known = {**vars(model), **model.hparams}
    names = [name for name in inspect.signature(type(model)).parameters if name in known]
    return Blueprint(type(model), {n: known[n] for n in names if not isinstance(known[n], nn.Module)})


def _trainable(module: nn.Module) -> dict[str, Tensor]:
    return {n: p for n, p in module.named_parameters() if p.requires_grad and not nn.parameter.is_lazy(p)}


def _has_no_other_layers(model: nn.Module, made: nn.Module) -> bool:
    """Layers that `setup` made will be made again."""
    return repr(model) == repr(made) or not any(True for _ in made.parameters())


def _look_alike(own: Tensor, drawn: Tensor) -> bool:
    """Whether the two could be draws from one distribution."""
    if own.shape != drawn.shape or own.numel() == 0:
        return False
    size, drawn_size = (t.detach().double().square().mean().sqrt().item() for t in (own, drawn))
    if not (size and drawn_size):
        return size == drawn_size
    return abs(math.log(size / drawn_size)) < 5 / math.sqrt(own.numel())


@torch.no_grad()
def _made_like(model: nn.Module, usual: nn.Module, alike: set[str], fresh: nn.Module) -> nn.Module:
    """`fresh`, with whatever was changed in `model` after its constructor had made it as `usual`."""
    for layer, own, plain in zip(fresh.modules(), model.modules(), usual.modules(), strict=False):
        for name, value in vars(own).items():
            if type(value) in (int, float, str) and name[0] != "_" and vars(plain).get(name) != value:
                setattr(layer, name, value)
    own_tensors = model.state_dict(keep_vars=True)
    for name, tensor in fresh.state_dict(keep_vars=True).items():
        kept = own_tensors.get(name)
        if isinstance(kept, Tensor) and name not in alike and not nn.parameter.is_lazy(tensor):
            if kept.shape == tensor.shape:
                tensor.copy_(kept).requires_grad_(kept.requires_grad)
            elif kept.requires_grad:
                alike = alike | {name}  # a search has changed its size
    return _unlearned(fresh, alike)


@torch.no_grad()
def _copied(model: nn.Module, maker: Blueprint | None, alike: set[str]) -> nn.Module:
    fresh = copy.deepcopy(model).cpu().train()
    if maker is not None:
        fresh.load_state_dict(
            {n: t for n, t in maker.build().state_dict().items() if n in alike}, strict=False
        )
    for layer, own in zip(fresh.modules(), model.modules(), strict=True):
        layer.training = own.training or not model.training  # a frozen part may be meant to stay in eval mode
    return _unlearned(fresh, alike)


def _orthogonal_gain(parameter: Tensor) -> float:
    """0 unless it is a multiple of an orthogonal matrix."""
    values = torch.linalg.svdvals(parameter.flatten(1).float()) if parameter.ndim > 1 else parameter[:0]
    return values[0].item() if len(values) > 1 and values[-1] > 0.9999 * values[0] else 0


def _unlearned(module: nn.Module, redrawn: set[str]) -> nn.Module:
    for name, parameter in _trainable(module).items():
        parameter.grad = None
        is_pattern = len(parameter.unique()) <= min(3, parameter.numel() // 2 or 1)  # zeros, an identity
        if name in redrawn or is_pattern:
            continue
        if gain := _orthogonal_gain(parameter):
            nn.init.orthogonal_(parameter, gain)
        else:
            parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
    for layer in module.modules():
        if hasattr(layer, "reset_running_stats") and all(p.requires_grad for p in layer.parameters()):
            layer.reset_running_stats()  # type: ignore[operator]
    return module
