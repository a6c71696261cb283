"""Checkpoints of format 1, as format 2 has them."""

from typing import Any

from torch import Tensor

from lit_d2l.models.format_1 import by_model, fold_states, is_format_1, moments_by_model, variants_in


def upgrade_header(header: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    config = header.get("config")
    if header["format"] == 1 and isinstance(header.get("state"), dict):  # which stays with the run
        schemas = [
            part["schema"] for part in checkpoint.values() if isinstance(part, dict) and "schema" in part
        ]
        header["state"]["format_1"] = {"schema": next(iter(schemas), None)}
    if isinstance(config, dict) and isinstance(config.get("cv"), dict):
        config["cv"].setdefault("stack", True)


def upgrade_model(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Each fold's own checkpoint."""
    states = checkpoint.get("fold_state_dicts") or [checkpoint["state_dict"]]
    return [{"state_dict": state} for state in (fold_states(states[0]) if is_format_1(states[0]) else states)]


def upgrade_progress(checkpoint: dict[str, Any], optimizer: str, is_alone: bool) -> dict[str, Any] | None:
    """A journal's entry, for a stack or for a stock Trainer. None where it must be trained again."""
    callbacks, state = dict(checkpoint["callbacks"]), checkpoint["state_dict"]
    if "_Tracker" in callbacks:  # a user's module, in Lightning's own layout
        old = callbacks.pop("_Tracker")
        best = {name: tensor[0] for name, tensor in old["best_weights"].items()}
        callbacks["lit_d2l"] = {"tracker": _tracker(old, 1), "best": {"state_dict": best} if best else None}
        return {**checkpoint, "callbacks": callbacks}
    old, variants = callbacks.pop("MemberTracker"), variants_in(state)
    if variants > 1 and "net.input_scale" not in state:
        return None  # a search's round, whose finished trials are in the header
    moments = moments_by_model(state, checkpoint["optimizer_states"][0], optimizer)
    tracker, best = _tracker(old, variants), old["best_weights"]
    if not is_alone:
        members = [[fold, 0] for fold in range(len(tracker["live"]))]
        weights = {"weights": by_model(state, state), "best": by_model(state, best)}
        return {**weights, "optimizer": moments, "tracker": tracker, "members": members, "pruned": {}}
    kept = {"state_dict": fold_states({**state, **best})[0]} if best else None
    callbacks["lit_d2l"] = {"tracker": tracker, "best": kept, "moments": moments}
    return {**checkpoint, "callbacks": callbacks, "optimizer_states": [], "lr_schedulers": []}


def _tracker(old: dict[str, Any], variants: int) -> dict[str, Any]:
    """It had an entry for each variant."""
    arrays = {name: tensor[::variants] for name, tensor in old.items() if isinstance(tensor, Tensor)}
    curves = {name: curve.unflatten(0, (-1, variants)).mean(1) for name, curve in old["curves"].items()}
    validated = [name for name in curves if "val" in name]
    return {**arrays, "curves": curves, "validated": validated, "directions": {}, "ended": old["ended"]}
