"""Made-up tables."""

import numpy as np
import pandas as pd

#: The flags for `prices`, saved as train.csv.
PRICES = "--config table --data.path train.csv --data.target price"


def shop(rows, seed=0):
    """Skewed numbers, gaps, a category and a date; `price` to regress on, and its `band` to classify."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": generator.lognormal(4, 1, rows),
            "town": generator.choice(["Oslo", "Bern", "Lima", None], rows),
            "age": np.where(generator.random(rows) < 0.1, np.nan, generator.normal(30, 5, rows)),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(0, 900, rows), "D"),
        }
    )
    price = np.log(frame["size"]) + (frame["town"] == "Oslo") + generator.normal(0, 0.1, rows)
    return frame.assign(price=price, band=pd.cut(price, [-9, 3.5, 5, 99], labels=["low", "mid", "top"]))


def prices(rows, seed=0):
    return shop(rows, seed).drop(columns="band")


def noise(rows, columns, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, columns))).add_prefix("x")
