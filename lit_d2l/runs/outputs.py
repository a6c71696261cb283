"""Where the commands that use a stored model may write: never over an input, or another model's results."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from lit_d2l.errors import UsageError, require
from lit_d2l.plain_values import flatten
from lit_d2l.runs.folders import METRICS, MODEL, RUN_FILES, holds_run, locked
from lit_d2l.runs.model_files import StoredModel
from lit_d2l.runs.run import write_metrics

#: Says whose scores they are, in a folder that does not hold the model.
_OWNER = "model_sha256"


def record_scores(scores: dict[str, Any], stored: StoredModel, out: str | Path | None) -> dict[str, Any]:
    """Write the scores, beside those of the same model if the folder has them."""
    if out is None or not stored.recipe.is_main_process:
        return scores
    folder, checksum = Path(out).expanduser(), _checksum(stored.path)
    with locked(folder):
        earlier, is_run = _scores_in(folder / METRICS), holds_run(folder)
        require(
            not is_run or ((folder / MODEL).is_file() and _checksum(folder / MODEL) == checksum),
            f"{out} holds another run than this model's; choose another --out",
        )
        require(
            not (folder / METRICS).exists()
            or earlier.get(_OWNER) == checksum
            or (is_run and _OWNER not in earlier and "metric" in earlier),
            f"{folder / METRICS} holds other results than this model's; choose another --out",
        )
        is_test = any(name.startswith("test") for name in scores)
        kept = {name: value for name, value in earlier.items() if not (is_test and name.startswith("test"))}
        notes = list(dict.fromkeys([*earlier.get("notes", []), *scores["notes"]]))
        owner = {} if "metric" in earlier else {_OWNER: checksum}
        write_metrics(folder / METRICS, {**kept, **scores, **kept, "notes": notes, **owner})
    return scores


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _scores_in(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def check_output_file(output: str | Path, stored: StoredModel, input: Any = None) -> None:
    path = Path(output).resolve()
    require(path.suffix != ".ckpt", f"{output} would be taken for a checkpoint; choose another --output")
    require(
        path.name not in RUN_FILES or not (holds_run(path.parent) or (path.parent / METRICS).exists()),
        f"{output} is one of a run's own files; choose another --output",
    )
    if not path.exists():
        return
    require(path.is_file(), f"{output} is no plain file; choose another --output")
    settings = [*flatten(stored.header["config"]), *stored.recipe.data.settings().items()]
    named = [input, stored.path, *(value for _, value in settings)]
    require(
        not any(_names(value, path) for value in named),
        f"{output} is an input of this model, and would be overwritten; choose another --output",
    )


def _names(value: Any, path: Path) -> bool:
    with contextlib.suppress(OSError, TypeError, ValueError, RuntimeError):  # most settings are no paths
        return Path(value).expanduser().samefile(path)
    return False


def check_predictions_file(output: str | Path, stored: StoredModel, input: Any) -> None:
    check_output_file(output, stored, input)
    require(
        not (Path(output).exists() and _holds_features(Path(output), stored.recipe.data)),
        f"{output} holds rows of data, not predictions, and would be overwritten; choose another --output",
    )


def _holds_features(path: Path, data: Any) -> bool:
    """Whether the file is a table that the model could predict."""
    with contextlib.suppress(UsageError):
        return bool(data.task and data.reads_tables and next(data.read_input(path, labelled=False), None))
    return False
