"""Our error over AutoGluon's, and over that of each table's best other peer, on the same 80/20 splits.

    python benchmarks/accuracy.py cv [--set tuning|held_out] [--only TABLE ...]
    python benchmarks/accuracy.py tune
    python benchmarks/accuracy.py house_best

The error is the log-loss for classes and the RMSE for numbers. tables.py writes the tables. The peers'
errors are read from peer_results.json, and a ratio is NaN until accuracy_peers.py has put them there.
For numbers it also shows how the 90% ranges do, beside one fixed width from the same held-out errors.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from accuracy_peers import PEERS, RESULTS, Result, make_peer, peer_features, read_results
from accuracy_splits import Table, add_table_options, chosen_tables, load_table
from sklearn.linear_model import LassoCV
from tables import HOUSE_TEST_PRICES
from threadpoolctl import threadpool_limits

import lit_d2l
from lit_d2l.cli.main import main as command_line

LEVEL = 0.9


def run_ours(command: str, table: Table, split: int) -> tuple[float, float, pd.DataFrame]:
    """The error, the seconds on the clock for fitting and predicting a frame, and each test row's range."""
    train, test = table.split(split)
    run = lit_d2l.tune if command == "tune" else lit_d2l.cross_validate
    start = time.perf_counter()
    data = lit_d2l.TableDataModule(train, table.target)
    result = run(lit_d2l.TableModel, data, trainer={"enable_progress_bar": False})
    prediction = result.model.predict(test.drop(columns=table.target))
    seconds = time.perf_counter() - start
    columns = [f"probability_{label}" for label in table.classes] or table.target
    ranges = pd.DataFrame() if table.classes else ranges_of(result, test, table.target)
    return table.error(test, prediction[columns].to_numpy(float)), seconds, ranges


def ranges_of(result: Any, test: pd.DataFrame, target: str) -> pd.DataFrame:
    found = result.model.predict(test.drop(columns=target), interval=LEVEL)
    fixed = 2 * (result.oof["target"] - result.oof["prediction"]).abs().quantile(LEVEL)
    return pd.DataFrame(
        {
            "covered": test[target].between(found["lower"], found["upper"]),
            "width": (found["upper"] - found["lower"]) / fixed,
            "third": pd.qcut(found[target].rank(method="first"), 3, labels=False),
        }
    )


def about_ranges(ranges: pd.DataFrame) -> dict[str, float]:
    if ranges.empty:
        return {}
    worst = ranges.groupby("third")["covered"].mean().min()
    return {
        "covered": ranges["covered"].mean(),
        "worst third": worst,
        "of fixed width": ranges["width"].mean(),
    }


def measure(command: str, table: Table, splits: int, results: dict[str, Result]) -> dict[str, float]:
    def error_of(peer: str, split: int) -> float:
        result = results.get(f"{table.name}/{split}/{peer}")
        return result["error"] if result else np.nan

    *figures, ranges = zip(*(run_ours(command, table, split) for split in range(splits)), strict=True)
    errors, seconds = np.array(figures)
    peers = {peer: np.mean([error_of(peer, split) for split in range(splits)]) for peer in PEERS}
    return {
        "rows": len(table.frame),
        "classes": len(table.classes),
        **peers,
        "ours": errors.mean(),
        "over AutoGluon": errors[0] / error_of("autogluon", 0),
        "over best peer": errors.mean() / np.min(list(peers.values())),
        "seconds": seconds.mean(),
        **about_ranges(pd.concat(ranges)),
    }


def compare(args: argparse.Namespace) -> None:
    results, rows = read_results(args.cache), {}
    for table in chosen_tables(args):
        row = rows[table.name] = measure(args.command, table, args.splits or table.usual_splits, results)
        ratios = f"{row['over AutoGluon']:7.3f}{row['over best peer']:7.3f}"
        print(f"{table.name:16}{row['ours']:11.5g}{ratios}{row['seconds']:8.1f} s", flush=True)
    if not rows:
        raise SystemExit("There is no table to run.")
    frame = pd.DataFrame.from_dict(rows, orient="index")
    print(frame.to_string(float_format="{:.5g}".format))
    for name in ("over AutoGluon", "over best peer"):
        known = frame[name].dropna()
        if len(known):
            mean, worst = np.exp(np.log(known).mean()), f"{known.max():.3f} ({known.idxmax()})"
            print(f"{name}: geometric mean {mean:.3f}, worst {worst}, on {len(known)} of {len(frame)} tables")
    print(f"mean seconds: {frame['seconds'].mean():.1f}")


def house_test_error(checkpoint: Path) -> float:
    """The log-RMSE on Kaggle's test houses."""
    if not HOUSE_TEST_PRICES.exists():
        return np.nan
    predicted = lit_d2l.predict(checkpoint)
    prices = pd.read_csv(HOUSE_TEST_PRICES, index_col="Id")["SalePrice"].loc[predicted["Id"].astype(int)]
    return float(np.sqrt(np.mean(np.log(predicted["SalePrice"].to_numpy() / prices.to_numpy()) ** 2)))


def house_best(seeds: int) -> None:
    """Out-of-fold log-RMSE on all rows. The peers get our folds, and the logarithm of the price."""
    table = load_table("house")
    x, y = peer_features(table), np.log(table.truth(table.frame))
    numbers, categories = list(x.select_dtypes("number")), list(x.select_dtypes("category"))
    skewed = [name for name in numbers if x[name].skew() > 0.75]
    rows = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            command_line(["cv", "--config=house_best", f"--seed_everything={seed}", f"--out={out}"])
            oof = pd.read_csv(Path(out) / "oof.csv")
            test_error = house_test_error(Path(out) / "model.ckpt")
        predictions = {"ours": np.log(oof["prediction"].to_numpy())}
        for peer in ("catboost", "lasso"):
            predictions[peer] = np.empty(len(y))
            inputs = x if peer == "catboost" else x.assign(**np.log1p(x[skewed]))
            for fold in oof["fold"].unique():
                held = (oof["fold"] == fold).to_numpy()
                model = make_peer(peer.replace("lasso", "linear"), False, numbers, categories)
                if peer == "lasso":
                    model.steps[-1] = ("lasso", LassoCV(max_iter=10_000))
                predictions[peer][held] = model.fit(inputs[~held], y[~held]).predict(inputs[held])
        errors = {name: np.sqrt(np.mean((values - y) ** 2)) for name, values in predictions.items()}
        rows.append(errors | {"ours on the test houses": test_error})
    print(pd.DataFrame(rows).rename_axis("seed").round(4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["cv", "tune", "house_best"])
    add_table_options(parser)
    parser.add_argument("--cache", type=Path, default=RESULTS, help="the peers' results")
    parser.add_argument("--threads", type=int, default=1, help="ours; AutoGluon has two, the other peers one")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with threadpool_limits(args.threads):
        if args.command == "house_best":
            house_best(args.splits or 3)
        else:
            compare(args)


if __name__ == "__main__":
    main()
