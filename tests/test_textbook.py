"""docs/textbook.md: its quotations, and its answers, which are run as the notebook that is made from it."""

import json
import re
import runpy
import shutil
import textwrap
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/textbook.md").read_text("utf-8")
NOTEBOOK = ROOT / "docs/textbook.ipynb"
DROPOUT, HOUSES = "Dropout", "K-fold on house prices"
SECTIONS = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", PAGE))
KEEP_FRAMES = "pd.to_pickle({n: v for n, v in globals().items() if type(v) is pd.DataFrame}, 'frames.pkl')"


def test_the_notebook_is_made_from_the_page():
    made = runpy.run_path(str(ROOT / "scripts/notebook.py"))["notebook_of"](PAGE)
    assert NOTEBOOK.read_text("utf-8") == made, "run python scripts/notebook.py"


@pytest.mark.parametrize("title", SECTIONS)
def test_each_idea_has_an_equation_lines_of_the_source_a_plot_and_an_exercise(title):
    text = SECTIONS[title]
    quotations = re.findall(r"(?s)```py\n# (lit_d2l/\S+)\n(.*?)```", text)
    pictures = re.findall(r"\]\((images/.*)\)", text)
    assert quotations and pictures and "$$" in text and "**Exercise" in text
    assert all((ROOT / "docs" / picture).is_file() for picture in pictures)
    for path, lines in quotations:
        source = (ROOT / path).read_text("utf-8")
        assert any("\n" + textwrap.indent(lines, " " * n) in source for n in range(0, 20, 4)), lines


class Tour:
    """Runs the notebook's opening cells and these sections, as in a clone."""

    def __init__(self, folder, titles):
        notebook, title, self.cells = nbformat.read(NOTEBOOK, 4), None, []
        for cell in notebook.cells:
            if cell.cell_type == "markdown" and cell.source.startswith("## "):
                title = cell.source.splitlines()[0].removeprefix("## ")
            elif cell.cell_type == "code" and title in (None, *titles):
                # At full length this one plot, which is no exercise, takes half as long as all the rest.
                cell.source = cell.source.replace("dropout_wide", "dropout_wide --trainer.max_epochs 2")
                self.cells.append(cell)
        notebook.cells = [*self.cells, nbformat.v4.new_code_cell(KEEP_FRAMES)]
        shutil.copytree(ROOT / "configs", folder / "configs")
        (folder / "docs").mkdir()
        nbclient.execute(notebook, cwd=str(folder / "docs"), timeout=900)
        self.folder, self.frames = folder, pd.read_pickle(folder / "frames.pkl")

    def outputs(self, words):
        """Of the first cell that holds these words."""
        return next(cell for cell in self.cells if words in cell.source).outputs

    def printed(self, words):
        return "".join(output.text for output in self.outputs(words) if output.get("name") == "stdout")

    def shows(self, words, kind="image/png"):
        return any(kind in output.get("data", ()) for output in self.outputs(words))

    def run_folder(self, words):
        return self.folder / re.search("Run folder: (.*)", self.printed(words))[1]

    def table(self, words):
        assert self.shows(words)
        return pd.read_csv(self.run_folder(words) / "study.csv", index_col=0)

    def metrics(self, words):
        assert self.shows(words, "text/html")
        return json.loads((self.run_folder(words) / "metrics.json").read_text())


def test_the_answers_on_generated_data(tmp_path):
    tour = Tour(tmp_path, SECTIONS.keys() - {DROPOUT, HOUSES})
    assert float(tour.printed("class Straight")) < 0.6

    decayed = tour.table("polynomial_overfit")["val/mse"]
    assert decayed[0.001] < 0.02 and decayed[0] > 1e6 and decayed[1] > 5

    usual, noisy = tour.table("bias_variance"), tour.table("--data.noise 1")
    assert noisy["variance"][4] == pytest.approx(100 * usual["variance"][4], rel=0.1)
    assert noisy["bias2"][2] == pytest.approx(usual["bias2"][2], rel=0.1)

    assert "unlikely to help" in tour.printed("polynomial_underfit")

    kept = (tour.frames["weights"].abs() > 0.001).sum()
    assert 4 <= kept["l1"] <= 7 and kept["weight_decay"] == 20

    layers = tour.table("model.init_std").set_index("layer", append=True)["activation_variance"].unstack()
    np.testing.assert_allclose((layers[20] / layers[1]) ** (1 / 19), [0.5, 1, 2], rtol=0.1)

    ten, one = tour.table("study lr"), tour.table("batch_size full")
    np.testing.assert_allclose(one["val/mse"][[0.01, 0.1]], ten["val/mse"][[0.001, 0.01]], rtol=0.05)
    assert one["state"][1] == ten["state"][1] == "diverged"

    errors = tour.frames["errors"].abs()
    assert errors.loc[-2:2].max(axis=None) < 0.3
    assert errors["4 features"].max() < 1 and errors["6 features"].max() > 30
    assert tour.shows("errors.plot")


@pytest.mark.long
def test_the_answers_on_dropout(tmp_path, fashion_mnist):
    tour = Tour(tmp_path, [DROPOUT])
    np.testing.assert_allclose(tour.table("model.dropout --study")["val/accuracy"], 0.875, atol=0.02)

    np.testing.assert_allclose(tour.frames["variances"].iloc[-1], [0.14, 0.14, 0.24, 0.5], rtol=0.25)
    assert tour.shows("variances.plot")

    doubt = tour.frames["doubt"]
    right = doubt.groupby("unanimous")["right"].mean()
    assert 0.35 < doubt["unanimous"].mean() < 0.7
    assert right[True] > 0.9 and right[False] < 0.75


def test_the_answers_on_house_prices(tmp_path, real_file):
    real_file("kaggle_house_pred_train.csv")
    real_file("kaggle_house_pred_test.csv")
    tour = Tour(tmp_path, [HOUSES])
    assert len(pd.read_csv(tmp_path / "runs/house/submission.csv")) == 1459
    assert tour.metrics("--out runs/house")["val/log_rmse"] == pytest.approx(0.17, abs=0.01)
    assert tour.metrics("scale_target")["val/log_rmse"] == pytest.approx(0.14, abs=0.01)

    plain, raw = (tour.table(words)["val/log_rmse"].min() for words in ("study lr", "features raw"))
    assert plain < 0.16 and raw > 0.18

    folds = tour.table("cv.folds")
    np.testing.assert_allclose(folds["val/log_rmse"], [0.34, 0.170, 0.167], rtol=0.03)
    assert folds["fold_deviation"][20] > folds["fold_deviation"][5]
