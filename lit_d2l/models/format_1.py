"""The weights of format 1, in which each tensor of a built-in module had an axis of folds × variants."""

from typing import Any

from torch import Tensor


def is_format_1(state: dict[str, Any], prefix: str = "") -> bool:
    """Its `blend` has since moved into the one net that has variants."""
    return prefix + "blend" in state and prefix + "sizes" in state


def by_model(state: dict[str, Tensor], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """`tensors`, which are named and shaped as in the old `state`, as they are today behind an axis of models."""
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


def upgrade_in_place(state: dict[str, Any], prefix: str) -> None:
    """For `load_state_dict`. Of several folds it takes the first."""
    if is_format_1(state, prefix):
        old = {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}
        state.update({prefix + name: tensor for name, tensor in fold_states(old)[0].items()})
