"""The tables of the advice benchmark. Each has its target in the column `y`."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn import datasets

Maker = Callable[[Generator, int], pd.DataFrame]


def normal(draw: Generator, rows: int, columns: int) -> pd.DataFrame:
    return pd.DataFrame(draw.normal(size=(rows, columns))).add_prefix("x")


def generated(columns: int, truth: Callable[[np.ndarray], np.ndarray], classes: bool = False) -> Maker:
    """Normal features, and a function of them with noise of 0.2 to 0.6 times its own spread."""

    def make(draw: Generator, rows: int) -> pd.DataFrame:
        frame = normal(draw, rows, columns)
        y = truth(frame.to_numpy().T)
        y = (y - y.mean()) / y.std() + draw.uniform(0.2, 0.6) * draw.normal(size=rows)
        return frame.assign(y=np.where(y > 0, "yes", "no") if classes else y)

    return make


def bundled(name: str, classes: bool = True) -> Maker:
    def make(draw: Generator, rows: int) -> pd.DataFrame:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})
        frame = frame.assign(y="class " + frame["y"].astype(str)) if classes else frame
        return frame.sample(min(rows, len(frame)), random_state=draw)

    return make


def shared(file: str, target: str, **reading: object) -> Maker:
    def make(draw: Generator, rows: int) -> pd.DataFrame:
        frame = pd.read_csv(Path(os.environ["LIT_D2L_DATA"]) / file, **reading).rename(columns={target: "y"})
        return frame.sample(min(rows, len(frame)), random_state=draw)

    return make


#: The tables that the rules were shaped on.
SHAPING: dict[str, Maker] = {
    "line": generated(12, lambda x: x[:6].sum(0)),
    "wave": generated(5, lambda x: np.sin(2 * x[0]) + x[1] * x[2]),
    "ring": generated(4, lambda x: x[0] ** 2 + x[1] ** 2, classes=True),
    "wide": generated(30, lambda x: x[0] + np.abs(x[1]) + x[2] / 2),
    "diabetes": bundled("diabetes", classes=False),
    "breast_cancer": bundled("breast_cancer"),
    "student": shared("student_por.csv", "G3", sep=";"),
    "telco": shared("telco_churn.csv", "Churn", na_values=" "),
}
#: The tables that they are checked on.
CHECKING: dict[str, Maker] = {
    "steps": generated(8, lambda x: (x[0] > 0.5) + (x[1] > 0) * x[2] + x[3] / 3),
    "saddle": generated(6, lambda x: x[0] * x[1] + x[2] / 2, classes=True),
    "bumps": generated(10, lambda x: np.exp(-(x[0] ** 2)) * 3 + np.tanh(x[1] + x[2]) + np.cos(x[3])),
    "plane": generated(20, lambda x: np.linspace(1, 0, 20) @ x, classes=True),
    "wine": bundled("wine"),
    "digits": bundled("digits"),
    "house": shared("kaggle_house_pred_train.csv", "SalePrice"),
    "bike": shared("seoul_bike.csv", "Rented Bike Count", usecols=range(1, 14)),
}


def noise(draw: Generator, rows: int) -> pd.DataFrame:
    y = draw.normal(size=rows)
    return normal(draw, rows, draw.integers(3, 30)).assign(y=draw.choice([y, y > draw.uniform(0, 1)]))


def drifting(draw: Generator, rows: int) -> pd.DataFrame:
    """Dated rows whose level wanders, whose level climbs, or whose slope turns."""
    frame, time = normal(draw, rows, 4), np.linspace(0, 1, rows)
    drift = draw.choice([draw.normal(size=rows).cumsum() / 3, 12 * time, 3 * np.cos(5 * time) * frame["x1"]])
    y = frame["x0"] + drift + draw.normal(size=rows) / 2
    return frame.assign(date=pd.date_range("2020-01-01", periods=rows), y=y)


def priced(draw: Generator, rows: int) -> pd.DataFrame:
    """A price that its area explains to 96-99%."""
    frame = normal(draw, rows, 3).assign(area=draw.uniform(30, 200, rows))
    rest = draw.uniform(4, 7) * (frame["x0"] + draw.normal(size=rows))
    return frame.assign(y=2000 * (frame["area"] + rest))


def leaking(draw: Generator, rows: int) -> pd.DataFrame:
    frame = SHAPING["wave"](draw, rows)
    y = frame["y"]
    copies = [1.2 * y + 0.02 * draw.normal(size=rows), np.exp(y).round(2), np.floor(2 * y)]
    return frame.assign(leak=draw.choice(copies))


def hiding(kind: str) -> Maker:
    """A table whose best column is one that inference drops or misreads, or free text, or has many levels."""

    def make(draw: Generator, rows: int) -> pd.DataFrame:
        frame, size, grade = normal(draw, rows, 3), draw.uniform(20, 900, rows), draw.integers(3, size=rows)
        words, shop = np.array(["poor", "fair", "superb"])[grade], draw.integers(600, size=rows)
        serial = draw.permutation(10 * rows)[:rows]
        name, cells, effect = {
            "mixed": ("size", [f"ask {s:.0f}" if draw.random() < 0.25 else f"{s:.2f}" for s in size], size),
            "prose": (
                "remark",
                [f"lot {n} is in {w} shape" for n, w in zip(serial, words, strict=True)],
                grade,
            ),
            "code": ("ticket", [f"{w.upper()}-{n}" for n, w in zip(serial, words, strict=True)], grade),
            "id": ("unit_id", serial, serial),
            "levels": ("shop", [f"shop{n}" for n in shop], draw.normal(size=600)[shop]),
        }[kind]
        y = draw.uniform(1.2, 2) * effect / effect.std() + frame["x0"] + draw.normal(size=rows) / 2
        return frame.assign(**{name: cells}, y=y)

    return make
