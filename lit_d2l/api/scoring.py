"""`validate` and `test`: the scores of a stored model."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, TensorDataset

from lit_d2l import metrics
from lit_d2l.api.shards import sharded_values
from lit_d2l.data.arrays import batches_of, read_arrays
from lit_d2l.data.rows import Rows
from lit_d2l.data.table import TableDataModule
from lit_d2l.errors import require
from lit_d2l.learners.logged_scores import logged_by, validated
from lit_d2l.metrics import Scored
from lit_d2l.plain_values import describe
from lit_d2l.predictors.average import has_own_step, mean_of
from lit_d2l.predictors.layout import Layout
from lit_d2l.runs.model_files import StoredModel, open_model
from lit_d2l.runs.outputs import record_scores
from lit_d2l.runs.scored_files import read_entrant
from lit_d2l.selection.cutoffs import about_cutoff
from lit_d2l.selection.other_rows import NEW_GROUPS, TIME_ORDERED
from lit_d2l.selection.plans import holdout
from lit_d2l.selection.scoring import as_constant, mean_score, pooled, prefixed
from lit_d2l.selection.unseen import batch_hashes, leaked, row_hashes

_DECIDE_THE_SPLIT = ("val_fraction", "test_fraction", "folds", "fold", "seed", "train_rows", "time")
_DECIDE_THE_CLASS = ("cutoff", "costs")
_EACH_FOLDS = (
    "What test_step logs ({}) is the mean of the fold models' own scores, not that of their average."
)
_SEEN_ALL = "the model has seen all of these rows; test it on others, or read its score with validate"


def validate(ckpt_path: str | Path, *, out: str | Path | None = None, **opening: Any) -> dict[str, Any]:
    """Score a model on its validation rows; after `cv` or `tune`, give its out-of-fold score.

    With another `cutoff` or other `costs` in `data`, the run's saved predictions are scored again.

    Args:
        ckpt_path: A run's `model.ckpt`.
        out: A folder for `metrics.json`.
        opening: `model`, `data` and `trust` as for `load`, and a dict of `trainer` flags.
    """
    stored = open_model(ckpt_path, **opening)
    header, recipe, data = stored.header, stored.recipe, stored.recipe.data
    trained_with, given = (header["config"]["data"] or {}).get("init_args", {}), describe(data.settings())
    if header["command"] != "fit":
        for name, value in trained_with.items():
            require(
                name in ("root", *_DECIDE_THE_CLASS)
                or (name == "metric" and "." in str(value))
                or given.get(name, value) == value
                or (value is None and "path" in name),
                f"the out-of-fold scores are for data.{name} {value}; "
                "leave the flag out, or score other rows with test --input",
            )
        scores = {
            name: value for name, value in header["scores"].items() if "val" in name or _is_for_others(name)
        }
        notes = [
            "These are the out-of-fold scores: the model itself has trained on every row.",
            *header["notes"],
        ]
        if recut := _recut(stored):
            scores, notes[1:] = _rescored(stored) | _for_others(stored), recut
        return record_scores({**scores, "notes": notes}, stored, out)
    require(
        data.fingerprint() == header["data"],
        "the data is not what this model was trained on; score other rows with test --input",
    )
    for name in trained_with.keys() & _DECIDE_THE_SPLIT:
        require(
            given.get(name) == trained_with[name],
            f"another data.{name} than {trained_with[name]} would validate on training rows; leave it out",
        )
    split, (model,) = holdout(recipe), stored.predictor().models
    require(len(split.scored), "this model was trained without validation rows; use test --input")
    scores = {}
    if recipe.task is not None and model.layout.entry is not None:
        constant = metrics.constant_prediction(
            data.rows.targets[split.train], recipe.task, data.weights_of(split.train)
        )
        scores = _of_rows(stored, "val", [data.rows[split.scored]], constant)[0]
    if not (scores and recipe.preferences.metrics):
        scores |= validated(recipe, model.module, split, split.scored)
    notes = _recut(stored) or header.get("notes", [])
    return record_scores({**scores, **_for_others(stored), "notes": notes}, stored, out)


def _recut(stored: StoredModel) -> list[str]:
    """A note, if the classes are now decided otherwise than in the run."""
    data, trained_with = stored.recipe.data, (stored.header["config"]["data"] or {}).get("init_args", {})
    given = data.settings() if isinstance(data, TableDataModule) else {}
    if all(given.get(name) in (None, trained_with.get(name)) for name in _DECIDE_THE_CLASS):
        return []
    require(len(data.classes) == 2, "a cut-off is for two classes; leave it out")
    return [about_cutoff(data.classes, data.task.cutoff)]


def _earlier(stored: StoredModel) -> dict[str, float]:
    """The run's scores, as far as they still hold."""
    scores = stored.header.get("scores", {})
    uncut = ("log_loss", *metrics.RANKED)
    return (
        {n: value for n, value in scores.items() if n.partition("/")[2] in uncut}
        if _recut(stored)
        else scores
    )


