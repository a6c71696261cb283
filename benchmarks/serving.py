"""How fast the default table model predicts, beside CatBoost with its defaults.

    python benchmarks/tables.py
    python benchmarks/serving.py [TABLE ...]

Both train on the whole table, once; they are kept in --folder. The times are the processor's, on one thread.
The contestants take turns, and each one's median counts, so other jobs on the machine slow all alike.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from tables import FOLDER, SOURCES
from threadpoolctl import threadpool_limits

import lit_d2l

TABLES = ("house", "telco", "bike", "letter")
TURNS, ROWS_IN_A_TURN, MANY_ROWS = 9, 50, 50_000


class Peer:
    """CatBoost, behind the little that it needs done to raw rows: it takes neither dates nor missing text."""

    def __init__(self, frame: pd.DataFrame, target: pd.Series, path: Path) -> None:
        self.names, self.dates = list(frame), list(frame.select_dtypes("datetime"))
        self.texts = list(frame.select_dtypes(exclude=["number", "datetime"]))
        classify = not pd.api.types.is_numeric_dtype(target)
        kind = CatBoostClassifier if classify else CatBoostRegressor
        model = kind(cat_features=self.texts, verbose=0, allow_writing_files=False)
        if not path.exists():
            model.fit(self.prepared(frame), target).save_model(str(path))
        model.load_model(str(path))
        self._predict = model.predict_proba if classify else model.predict

    def prepared(self, frame: pd.DataFrame) -> pd.DataFrame:
        dates = {name: frame[name].dt.as_unit("s").astype("int64") for name in self.dates}
        return frame.fillna(dict.fromkeys(self.texts, "")).assign(**dates)

    def cells(self, row: dict[str, Any]) -> dict[str, Any]:
        blanks = {name: "" for name in self.texts if not isinstance(row[name], str)}
        return row | blanks | {name: row[name].timestamp() for name in self.dates}

    def predict(self, rows: Any) -> Any:
        return self._predict(rows, thread_count=1)


def race(contestants: dict[str, Callable[[], Any]]) -> pd.Series:
    """Each one's median seconds, after a turn to warm up."""

    def seconds(run: Callable[[], Any]) -> float:
        started = time.process_time()
        run()
        return time.process_time() - started

    turns = [{name: seconds(run) for name, run in contestants.items()} for _ in range(TURNS + 1)]
    return pd.DataFrame(turns[1:]).median()


def measure(name: str, folder: Path) -> pd.Series:
    path, target = FOLDER / f"{name}.parquet", SOURCES[name].target
    if not (folder / "model.ckpt").exists():
        lit_d2l.cross_validate(lit_d2l.TableModel, lit_d2l.TableDataModule(str(path), target), 5, out=folder)
    frame, model = pd.read_parquet(path), lit_d2l.load(folder / "model.ckpt")
    peer = Peer(frame.drop(columns=target), frame.pop(target), folder / "catboost.cbm")
    rows = frame.sample(ROWS_IN_A_TURN, random_state=0).to_dict("records")
    many = frame.sample(MANY_ROWS, replace=True, random_state=0)
    prepared = peer.prepared(many)
    one_row = {
        "ms, lit-d2l": lambda: [model.predict(row) for row in rows],
        "ms, CatBoost by names": lambda: [peer.predict(pd.DataFrame([peer.cells(row)])) for row in rows],
        "ms, CatBoost by places": lambda: [peer.predict(list(peer.cells(row).values())) for row in rows],
    }
    bulk = {
        "rows/s, lit-d2l": lambda: model.predict(many),
        "rows/s, CatBoost": lambda: peer.predict(prepared),
    }
    with threadpool_limits(1):
        figures = [(1000 * race(one_row) / len(rows)).round(2), (len(many) / race(bulk)).round(-3)]
    return pd.concat([*figures, pd.Series({"MB": round((folder / "model.ckpt").stat().st_size / 1e6, 1)})])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--folder", type=Path, default=Path("runs/serving"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    pa.set_cpu_count(1)
    warnings.simplefilter("ignore", lit_d2l.RangeWarning)
    print(pd.DataFrame({name: measure(name, options.folder / name) for name in options.tables}).T.to_string())


if __name__ == "__main__":
    main()
