"""A run folder's held-out predictions, written for `compare` and read back."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from lit_d2l.errors import UsageError, require
from lit_d2l.files import write_file
from lit_d2l.runs.folders import CONFIG, METRICS, OOF, SCORED
from lit_d2l.selection.comparison import Entrant
from lit_d2l.selection.result import Result
from lit_d2l.selection.scored_rows import ScoredRows

_PROBABILITY = "probability_"


def write_scored(folder: Path, result: Result) -> None:
    if (scored := ScoredRows.of(result)) is not None:
        content = io.BytesIO()
        np.savez(content, **{name: value for name, value in vars(scored).items() if value is not None})
        write_file(folder / SCORED, content.getbuffer())


def entrant(
    name: str, config: Mapping[str, Any], metrics: Mapping[str, Any], scored: ScoredRows | None
) -> Entrant:
    if scored is None:
        raise UsageError(
            f"{name} has no held-out predictions to set against targets, so it cannot be compared"
        )
    data = (config["data"] or {}).get("init_args", {})
    kinds = {"later rows": data.get("time") or scored.is_ordered, "new groups": data.get("group")}
    holds_out = " of ".join(kind for kind, is_so in kinds.items() if is_so) or "any rows"
    return Entrant(name, config["model"]["class_path"].rpartition(".")[2], metrics, scored, holds_out)


def read_entrant(folder: Path) -> Entrant:
    """The finished run in this folder."""
    require(
        (folder / METRICS).is_file() and (folder / CONFIG).is_file(),
        f"{folder} holds no finished run; name the --out of a fit, cv or tune",
    )
    try:
        config, metrics = (
            yaml.safe_load((folder / CONFIG).read_bytes()),
            json.loads((folder / METRICS).read_bytes()),
        )
        if (folder / SCORED).exists():
            return entrant(str(folder), config, metrics, _from_arrays(folder / SCORED))
        scored = _from_oof(folder / OOF, config) if (folder / OOF).exists() else None
        return entrant(str(folder), config, metrics, scored)
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, yaml.YAMLError) as error:
        raise UsageError(f"a file in {folder} is damaged ({error}); run it again in a new folder") from error


def _from_arrays(path: Path) -> ScoredRows:
    with np.load(path, allow_pickle=False) as stored:
        found = {name: a if a.ndim and name != "classes" else a.tolist() for name, a in stored.items()}
    return ScoredRows(**found)


def _from_oof(path: Path, config: Mapping[str, Any]) -> ScoredRows | None:
    """For a run of format 1, which has no arrays."""
    oof, data = pd.read_csv(path, dtype=str, keep_default_na=False), config["data"] or {}
    settings, columns = data.get("init_args", {}), [name for name in oof if name.startswith(_PROBABILITY)]
    classes = [name.removeprefix(_PROBABILITY) for name in columns]
    if not {"target", *(columns or ["prediction"])} <= set(oof) or "output_0" in oof:
        return None
    target = pd.Index(classes).get_indexer(oof["target"]) if classes else oof[["target"]].to_numpy(float)
    if not data.get("class_path", "").startswith("lit_d2l.") and not (target % 1).any():
        return None  # these may be classes, and the predictions logits
    rows, folds = oof["row"].to_numpy(int), oof["fold"].to_numpy(int)
    values, floor = (
        oof[columns or ["prediction"]].to_numpy(float),
        target.min() if 0 < target.min() < 1 else 1.0,
    )
    units = None if settings.get("group") else rows
    return ScoredRows(rows, folds, units, values, target, classes, settings.get("cutoff") or 0.5, floor)
