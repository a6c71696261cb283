"""One run of AutoGluon. accuracy_peers.py starts it with the Python of AutoGluon's own environment.

    python accuracy_autogluon.py FOLDER TARGET SECONDS

It reads FOLDER/train.parquet and test.parquet, and writes FOLDER/result.npz.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

CORES = 2


def main(folder: Path, target: str, seconds: float) -> None:
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    classes = [] if pd.api.types.is_numeric_dtype(train[target]) else sorted(train[target].unique())
    start = time.perf_counter()
    predictor = TabularPredictor(
        target,
        problem_type={0: "regression", 2: "binary"}.get(len(classes), "multiclass"),
        eval_metric="log_loss" if classes else "root_mean_squared_error",
        path=str(folder / "models"),
    ).fit(
        train,
        presets="best_quality",
        time_limit=seconds,
        num_cpus=CORES,
        num_gpus=0,
        raise_on_no_models_fitted=False,  # else a trial of stacking that runs out of time ends the whole fit
    )
    prediction = predictor.predict_proba(test)[classes] if classes else predictor.predict(test)
    np.savez(folder / "result.npz", prediction=prediction.to_numpy(), seconds=time.perf_counter() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
