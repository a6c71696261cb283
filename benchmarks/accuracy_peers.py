"""The tables, splits and peers of the accuracy benchmark, with a cache of the peers' results.

    python benchmarks/accuracy_peers.py --cache runs/peers.json [--extra PATH:TARGET ...]

Every peer runs at its defaults. Error is the RMSE or the misclassification rate on a held-out fifth.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from filelock import FileLock
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

PEERS = ("linear", "lightgbm", "catboost", "realmlp")
BUNDLED = {"diabetes": False, "breast_cancer": True, "digits": True}  # name: is it classification?
# name: file, target, columns to drop, arguments of read_csv
SHARED: dict[str, tuple[str, str, list[str], dict[str, Any]]] = {
    "house": (
        "kaggle_house_pred_train.csv",
        "SalePrice",
        ["Id"],
        {"keep_default_na": False, "na_values": "NA"},
    ),
    "student": ("student_por.csv", "G3", [], {"sep": ";"}),
    "telco": ("telco_churn.csv", "Churn", ["customerID"], {"na_values": " "}),
    "bike": ("seoul_bike.csv", "Rented Bike Count", [], {"parse_dates": ["Date"], "dayfirst": True}),
}


class Result(TypedDict):
    error: float
    seconds: float
    threads: int


@dataclass(frozen=True)
class Table:
    """Features and target in one frame. A target that is not a number means classification."""

    name: str
    frame: pd.DataFrame
    target: str

    @property
    def classify(self) -> bool:
        return not pd.api.types.is_numeric_dtype(self.frame[self.target])

    @property
    def usual_splits(self) -> int:
        """A fifth of a small table is a few dozen rows, so it takes more splits to tell methods apart."""
        return int(np.clip(round(20_000 / len(self.frame)), 3, 10))

    def split(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The row positions of 80/20 split number `index`, stratified for classes."""
        strata = self.frame[self.target] if self.classify else None
        train, test = train_test_split(
            np.arange(len(self.frame)), test_size=0.2, random_state=index, stratify=strata
        )
        return train, test

    def error(self, rows: np.ndarray, prediction: np.ndarray) -> float:
        truth = self.frame[self.target].to_numpy()[rows]
        if self.classify:
            return float(np.mean(truth != prediction))
        return float(np.sqrt(np.mean((truth - prediction) ** 2)))

    def features(self) -> pd.DataFrame:
        """Floats and categories. Dates are spelt out as numbers, so that the peers see what we see."""
        columns: dict[str, pd.Series] = {}
        for name, column in self.frame.drop(columns=self.target).items():
            if pd.api.types.is_datetime64_any_dtype(column):
                columns[f"{name} days"] = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
                for part in ("month", "day", "day_of_week"):
                    columns[f"{name} {part}"] = getattr(column.dt, part).astype(float)
            elif pd.api.types.is_numeric_dtype(column):
                columns[str(name)] = column.astype(float)
            else:
                columns[str(name)] = column.fillna("(missing)").astype("category")
        return pd.DataFrame(columns)


def load_tables(extra: Iterable[str] = ()) -> Iterator[Table]:
    """scikit-learn's tables, those found in $LIT_D2L_DATA, and CSV files given as PATH:TARGET."""
    for name, classify in BUNDLED.items():
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        if classify:
            frame["target"] = "class " + frame["target"].astype(str)
        yield Table(name, frame, "target")
    for name, (file, target, drop, options) in SHARED.items():
        path = Path(os.environ.get("LIT_D2L_DATA", ".")) / file
        if path.exists():
            yield Table(name, pd.read_csv(path, **options).drop(columns=drop), target)
        else:
            print(f"Skipping {name}: $LIT_D2L_DATA does not hold {file}.", file=sys.stderr)
    for spec in extra:
        file, _, target = spec.rpartition(":")
        yield Table(Path(file).stem, pd.read_csv(file), target)


def make_peer(peer: str, classify: bool, numbers: list[str], categories: list[str], threads: int) -> Any:
    if peer == "linear":
        encode = make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
        )
        return make_pipeline(encode, LogisticRegression(max_iter=1000) if classify else Ridge())
    if peer == "lightgbm":
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMClassifier if classify else LGBMRegressor)(n_jobs=threads, random_state=0, verbose=-1)
    if peer == "catboost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        return (CatBoostClassifier if classify else CatBoostRegressor)(
            cat_features=categories, thread_count=threads, random_seed=0, verbose=0, allow_writing_files=False
        )
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    return (RealMLP_TD_Classifier if classify else RealMLP_TD_Regressor)(
        device="cpu", n_threads=threads, random_state=0
    )


def run_peer(peer: str, table: Table, split: int, threads: int) -> Result:
    """Fit one peer on one split. The seconds cover fitting and predicting, not imports."""
    train, test = table.split(split)
    x, y = table.features(), table.frame[table.target].to_numpy()
    x.columns = [f"x{i}" for i in range(x.shape[1])]  # LightGBM refuses some characters in names
    numbers, categories = list(x.select_dtypes("number")), list(x.select_dtypes("category"))
    if peer == "realmlp":  # it refuses missing numbers
        x = x.fillna(x.iloc[train][numbers].median().fillna(0))
    labels, codes = np.unique(y, return_inverse=True)
    model = make_peer(peer, table.classify, numbers, categories, threads)
    with threadpool_limits(threads):
        start = time.perf_counter()
        model.fit(x.iloc[train], codes[train] if table.classify else y[train].astype(float))
        prediction = np.ravel(model.predict(x.iloc[test]))
        seconds = time.perf_counter() - start
    error = table.error(test, labels[prediction] if table.classify else prediction)
    return Result(error=error, seconds=seconds, threads=threads)


def read_cache(cache: Path) -> dict[str, Result]:
    """Results keyed by `TABLE/SPLIT/PEER`."""
    return json.loads(cache.read_text()) if cache.exists() else {}


def cached_result(cache: Path, peer: str, table: Table, split: int, threads: int) -> Result:
    """`run_peer`, unless the cache holds a run with as many threads. Processes may share a cache."""
    key = f"{table.name}/{split}/{peer}"
    result = read_cache(cache).get(key)
    if result is None or result["threads"] != threads:
        result = run_peer(peer, table, split, threads)
        with FileLock(f"{cache}.lock"):
            draft = cache.with_name(f"{cache.name}.part")
            draft.write_text(json.dumps(read_cache(cache) | {key: result}, indent=1, sort_keys=True))
            draft.replace(cache)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True, help="the JSON file to read and extend")
    parser.add_argument("--splits", type=int, help="how many 80/20 splits; by default 3 to 10, by size")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--extra", nargs="+", default=[], metavar="PATH:TARGET", help="more CSV files")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="run just these tables")
    args = parser.parse_args()
    tables = [table for table in load_tables(args.extra) if not args.only or table.name in args.only]
    for table in tables:
        for split in range(args.splits or table.usual_splits):
            for peer in args.peers:
                result = cached_result(args.cache, peer, table, split, args.threads)
                line = f"{table.name:16}{split:3} {peer:10}{result['error']:12.5g}{result['seconds']:8.1f} s"
                print(line, flush=True)


if __name__ == "__main__":
    main()
