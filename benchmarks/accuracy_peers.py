"""Runs the peers of the accuracy benchmark, and adds to peer_results.json what it lacks.

    python benchmarks/accuracy_peers.py --set held_out tuning
    python benchmarks/accuracy_peers.py --set held_out tuning --autogluon ENVIRONMENT/bin/python

Four peers run at their defaults on one thread. AutoGluon gets two cores, `best_quality` and the first split.
Its accuracy depends on what it gets done in its time, so give it a quiet machine. Its environment is:

    pip install torch==2.13.0 'autogluon.tabular[lightgbm,catboost,xgboost]==1.6.3'
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from accuracy_splits import Table, add_table_options, chosen_tables
from filelock import FileLock
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

PEERS = ("linear", "lightgbm", "catboost", "realmlp")
RESULTS = Path(__file__).with_name("peer_results.json")


class Result(TypedDict):
    error: float
    seconds: float


def peer_features(table: Table) -> pd.DataFrame:
    """Floats and categories. Dates are spelt out as numbers, so that the peers see what we see."""
    columns: list[pd.Series] = []
    for _, column in table.frame.drop(columns=table.target).items():
        if pd.api.types.is_datetime64_any_dtype(column):
            columns.append((column - pd.Timestamp(0)) / pd.Timedelta(days=1))
            columns += [getattr(column.dt, part).astype(float) for part in ("month", "day", "day_of_week")]
        elif pd.api.types.is_numeric_dtype(column):
            columns.append(column.astype(float))
        else:
            columns.append(column.fillna("(missing)").astype("category"))
    # LightGBM refuses some characters in names.
    return pd.DataFrame({f"x{n}": column for n, column in enumerate(columns)})


def make_peer(peer: str, classify: bool, numbers: list[str], categories: list[str]) -> Any:
    if peer == "linear":
        encode = make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
        )
        return make_pipeline(encode, LogisticRegression(max_iter=1000) if classify else Ridge())
    if peer == "lightgbm":
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMClassifier if classify else LGBMRegressor)(n_jobs=1, random_state=0, verbose=-1)
    if peer == "catboost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        return (CatBoostClassifier if classify else CatBoostRegressor)(
            cat_features=categories, thread_count=1, random_seed=0, verbose=0, allow_writing_files=False
        )
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    return (RealMLP_TD_Classifier if classify else RealMLP_TD_Regressor)(
        device="cpu", n_threads=1, random_state=0
    )


def run_peer(peer: str, table: Table, split: int) -> Result:
    """The seconds are the processor's, so that other jobs matter little, and cover fitting and predicting."""
    train, test = table.split(split)
    x = peer_features(table)
    numbers, categories = list(x.select_dtypes("number")), list(x.select_dtypes("category"))
    if peer == "realmlp":  # it refuses missing numbers
        x = x.fillna(x.loc[train.index, numbers].median().fillna(0))
    model = make_peer(peer, bool(table.classes), numbers, categories)
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(x.loc[train.index], table.truth(train))
        unseen = x.loc[test.index]
        prediction = model.predict_proba(unseen) if table.classes else np.ravel(model.predict(unseen))
        seconds = time.process_time() - start
    return Result(error=table.error(test, prediction), seconds=round(seconds, 2))


def run_autogluon(python: str, table: Table, time_limit: float) -> Result:
    train, test = table.split(0)
    script = Path(__file__).with_name("accuracy_autogluon.py")
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(Path(folder, "train.parquet"), index=False)
        test.drop(columns=table.target).to_parquet(Path(folder, "test.parquet"), index=False)
        subprocess.run([python, "-I", script, folder, table.target, str(time_limit)], check=True)
        with np.load(Path(folder, "result.npz")) as saved:
            return Result(error=table.error(test, saved["prediction"]), seconds=saved["seconds"].round(2))


def read_results(path: Path) -> dict[str, Result]:
    """Keyed by `TABLE/SPLIT/PEER`."""
    return json.loads(path.read_text()) if path.exists() else {}


def add_result(path: Path, key: str, result: Result) -> None:
    """Processes may share the file. Their lock lies elsewhere, to keep it out of the repository."""
    with FileLock(Path(tempfile.gettempdir(), f"{path.name}.lock")):
        results = read_results(path) | {key: result}
        lines = [f"{json.dumps(name)}: {json.dumps(results[name])}" for name in sorted(results)]
        draft = path.with_suffix(".part")
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_table_options(parser)
    parser.add_argument("--cache", type=Path, default=RESULTS, help="the JSON file to read and extend")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--autogluon", metavar="PYTHON", help="run AutoGluon alone, with this interpreter")
    parser.add_argument("--autogluon_seconds", type=float, default=180, help="its time limit for a table")
    args = parser.parse_args()
    for table in chosen_tables(args):
        runs = [(split, peer) for split in range(args.splits or table.usual_splits) for peer in args.peers]
        for split, peer in [(0, "autogluon")] if args.autogluon else runs:
            key = f"{table.name}/{split}/{peer}"
            if key in read_results(args.cache):
                continue
            if args.autogluon:
                result = run_autogluon(args.autogluon, table, args.autogluon_seconds)
            else:
                result = run_peer(peer, table, split)
            add_result(args.cache, key, result)
            print(f"{key:28}{result['error']:12.5g}{result['seconds']:8.1f} s", flush=True)


if __name__ == "__main__":
    main()
