"""`validate`, `test` and `predict`: what is done with a trained model."""

import collections
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lit_d2l.commands import own_modules
from lit_d2l.commands.model_files import StoredModel, open_model
from lit_d2l.commands.run import METRICS, MODEL, is_main_process, write_metrics
from lit_d2l.commands.shards import sharded_values
from lit_d2l.data.tables import write_csv
from lit_d2l.errors import require
from lit_d2l.nn import metrics
from lit_d2l.plain import describe
from lit_d2l.selection.custom import validated
from lit_d2l.selection.scoring import prefixed
from lit_d2l.selection.unseen import leaked, row_hashes


def validate(ckpt_path: str | Path, *, out: str | Path | None = None, **opening: Any) -> dict[str, Any]:
    """Score a model on its validation rows; after `cv` or `tune`, give its out-of-fold score.

    Args:
        ckpt_path: A run's `model.ckpt`.
        out: A folder for `metrics.json`.
        opening: `model`, `data` and `trust` as for `load`, and a dict of `trainer` flags.
    """
    stored = open_model(ckpt_path, **opening)
    header, data = stored.header, stored.job.data
    if header["command"] != "fit":
        _require_same_scoring(stored)
        scores = {name: value for name, value in header["scores"].items() if "val" in name}
        notes = [
            "These are the out-of-fold scores: the model itself has trained on every row.",
            *header["notes"],
        ]
        return _record({**scores, "notes": notes}, stored, out)
    require(
        data.fingerprint() == header["data"],
        "the data is not what this model was trained on; score other rows with test --input",
    )
    for name in (
        ("val_fraction", "folds", "fold", "seed", "train_rows", "time") if stored.job.is_stacked else ()
    ):
        trained_with = header["config"]["data"]["init_args"].get(name)
        require(
            data.hparams.get(name) == trained_with,
            f"another data.{name} than {trained_with} would validate on training rows; leave the flag out",
        )
    split = data.holdout()
    require(len(split.scored), "this model was trained without validation rows; use test --input")
    if stored.job.is_stacked:
        constant = metrics.constant_prediction(data.rows.targets[split.train], stored.job.task)
        scores = _scores(stored, "val", [data.rows[split.scored]], constant)[0]
    else:
        scores = validated(stored.job, stored.modules()[0], split)
    return _record({**scores, "notes": header.get("notes", [])}, stored, out)


def _require_same_scoring(stored: StoredModel) -> None:
    if not stored.job.is_stacked:
        return
    given = describe(stored.job.data.written_settings())
    for name, trained_with in stored.header["config"]["data"]["init_args"].items():
        require(
            name == "root" or given[name] == trained_with,
            f"the out-of-fold scores are for data.{name} {trained_with}; "
            "leave the flag out, or score other rows with test --input",
        )


def test(
    ckpt_path: str | Path, input: Any = None, *, out: str | Path | None = None, **opening: Any
) -> dict[str, Any]:
    """Score a model on labelled rows that it has not seen: `input`, or else the data set's test split.

    The other arguments are `validate`'s.
    """
    stored = open_model(ckpt_path, **opening)
    data = stored.job.data
    if not stored.job.is_stacked:
        return _record(own_modules.test_scores(stored, input), stored, out)
    if input is None:
        _require_same_test_split(stored)
    chunks = [data.labelled_test_rows()] if input is None else data.read_input(input, labelled=True)
    # Rows set aside before training may equal a training row, but they are not training rows.
    is_set_aside = input is None and data.hparams["test_fraction"]
    constant = torch.tensor(stored.job.task.constant, dtype=torch.float64)
    scores, left_out = _scores(
        stored, "test", chunks, constant, None if is_set_aside else stored.checkpoint.get("seen_rows")
    )
    notes = [f"{left_out:,} rows are left out of the score, as the model has seen them."] if left_out else []
    return _record({**scores, "notes": notes}, stored, out)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it wherever it is imported


