"""Results, models and studies at a prompt and in a notebook."""

import re
from html.parser import HTMLParser
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from samples import prices
from sklearn.ensemble import RandomForestRegressor

import lit_d2l

COLUMN, LABEL = '<script id="x">alert(1)</script>', "</style></main><img src=x> $a$"
POLYNOMIAL = lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule
BRIEF = {"trainer": {"max_epochs": 3}, "out": "run"}
CELLS = {
    "setup": """
import lit_d2l as d
data, brief = d.TableDataModule("train.csv", "price"), {"trainer": {"max_epochs": 3}}
model = d.TableModel(variants=1, trees=1)""",
    "cv": "result = d.cross_validate(model, data, 2, out='run', **brief); result",
    "model": "result.model",
    "loaded": "d.load('run/model.ckpt')",
    "tune": "d.tune(d.PolynomialRegression, d.PolynomialDataModule, trials=2, folds=2, **brief)",
    "study": "d.capacity_study(d.PolynomialRegression, d.PolynomialDataModule, values=[2, 4])",
}


class Fragment(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.style = [], "", ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem == "style":
            self.style += data
        else:
            self.text += data


@pytest.mark.parametrize(
    ("line", "function", "arguments"),
    [
        ("fit", "fit", {}),
        ("cv", "cross_validate", {}),
        ("tune --search.trials 2", "tune", {"trials": 2}),
        ("study learning --study.values [20,40]", "learning_study", {"values": [20, 40]}),
    ],
)
def test_repr_is_what_the_command_prints(cli, line, function, arguments):
    printed = cli(f"{line} --config polynomial --trainer.max_epochs 3 --out run").out
    Path("run").rename("first")
    shown = repr(getattr(lit_d2l, function)(*POLYNOMIAL, **arguments, **BRIEF))
    assert "val/mse" in shown or "val " in shown
    assert len(shown) < 3000
    assert re.sub(r"seconds \S+", "", printed) == re.sub(r"seconds \S+", "", shown + "\n")


def test_a_model_says_what_it_is_and_how_it_scored(cli):
    data = lit_d2l.TableDataModule(prices(60), "price")
    result = lit_d2l.cross_validate(RandomForestRegressor(3), data, 2, out="run")
    shown = repr(result.model)
    assert "2 models of RandomForestRegressor" in shown
    assert sorted(re.search(r"predicts price from (.*)\.", shown)[1].split(", ")) == [
        "age",
        "size",
        "sold",
        "town",
    ]
    assert f"{result.mean['val/rmse']:.4g}" in shown
    assert repr(lit_d2l.load("run/model.ckpt", trust=True)) == shown


def test_a_model_of_format_1_shows_itself():
    model = lit_d2l.load(Path(__file__).parent / "formats/1/classifier/model.ckpt")
    assert "log_loss" in repr(model)
    assert "log_loss" in Fragment(model._repr_html_()).text


def test_a_notebook_shows_tables_and_plots_and_keeps_its_own_looks(tmp_path, metrics):
    frame = prices(80).rename(columns={"size": COLUMN})
    frame.assign(price=np.where(frame["price"] > 4, LABEL, "low")).to_csv(tmp_path / "train.csv", index=False)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS.values()])
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3", timeout=300)
    outputs = dict(zip(CELLS, (cell.outputs for cell in notebook.cells), strict=True))
    assert not outputs.pop("setup")
    for name, (*others, last) in outputs.items():
        assert not [output for output in others if output.output_type == "error"], name
        text, page = last.data["text/plain"], Fragment(last.data["text/html"])
        assert len(text) < 4000
        assert "Run folder: None" not in text
        tags = {tag for tag, _ in page.tags}
        assert "table" in tags
        assert not tags & {"script", "html", "body", "meta"}
        assert not any("id" in attributes for _, attributes in page.tags)
        assert "mathjax_ignore" in page.tags[0][1]["class"]
        selectors = [each for rule in re.findall(r"([^{}]+)\{", page.style) for each in rule.split(",")]
        assert {selector.split()[0] for selector in selectors} == {".lit-d2l"}
        sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
        assert all(source.startswith("data:image/") for source in sources)
        assert bool(sources) == (name not in ("model", "loaded"))
        if name in ("cv", "model", "loaded"):
            assert COLUMN in page.text
            assert LABEL in page.text
            assert f"{metrics(tmp_path / 'run')['val/log_loss']:.4g}" in page.text
