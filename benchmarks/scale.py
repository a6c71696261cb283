"""How reading, an epoch, `predict` and memory grow with a table. Each size runs in a fresh process.

python benchmarks/scale.py [ROWSxCOLUMNS ...]
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import Table, csv
from timing import race, timed

SIZES = ["1000x50", "100000x50", "1000000x50", "5000x2000"]


def write_table(path: Path, rows: int, columns: int) -> None:
    """A fifth of the columns are categories."""
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(rows, columns - columns // 5)).round(4)
    frame = pd.DataFrame(numbers).add_prefix("x")
    levels = np.array(["north", "south", "east", "west", "none of these"], dtype=object)
    texts = pd.DataFrame(levels[generator.integers(5, size=(rows, columns // 5))]).add_prefix("c")
    y = numbers[:, 0] * numbers[:, 1] + (texts["c0"] == "east") + generator.normal(0, 0.3, rows)
    csv.write_csv(Table.from_pandas(pd.concat([frame, texts, y.rename("y")], axis=1)), path)


def reading(path: Path) -> dict[str, float]:
    from lit_d2l import TableDataModule

    return race(
        read_csv=lambda: pd.read_csv(path), ours=lambda: TableDataModule(str(path), "y").task
    ).to_dict()


def training(path: Path) -> dict[str, float]:
    from lit_d2l import TableDataModule, TableModel, cross_validate, predict

    data, out = TableDataModule(str(path), "y"), path.with_name("run")
    figures = {}
    figures["cv, 1 epoch"] = timed(
        lambda: cross_validate(TableModel, data, trainer={"max_epochs": 1}, out=out)
    )
    figures["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return figures | {"predict": timed(lambda: predict(out / "model.ckpt", path, out / "predictions.csv"))}


def main() -> None:
    table = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for size in sys.argv[1:] or SIZES:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "table.csv")
                fresh.submit(write_table, path, *map(int, size.split("x"))).result()
                table[size] = fresh.submit(reading, path).result() | fresh.submit(training, path).result()
    print(pd.DataFrame(table).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