def _for_others(stored: StoredModel) -> dict[str, float]:
    return {name: value for name, value in _earlier(stored).items() if _is_for_others(name)}


def _rescored(stored: StoredModel) -> dict[str, float]:
    """The out-of-fold scores at the recipe's cut-off."""
    task, folder = stored.recipe.task, stored.path.parent
    assert task is not None
    rows = replace(read_entrant(folder).scored, chosen=None)
    folds = [rows.part(rows.folds == fold) for fold in np.unique(rows.folds)]
    found = {name: mean_score(name, folds, task)[0] for name in metrics.metrics_of(task)}
    require(
        math.isclose(found["log_loss"], stored.header["scores"]["val/log_loss"], rel_tol=1e-4),
        f"the predictions saved in {folder} are not this model's; open model.ckpt in its own run folder",
    )
    return prefixed("val", found | Scored.pooled(folds).class_scores(task, stored.recipe.data.classes))


def test(
    ckpt_path: str | Path, input: Any = None, *, out: str | Path | None = None, **opening: Any
) -> dict[str, Any]:
    """Score the delivered model on labelled rows that it has not seen: `input`, or the data's test split.

    The other arguments are `validate`'s.
    """
    stored = open_model(ckpt_path, needs_data=input is None, **opening)
    scores, notes = (_test_batches if stored.recipe.task is None else _test_rows)(stored, input)
    # The run's own scores, to hold these against.
    header, names = stored.header, {name.partition("/")[2] for name in scores}
    earlier = {
        name: value
        for name, value in _earlier(stored).items()
        if _is_for_others(name) or (name.count("/") == 1 and name.removeprefix("val/") in names)
    }
    others = list(filter(_is_for_others, earlier))
    notes += [note for note in header.get("notes", []) if any(name in note for name in others)]
    notes += _recut(stored)
    if stored.unopened_metric:
        notes.append(
            f"The run's metric {stored.unopened_metric} is left out; it needs --trust, or to be given again."
        )
    return record_scores({**earlier, **scores, "notes": notes}, stored, out)


def _is_for_others(name: str) -> bool:
    return name.startswith((f"{TIME_ORDERED}/", f"{NEW_GROUPS}/"))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it wherever it is imported


def _left_out(count: int) -> list[str]:
    return [f"{count:,} rows are left out of the score, as the model has seen them."] if count else []


def _test_rows(stored: StoredModel, input: Any) -> tuple[dict[str, float], list[str]]:
    """For a built-in data module."""
    data, models = stored.recipe.data, stored.predictor().models
    if input is None:
        trained_with = stored.header["config"]["data"]["init_args"]
        require(
            data.hparams["test_fraction"] == trained_with["test_fraction"]
            and (not data.hparams["test_fraction"] or data.fingerprint() == stored.header["data"]),
            "the data or its test split differs from the run's, so it may hold training rows; use --input",
        )
    chunks = [data.labelled_test_rows()] if input is None else data.read_input(input, labelled=True)
    # Rows set aside before training may equal a training row, but they are not training rows.
    seen = None if input is None and data.hparams["test_fraction"] else stored.checkpoint.get("seen_rows")
    has_step = has_own_step(models[0].module, "test_step")
    if (departures := data.departures()) is not None:
        chunks = (departures.add(rows) or rows for rows in chunks)
    chunks = list(chunks) if has_step else chunks
    unweighted: list[str] = []
    if weight := data.hparams.get("weight"):
        chunks = list(chunks)
        unweighted = [f"There is no column {weight!r}, so all rows count alike."] * (
            chunks[0].weights is None
        )
    constant = torch.tensor(data.task.constant, dtype=torch.float64)
    scores, unseen = _of_rows(stored, "test", chunks, constant, seen)
    notes = _left_out(int((~unseen).sum())) + unweighted + ([] if departures is None else departures.notes())
    if has_step:
        rows = Rows.join(chunks)[np.flatnonzero(unseen)]
        finished = [TensorDataset(*model.finished((rows.x, rows.targets))) for model in models]
        logged = _mean_logged(
            stored, [{"dataloaders": DataLoader(own, data.evaluated_rows)} for own in finished]
        )
        notes += [_EACH_FOLDS.format(", ".join(logged.keys() - scores.keys()))] if models[1:] else []
        scores = {**logged, **scores}
    require(
        scores, f"{type(models[0].module).__name__} has no test_step, and no forward that predicts; add one"
    )
    return scores, notes


