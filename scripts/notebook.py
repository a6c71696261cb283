"""Writes docs/textbook.ipynb from docs/textbook.md. Run it after any change to that page."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

PAGE = Path(__file__).parents[1] / "docs" / "textbook.md"
NOTEBOOK = PAGE.with_suffix(".ipynb")
_WIDTH = 110
#: A block that opens with the name of a source file is a quotation, and is not run.
_RUNNABLE = re.compile(r"^```(sh|py)\n(?!# lit_d2l/)(.*?)\n```$", re.DOTALL | re.MULTILINE)
#: The cells draw the pictures.
_ONLY_ON_THE_PAGE = re.compile(r"^!\[.*\n\n| \[textbook\.ipynb\].*", re.MULTILINE)

_ABOUT = """Run the next two cells first. In a clone, use the kernel that `make setup` puts in `.venv`.

lit-d2l is not on PyPI. In Colab, or anywhere else outside a clone, set `SOURCE` to your own copy: the path
of a folder or wheel that you have uploaded, or `git+` and the address of your repository."""
_INSTALL = """from importlib.util import find_spec

SOURCE = ".."  # the clone that this notebook lies in

if find_spec("lit_d2l") is None:
    %pip install --quiet "{SOURCE}\""""
_RUN = '''import os
import shlex
from pathlib import Path

from IPython.display import HTML, Image, display

from lit_d2l.cli.main import main
from lit_d2l.report.notebooks import embedded

if Path("../configs/polynomial.yaml").exists():
    os.chdir("..")  # git ignores the runs/ at the top of a clone


def run(command):
    """Run a shell command of lit-d2l in this kernel, which has torch loaded, and show its plots."""
    earlier = set(Path("runs").glob("*"))
    main(shlex.split(command)[1:])
    for folder in set(Path("runs").glob("*")) - earlier:
        plot, report = folder / "study.png", folder / "report.html"
        display(Image(plot) if plot.exists() else HTML(embedded(report.read_text("utf-8"))))'''


def cells_of(page: str) -> Iterator[NotebookNode]:
    title, _, body = _ONLY_ON_THE_PAGE.sub("", page).partition("\n")
    yield from (new_markdown_cell(f"{title}\n\n{_ABOUT}"), new_code_cell(_INSTALL), new_code_cell(_RUN))
    parts = _RUNNABLE.split(body)
    for prose, language, code in zip(parts[::3], [*parts[1::3], ""], [*parts[2::3], ""], strict=True):
        sections = (section.strip() for section in re.split(r"(?m)^(?=## )", prose))
        yield from map(new_markdown_cell, filter(None, sections))
        if language == "py":
            yield new_code_cell(code)
        else:
            yield from (new_code_cell(_call(line)) for line in code.splitlines())


def _call(command: str) -> str:
    """In the form that ruff's formatter leaves alone."""
    short = f'run("{command}")'
    pieces = textwrap.wrap(command, _WIDTH - len('    ""'), drop_whitespace=False, break_on_hyphens=False)
    return short if len(short) <= _WIDTH else "\n".join(["run(", *(f'    "{p}"' for p in pieces), ")"])


def notebook_of(page: str) -> str:
    cells = list(cells_of(page))
    for place, cell in enumerate(cells):
        cell.id = f"cell-{place}"  # random ones would change the file each time
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel})) + "\n"


if __name__ == "__main__":
    NOTEBOOK.write_text(notebook_of(PAGE.read_text("utf-8")), "utf-8")
