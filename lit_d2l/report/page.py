"""Fills the templates. Whatever goes into one is escaped, and a page refers to nothing outside itself."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from lit_d2l.files import write_file
from lit_d2l.report.style import COLOURS, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    environment.globals["colours"] = COLOURS
    return environment


def filled(template: str, **content: Any) -> str:
    return _templates().get_template(template).render(content)


def write_page(path: Path, html: str) -> None:
    write_file(path, html.encode(errors="replace"))  # a file's name may hold lone surrogates


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def table_of(frame: pd.DataFrame) -> list[list[Any]]:
    """The heads, then the rows, with each value as its own column's type."""
    return [list(frame.columns), *map(list, frame.astype(object).itertuples(index=False))]


def drawn(figure: "Figure") -> str:
    """A figure as the source of an image."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return data_url("svg+xml", drawing.getvalue())
