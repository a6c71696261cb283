"""Matplotlib figures in one style. Without pyplot, a user's backend and rcParams stay as they are."""

import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib import rcsetup, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from lit_d2l.report.style import COLOURS, GRID, INK, MUTED

#: Values that span more than this factor get a logarithmic axis.
_WIDE_RANGE = 20
_MARGINS = {"left": 0.14, "right": 0.98, "bottom": 0.13, "top": 0.95}
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "svg.fonttype": "none",  # the browser draws the text, and has glyphs for every script
    "svg.hashsalt": "lit-d2l",
    "text.parse_math": False,
    "text.usetex": False,
}


class _StyledFigure(Figure):
    """Whatever was drawn on it, its text is saved as typed: a column may be called `$ per $`."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        for axes in self.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if isinstance(axis.get_major_formatter(), ticker.LogFormatter):  # it writes mathtext
                    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
                    low, high = sorted(axis.get_view_interval())
                    axis.set_minor_formatter("{x:g}")
                    if high > 10 * low:  # otherwise there may be no major tick to read
                        few = ticker.LogLocator(subs=(2, 5)) if high < 100 * low else ticker.NullLocator()
                        axis.set_minor_locator(few)
            if legend := axes.get_legend():
                legend.set_frame_on(False)
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            for text in self.findobj(Text):
                text.set_parse_math(False)
            super().savefig(*args, **kwargs)


def new_figure(
    columns: int = 1,
    rows: int = 1,
    size: tuple[float, float] = (5.2, 3.6),
    quick: bool = False,
    **shared: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row. `size` is one panel's, in inches; `shared` goes to `subplots`.

    A `quick` one has fixed margins, which halves the time to draw it.
    """
    with matplotlib.rc_context(_STYLE):
        inches = size[0] * columns, size[1] * rows
        figure = _StyledFigure(figsize=inches, dpi=110, layout=None if quick else "constrained")
        panels = figure.subplots(
            rows, columns, squeeze=False, gridspec_kw=_MARGINS if quick else {}, **shared
        )
        return figure, list(panels.flat)


def scale_to_fit(axes: Axes, series: Iterable[np.ndarray]) -> bool:
    """Make the y axis logarithmic if the values call for that, and say whether they did."""
    values = np.concatenate([*series])
    values = values[np.isfinite(values) & (values != 0)]
    is_logarithmic = len(values) > 0 and values.max() > _WIDE_RANGE * values.min() > 0
    if is_logarithmic:
        axes.set_yscale("log")
    return bool(is_logarithmic)
