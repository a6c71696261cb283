"""The package as users get it, run from an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from samples import prices

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_a_recipe_by_name(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
    site, empty = tmp_path / "site", tmp_path / "empty"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    empty.mkdir()
    code = (
        f"import sys; sys.path.insert(0, {str(site)!r}); import lit_d2l.cli.main as m; print(m.__file__); "
        "m.main(['fit', '--config', 'weight_decay', '--out', 'run'])"
    )
    finished = subprocess.run(
        [sys.executable, "-c", code], cwd=empty, capture_output=True, text=True, check=True
    )
    assert finished.stdout.startswith(str(site))
    assert (empty / "run" / "report.html").exists()
    assert (site / "lit_d2l" / "py.typed").exists()


@pytest.mark.parametrize(
    "page",
    [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in p.read_text()],
    ids=lambda p: p.name,
)
def test_the_python_examples_run(cli, page):
    prices(60).to_csv("train.csv", index=False)
    prices(5).drop(columns="price").to_csv("new.csv", index=False)
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example, names)
