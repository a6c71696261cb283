import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from samples import PRICES, prices

import lit_d2l
from lit_d2l.report.columns import permutation_importances
from lit_d2l.report.style import COLOURS

COLUMN, LABEL = "<script>document.title='ran'</script>", "<img src=x onerror=alert(1)> $a$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


@pytest.fixture
def report(cli):
    frame = prices(150).rename(columns={"size": COLUMN})
    frame.assign(price=np.where(frame["price"] > 4, LABEL, "low")).to_csv("train.csv", index=False)
    cli(f"tune {PRICES} --search.trials 10 --trainer.max_epochs 8 --out run")
    return Path("run/report.html").absolute()


def test_the_page_is_whole_self_contained_and_repeats_the_run(cli, metrics, report):
    page = Page(report.read_text())
    assert {"verdict", "scores", "curves", "confusion", "worst", "columns", "history", "settings"} <= set(
        page.values("id")
    )
    assert all(source.startswith("data:") for source in page.values("src") + page.values("href"))
    cli(re.search(r"lit-d2l (tune --config \S+)", page.text)[1] + " --out again")
    assert metrics("again")["val/log_loss"] == metrics("run")["val/log_loss"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_draws_the_plots_and_shows_names_as_text(report):
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    ]
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=profile", *offline]
    command = [*browser, "--window-size=1100,1400", "--screenshot=page.png", "--dump-dom", report.as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)
    assert COLUMN in page.text
    assert LABEL in page.text
    assert "script" not in dict(page.tags)
    assert not page.values("onerror")
    pixels = imread("page.png")[300:, :, :3]  # below the verdict, only the plots have this colour
    assert (np.abs(pixels - to_rgb(COLOURS[1])).max(2) < 0.25).sum() > 100


def test_importances_match_the_closed_form():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=["a", "b", "idle"])
    data = lit_d2l.TableDataModule(frame.assign(y=3 * frame["a"] + frame["b"]), "y", features="plain")
    outcome = lit_d2l.cross_validate(lit_d2l.TableModel(depth=0, solver="exact"), data).outcome
    expected = {"a": 3 * 2**0.5, "b": 2**0.5, "idle": 0}
    assert permutation_importances(outcome).by_column == pytest.approx(expected, rel=0.07, abs=0.01)


def test_the_worst_row_and_the_worst_images_are_shown(cli, fashion_mnist):
    frame = prices(100).assign(id=[f"house-{n}" for n in range(100)])
    frame.loc[42, "price"] = 50
    frame.to_csv("train.csv", index=False)
    cli(f"cv {PRICES} --trainer.max_epochs 3 --out table")
    assert re.search(r"house-\d+", Path("table/report.html").read_text())[0] == "house-42"
    cli("fit --config dropout --data.images 500 --trainer.max_epochs 1 --out images")
    assert Path("images/report.html").read_text().count("data:image/png") == 12
