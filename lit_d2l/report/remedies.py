"""The flags to try after each verdict, with values that follow from the run's own."""

from typing import Any

from lit_d2l.recipe import Recipe


def remedies(verdict: str, recipe: Recipe) -> list[str]:
    settings = recipe.settings()
    longer = _scaled(settings, ["trainer.max_epochs"], 3, "train for more epochs")
    rate = ["model.lr", "model.learning_rate"]
    slower = _scaled(settings, rate, 1 / 4, "lower the learning rate")
    match verdict:
        case "learning_rate_too_high":
            return [slower, "--trainer.gradient_clip_val 1"]
        case "learning_rate_too_low":
            return [_scaled(settings, rate, 10, "raise the learning rate"), longer]
        case "batch_too_small":
            return [_scaled(settings, ["data.batch_size"], 16, "use larger batches"), slower]
        case "still_improving":
            return [longer, _scaled(settings, rate, 3, "raise the learning rate")]
        case "overfitting":
            return _restraints(recipe, settings)
        case "underfitting":
            return _enlargements(recipe, settings)
    return []


def _scaled(settings: dict[str, Any], names: list[str], factor: float, otherwise: str) -> str:
    for name in names:
        value = settings.get(name)
        if type(value) in (int, float) and value > 0:  # type: ignore[operator]
            new = value * factor  # type: ignore[operator]
            return f"--{name} {new if isinstance(new, int) else float(f'{new:.2g}')}"
    return otherwise


def _restraints(recipe: Recipe, settings: dict[str, Any]) -> list[str]:
    stopping = (
        [] if recipe.patience or settings.get("model.solver") == "exact" else ["--early_stopping.patience 10"]
    )
    if recipe.preferences.hidden_widths is None:
        return [*stopping, _scaled(settings, ["model.weight_decay"], 10, "add weight decay or dropout")]
    if "model.shrink" in settings and settings["model.solver"] != "exact":
        decay = _scaled(settings, ["model.shrink"], 4, "--model.shrink 20")
    else:
        decay = _scaled(settings, ["model.weight_decay"], 3, "tune, which searches model.weight_decay")
    dropout = ["--model.dropout 0.5"] if recipe.preferences.hidden_widths else []
    return [decay, *dropout, *stopping, "study learning, which tells whether more rows would help"]


def _enlargements(recipe: Recipe, settings: dict[str, Any]) -> list[str]:
    if (widths := recipe.preferences.hidden_widths) is None:
        return ["make the model larger", "weaken its regularisation"]
    if "data.max_features" in settings and not widths:
        larger = f"--data.features {min(2 * settings['data.features'], settings['data.max_features'])}"
    elif widths:
        larger = f"--model.width {2 * max(widths)}"
    else:
        larger = "--model.depth 2" + " --model.solver gradient" * (settings["model.solver"] == "exact")
    weaker = [
        _scaled(settings, [name], 1 / 10, "") for name in ("model.weight_decay", "model.shrink", "model.l1")
    ]
    return [larger, *filter(None, weaker), "study capacity, which finds the size that is needed"]
