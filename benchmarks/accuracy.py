"""Our error against the best peer of each table, on the same repeated 80/20 splits.

    python benchmarks/accuracy.py cv [--splits 3] [--extra PATH:TARGET ...]
    python benchmarks/accuracy.py tune
    python benchmarks/accuracy.py house_best

The peers' results are cached, since RealMLP takes minutes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from accuracy_peers import PEERS, Table, cached_result, load_tables, make_peer
from sklearn.linear_model import LassoCV

import lit_d2l
from lit_d2l.cli.main import main as command_line


def run_ours(command: str, table: Table, split: int) -> tuple[float, float]:
    """The error and the seconds. Like the peers', they cover fitting and predicting a frame."""
    train, test = table.split(split)
    run = lit_d2l.tune if command == "tune" else lit_d2l.cross_validate
    start = time.perf_counter()
    data = lit_d2l.TableDataModule(table.frame.iloc[train], table.target)
    result = run(lit_d2l.TableModel, data, trainer={"enable_progress_bar": False})
    prediction = result.model.predict(table.frame.iloc[test])[table.target].to_numpy()
    return table.error(test, prediction), time.perf_counter() - start


def compare(command: str, tables: list[Table], args: argparse.Namespace) -> None:
    rows = []
    for table in tables:
        splits = range(args.splits or table.usual_splits)
        peers = {p: [cached_result(args.cache, p, table, n, args.threads) for n in splits] for p in PEERS}
        errors = {peer: np.mean([run["error"] for run in runs]) for peer, runs in peers.items()}
        error, seconds = np.mean([run_ours(command, table, split) for split in splits], axis=0)
        theirs = np.mean([run["seconds"] for run in peers["realmlp"]])
        ratio = error / min(errors.values())
        rows.append({"rows": len(table.frame), **errors, "ours": error, "ratio": ratio})
        rows[-1] |= {"seconds": seconds, "realmlp_seconds": theirs}
        print(f"{table.name:16}{ratio:7.3f}{seconds:8.1f} s", flush=True)
    frame = pd.DataFrame(rows, [table.name for table in tables])
    print(frame.to_string(float_format="{:.5g}".format))
    print(f"geometric mean {np.exp(np.log(frame['ratio']).mean()):.3f}, worst {frame['ratio'].max():.3f}")
    print(f"seconds against RealMLP's: {frame['seconds'].sum() / frame['realmlp_seconds'].sum():.2f}")


def house_best(table: Table, seeds: int, threads: int) -> None:
    """Out-of-fold log-RMSE on all rows. The peers get our folds, and the logarithm of the price."""
    x, y = table.features(), np.log(table.frame[table.target].to_numpy())
    numbers, categories = list(x.select_dtypes("number")), list(x.select_dtypes("category"))
    skewed = [name for name in numbers if x[name].skew() > 0.75]
    rows = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            command_line(["cv", "--config=house_best", f"--seed_everything={seed}", f"--out={out}"])
            oof = pd.read_csv(Path(out) / "oof.csv")
        predictions = {"ours": np.log(oof["prediction"].to_numpy())}
        for peer in ("catboost", "lasso"):
            predictions[peer] = np.empty(len(y))
            inputs = x if peer == "catboost" else x.assign(**np.log1p(x[skewed]))
            for fold in oof["fold"].unique():
                held = (oof["fold"] == fold).to_numpy()
                model = make_peer(peer.replace("lasso", "linear"), False, numbers, categories, threads)
                if peer == "lasso":
                    model.steps[-1] = ("lasso", LassoCV(max_iter=10_000))
                predictions[peer][held] = model.fit(inputs[~held], y[~held]).predict(inputs[held])
        rows.append({name: np.sqrt(np.mean((values - y) ** 2)) for name, values in predictions.items()})
    print(pd.DataFrame(rows).rename_axis("seed").round(4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["cv", "tune", "house_best"])
    parser.add_argument("--cache", type=Path, default=Path("runs/peers.json"), help="the peers' results")
    parser.add_argument("--splits", type=int, help="how many 80/20 splits; by default 3 to 10, by size")
    parser.add_argument("--threads", type=int, default=1, help="for every contestant")
    parser.add_argument("--extra", nargs="+", default=[], metavar="PATH:TARGET", help="more CSV files")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="run just these tables")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    args.cache.parent.mkdir(parents=True, exist_ok=True)
    tables = [table for table in load_tables(args.extra) if not args.only or table.name in args.only]
    if args.command == "house_best":
        house_best(next(table for table in tables if table.name == "house"), args.splits or 3, args.threads)
    else:
        compare(args.command, tables, args)


if __name__ == "__main__":
    main()
