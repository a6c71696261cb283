"""Where the commands that use a stored model may write."""

import json
from pathlib import Path
from typing import Any

from lit_d2l.errors import require
from lit_d2l.runs.model_files import StoredModel
from lit_d2l.runs.run import METRICS, MODEL, write_metrics


def record_scores(scores: dict[str, Any], stored: StoredModel, out: str | Path | None) -> dict[str, Any]:
    """Write the scores, beside those of the same model if the folder has them."""
    if out is None or not stored.recipe.is_main_process:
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


def check_predictions_file(output: str | Path, stored: StoredModel, input: Any) -> None:
    settings = stored.recipe.data.settings()
    sources = [input, stored.path, settings.get("path"), settings.get("test_path")]
    require(
        Path(output).resolve() not in {Path(s).resolve() for s in sources if isinstance(s, str | Path)},
        f"{output} is an input of this model, and would be overwritten; choose another --output",
    )