def _require_same_test_split(stored: StoredModel) -> None:
    data = stored.job.data
    trained_with = stored.header["config"]["data"]["init_args"]["test_fraction"]
    require(
        data.hparams["test_fraction"] == trained_with
        and (not trained_with or data.fingerprint() == stored.header["data"]),
        "the data or its test split differs from the run's, so test rows may be training rows; use --input",
    )


def _scores(
    stored: StoredModel, part: str, chunks: Any, constant: torch.Tensor, seen: torch.Tensor | None = None
) -> tuple[dict[str, float], int]:
    """The scores of labelled chunks of rows, and how many rows were left out as `seen`."""
    job, values = stored.job, sharded_values(stored.job, stored.model())
    parts: list[tuple[torch.Tensor, torch.Tensor, np.ndarray | None]] = [
        (values(rows.x), rows.targets, None if seen is None else row_hashes(rows)) for rows in chunks
    ]
    require(parts, "no row has a target, so there is nothing to score")
    predictions, targets, hashes = zip(*parts, strict=True)
    prediction, target = torch.cat(predictions), torch.cat(targets)
    unseen = (
        np.ones(len(target), dtype=bool) if seen is None else ~leaked(np.concatenate(hashes), seen.numpy())
    )
    require(
        unseen.any(),
        "the model has seen all of these rows; test it on others, or read its score with validate",
    )
    prediction, target, task = prediction[unseen], target[unseen], job.task
    require(
        task.metric != "log_rmse" or target.min() > 0,
        "log_rmse needs targets above 0; set --data.metric rmse",
    )
    scores = metrics.all_scores(prediction, target, task)
    if task.classify:
        scores |= metrics.class_scores(prediction, target, task, job.data.classes)
    baseline = prefixed(
        f"{part}_baseline", metrics.all_scores(constant.expand(len(target), -1), target, task)
    )
    return prefixed(part, scores) | baseline, int((~unseen).sum())


def predict(
    ckpt_path: str | Path, input: Any = None, output: str | Path | None = None, **opening: Any
) -> pd.DataFrame | int:
    """Predict a file or DataFrame, or else the data set's test rows.

    Returns:
        The predictions; or, with `output`, the number of rows streamed to that CSV file.
    """
    stored = open_model(ckpt_path, **opening)
    if stored.job.is_stacked:
        predictor = stored.model()
        frames = predictor.frames(input, sharded_values(stored.job, predictor))
    else:
        frames = iter([own_modules.predictions(stored, input)])
    if output is None:
        return pd.concat(frames, ignore_index=True)
    sources = [
        input,
        ckpt_path,
        *(stored.job.data.hparams.get(n) for n in ("path", "test_path") if stored.job.is_stacked),
    ]
    require(
        Path(output).resolve() not in {Path(s).resolve() for s in sources if isinstance(s, str | Path)},
        f"{output} is an input of this model, and would be overwritten; choose another --output",
    )
    lengths: list[int] = []
    counted = (lengths.append(len(frame)) or frame for frame in frames)  # type: ignore[func-returns-value]
    if is_main_process():
        write_csv(Path(output), counted)
    collections.deque(counted, maxlen=0)  # the other ranks must still do their share
    return sum(lengths)


def _record(scores: dict[str, Any], stored: StoredModel, out: str | Path | None) -> dict[str, Any]:
    """Write the scores, beside those of the same model if the folder has them."""
    if out is None or not is_main_process():
        return scores
    path = Path(out) / METRICS
    require(
        not (Path(out) / MODEL).exists() or (Path(out) / MODEL).samefile(stored.path),
        f"{out} holds the run of another model; choose another --out",
    )
    earlier = json.loads(path.read_text()) if path.exists() and (Path(out) / MODEL).exists() else {}
    kept = {name: value for name, value in earlier.items() if not name.startswith("test")}
    notes = list(dict.fromkeys([*earlier.get("notes", []), *scores["notes"]]))
    write_metrics(path, {**earlier, **scores, **kept, "notes": notes})
    return scores
