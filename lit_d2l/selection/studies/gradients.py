"""Each layer's activations and gradients on the first batch, across inits and activations."""

import contextlib
import dataclasses
from collections import defaultdict

import pandas as pd
from lightning import Trainer

from lit_d2l.callbacks.layer_statistics import Layer, LayerProbe, find_faults
from lit_d2l.errors import require
from lit_d2l.learners.trainers import make_trainer, quiet
from lit_d2l.recipe import Recipe
from lit_d2l.seeding import seeded
from lit_d2l.selection.plans import holdout
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import VARIANT, Axis, hidden_layers
from lit_d2l.selection.studies.findings import Findings, label
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal

OWN = "own settings"
STEADY = "holds steady"
_INITS: dict[str, dict] = {
    "N(0,1)": {"model.init": "normal", "model.init_std": 1.0},
    "Xavier": {"model.init": "xavier_uniform"},
    "Kaiming": {"model.init": "kaiming_normal"},
}
_ACTIVATIONS = ("sigmoid", "tanh", "relu")


def gradients(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    axis = Axis.asked_for(study)
    if axis is None:
        require(not (study.setting or study.values), "give both --study.setting and --study.values")
        axis = _default_axis(recipe)
    axis.check(recipe)
    rows, by_verdict = [], defaultdict(list)
    for place, (value, trial) in enumerate(zip(axis.values, axis.trials, strict=True)):
        layers = _measure(recipe.varied(trial))
        fault = next(iter(find_faults(layers)), None)
        verdict = STEADY if fault is None else fault.kind
        by_verdict[verdict].append(label(value) if axis.name == VARIANT else axis.describe(place))
        rows += [
            {axis.name: label(value), "layer": n, **dataclasses.asdict(layer), "verdict": verdict}
            | {"first_fault": fault is not None and fault.layer == layer.name}
            for n, layer in enumerate(layers, start=1)
        ]
    table = pd.DataFrame(rows)
    steady = table[table["verdict"] == STEADY]
    picked = None if steady.empty else _steadiest(steady, axis.name)
    note = "The figures are of each layer's output, before its activation function, on the first batch."
    return Findings(table, _conclusion(by_verdict, table), picked, notes=[*axis.notes, note])


def _default_axis(recipe: Recipe) -> Axis:
    variants: dict[str, dict] = {OWN: {}}
    if recipe.preferences.hidden_widths is None:
        return Axis(VARIANT, list(variants), [{}])
    if not hidden_layers(recipe):
        variants |= _INITS
        notes = ["A linear model has no depth for a signal to be lost in; try --model.depth 20."]
        return Axis(VARIANT, list(variants), list(variants.values()), notes)
    for init, settings in _INITS.items():
        variants |= {f"{init} + {name}": {**settings, "model.activation": name} for name in _ACTIVATIONS}
    return Axis(VARIANT, list(variants), list(variants.values()))


class _Measured(Exception):
    """Ends training before the epoch does, where a scheduler might ask for a validation score."""


class _FirstBatch(LayerProbe):
    def on_measured(self, trainer: Trainer) -> None:
        raise _Measured


def _measure(recipe: Recipe) -> list[Layer]:
    """One real training step, so that the module's own loss, precision and hooks apply."""
    probe = _FirstBatch()
    with seeded(recipe.seed), quiet(), contextlib.suppress(_Measured):
        module = recipe.varied({"model.solver": "gradient"} if recipe.is_exact else {}).model.build()
        bare = {"logger": False, "enable_checkpointing": False, "devices": 1, "strategy": "auto"}
        trainer = make_trainer(
            recipe, callbacks=[probe], max_epochs=recipe.max_epochs, limit_val_batches=0, **bare
        )
        trainer.fit(module, datamodule=recipe.data.fold(holdout(recipe)))
    require(probe.layers, "training_step calls no layer that has parameters, so there is nothing to measure")
    return probe.layers


def _steadiest(table: pd.DataFrame, column: str) -> str:
    """The variant whose variances differ least from layer to layer."""
    by_variant = table.groupby(column, sort=False)[["activation_variance", "gradient_variance"]]
    return str((by_variant.max() / by_variant.min()).prod(axis=1).idxmin())


def _conclusion(by_verdict: dict[str, list[str]], table: pd.DataFrame) -> str:
    depth = table["layer"].max()
    start = f"Over {depth} layer{'s' * int(depth > 1)} the signal"
    if len(by_verdict) == 1:
        ((verdict, names),) = by_verdict.items()
        if len(names) > 1:
            return f"{start} {verdict} in every variant."
        where = "".join(f", first at {name}" for name in table["name"][table["first_fault"]])
        return f"{start} {verdict}{where}."
    clauses = [f"{verdict} with {', '.join(names)}" for verdict, names in by_verdict.items()]
    return f"{start} {'; '.join(clauses)}."