def _mean_logged(stored: StoredModel, feeds: list[dict[str, Any]]) -> dict[str, float]:
    modules = stored.predictor().members
    logged = [logged_by(stored.recipe, "test", m, **feed) for m, feed in zip(modules, feeds, strict=True)]
    return {name: float(np.mean([each[name] for each in logged])) for name in logged[0]}


def _of_rows(
    stored: StoredModel, part: str, chunks: Iterable[Rows], constant: Tensor, seen: Tensor | None = None
) -> tuple[dict[str, float], np.ndarray]:
    """The scores of labelled chunks of rows, and which rows count, since they are not among the `seen`."""
    recipe, predictor = stored.recipe, stored.predictor()
    can_predict = predictor.models[0].layout.entry is not None
    values = sharded_values(recipe, predictor) or predictor.values if can_predict else torch.clone
    parts = [
        (Scored(values(rows.x), rows.targets, rows.weights_of()), None if seen is None else row_hashes(rows))
        for rows in chunks
    ]
    require(parts, "no row has a target, so there is nothing to score")
    each, hashes = zip(*parts, strict=True)
    scored, task = Scored.pooled(each), recipe.task
    assert task is not None
    unseen = (
        np.ones(len(scored), dtype=bool) if seen is None else ~leaked(np.concatenate(hashes), seen.numpy())
    )
    require(unseen.any(), _SEEN_ALL)
    scored = scored[unseen]
    require(
        scored.weights is None or scored.weights.any(), "every weight is zero, so there is nothing to score"
    )
    require(
        task.metric != "log_rmse" or scored.target.min() > 0,
        "log_rmse needs targets above 0; set --data.metric rmse",
    )
    if not can_predict:
        return {}, unseen
    baseline = prefixed(f"{part}_baseline", as_constant(scored, constant, recipe).scores(task))
    return _measured(part, scored, task, recipe.data.classes) | baseline, unseen


def _measured(part: str, scored: Scored, task: Any, classes: Any) -> dict[str, float]:
    return prefixed(part, scored.scores(task) | (scored.class_scores(task, classes) if task.classify else {}))


@dataclass
class _Conformed:
    loader: Any
    layout: Layout

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        for batch in map(self.layout.conformed, self.loader):
            yield pytree.tree_map_only(Tensor, lambda t: t.float() if t.dtype == self._foreign else t, batch)

    @property
    def _foreign(self) -> torch.dtype | None:
        """Targets in float64 are taken down too, unless training had such inputs."""
        return (
            None if any(each.get("dtype") == torch.float64 for each in self.layout.inputs) else torch.float64
        )


def _test_batches(stored: StoredModel, input: Any) -> tuple[dict[str, float], list[str]]:
    """For data of the user's own. `test_step` runs once, and gets the folds' average from `forward`."""
    data, predictor = stored.recipe.data, stored.predictor()
    model, name = predictor.models[0], type(predictor.members[0]).__name__
    loader = data.own_loader("test_dataloader") if input is None else batches_of(read_arrays(input))
    batches: Any = loader if isinstance(loader, DataLoader) else []
    if input is not None and not model.changes_batches:
        batches = loader = _Conformed(loader, model.layout)
    if (seen := stored.checkpoint.get("seen_batch_rows")) is not None and batches:
        hashes = np.concatenate([batch_hashes(batch) for batch in batches])
        count = int(leaked(hashes, seen.numpy()).sum())
        require(not count, f"the model has trained on {count:,} or more of these rows; test it on others")
    scores: dict[str, float] = {}
    if (task := model.layout.task) is not None and batches:
        with torch.no_grad():
            finished = map(model.finished, batches)
            pairs = [
                (mean_of(*(m.outputs(batch) for m in predictor.models)), model.target(None, batch))
                for batch in finished
            ]
        outputs, target = pooled(pairs)
        if not task.classify or 0 <= target.min() <= target.max() < task.outputs:
            scores = _measured(
                "test", Scored(model.values(outputs), target), task, list(map(str, range(task.outputs)))
            )
    if not has_own_step(model.module, "test_step"):
        require(scores, f"{name} has no test_step; add one")
        return scores, []
    module = copy.deepcopy(model.module)
    calls: list[None] = []

    def average(*args: Any, **kwargs: Any) -> Any:
        calls.append(None)
        return predictor.to(module.device)(*args, **kwargs)

    def use_average() -> None:
        if predictor.models[1:] and model.layout.entry is not None:
            module.get_submodule(model.layout.entry).forward = average

    feed = data.feeding_test(loader)
    logged = logged_by(stored.recipe, "test", module, use_average, datamodule=feed)
    if calls or not predictor.models[1:]:
        return {**scores, **logged}, []
    logged = _mean_logged(stored, [{"datamodule": feed}] * len(predictor.models))
    return {**logged, **scores}, [_EACH_FOLDS.format(", ".join(logged))]
