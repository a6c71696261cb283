"""The splits and the error that every contestant of the accuracy benchmark shares."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from tables import FOLDER, SETS, SOURCES

# Some contestants answer in float32, and one rounded zero should not decide a table.
LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Table:
    """Features and target in one frame. A target that is not a number means classification."""

    name: str
    frame: pd.DataFrame
    target: str

    @property
    def classes(self) -> list[str]:
        """In the order of a prediction's columns. Empty for a regression."""
        column = self.frame[self.target]
        return [] if pd.api.types.is_numeric_dtype(column) else sorted(column.unique())

    @property
    def usual_splits(self) -> int:
        """A fifth of a small table is a few dozen rows, so it takes more splits to tell methods apart."""
        return int(np.clip(round(6000 / len(self.frame)), 1, 3))

    def split(self, index: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The training and test rows of 80/20 split number `index`, stratified for classes."""
        strata = self.frame[self.target] if self.classes else None
        train, test = train_test_split(self.frame, test_size=0.2, random_state=index, stratify=strata)
        return train, test

    def truth(self, rows: pd.DataFrame) -> np.ndarray:
        """The targets as floats, or as positions in `classes`."""
        column = rows[self.target]
        return pd.Index(self.classes).get_indexer(column) if self.classes else column.to_numpy(float)

    def error(self, rows: pd.DataFrame, prediction: np.ndarray) -> float:
        """The log-loss of `(rows, classes)` probabilities, or the RMSE of `(rows,)` values."""
        truth = self.truth(rows)
        if self.classes:
            return float(-np.log(prediction[np.arange(len(rows)), truth].clip(LEAST_PROBABILITY)).mean())
        return float(np.sqrt(np.mean((truth - prediction) ** 2)))


def load_table(name: str) -> Table:
    return Table(name, pd.read_parquet(FOLDER / f"{name}.parquet"), SOURCES[name].target)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", nargs="+", choices=SETS, default=["tuning"], help="by default, tuning")
    parser.add_argument("--only", nargs="+", choices=SOURCES, metavar="TABLE", help="in place of a set")
    parser.add_argument("--extra", nargs="+", default=[], metavar="PATH:TARGET", help="more CSV files")
    parser.add_argument("--splits", type=int, help="how many 80/20 splits; by default 1 to 3, by size")


def chosen_tables(args: argparse.Namespace) -> Iterator[Table]:
    for name in args.only or [name for chosen in args.set for name in SETS[chosen]]:
        try:
            yield load_table(name)
        except FileNotFoundError:
            print(f"Skipping {name}: benchmarks/tables.py has not written it to {FOLDER}.", file=sys.stderr)
    for spec in args.extra:
        file, _, target = spec.rpartition(":")
        yield Table(Path(file).stem, pd.read_csv(file), target)
