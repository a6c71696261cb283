"""`predict`."""

import collections
from pathlib import Path
from typing import Any

import pandas as pd

from lit_d2l.api.shards import sharded_values
from lit_d2l.data.tables import write_csv
from lit_d2l.runs.model_files import open_model
from lit_d2l.runs.outputs import check_predictions_file


def predict(
    ckpt_path: str | Path,
    input: Any = None,
    output: str | Path | None = None,
    interval: float | None = None,
    explain: bool = False,
    **opening: Any,
) -> pd.DataFrame | int:
    """Predict a file, or whatever the model's own `predict` takes, or else the data set's test rows.

    `interval` and `explain` add columns, as in a table model's `predict`.

    Returns:
        The predictions; or, with `output`, the number of rows streamed to that CSV file.
    """
    stored = open_model(ckpt_path, needs_data=input is None, **opening)
    predictor = stored.predictor()
    frames = predictor.frames(input, sharded_values(stored.recipe, predictor), interval, explain)
    if output is None:
        return predictor.joined(frames)
    check_predictions_file(output, stored, input)
    lengths: list[int] = []
    counted = (lengths.append(len(frame)) or frame for frame in frames)  # type: ignore[func-returns-value]
    if stored.recipe.is_main_process:
        write_csv(Path(output), counted)
    collections.deque(counted, maxlen=0)  # the other ranks must still do their share
    return sum(lengths)
