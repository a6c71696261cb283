"""Activations and gradients, layer by layer."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lit_d2l.report.figures import new_figure
from lit_d2l.report.style import COLOURS, GRID
from lit_d2l.selection.studies.findings import Findings

_FP16 = (float(np.finfo(np.float16).smallest_normal), float(np.finfo(np.float16).max))
_DASHES = ("-", "--", ":", "-.")


def gradients(findings: Findings) -> Figure:
    """Spreads are drawn as standard deviations, which can be held against fp16's range."""
    figure, panels = new_figure(columns=2, rows=2, size=(4.8, 2.9), sharex=True)
    variants = list(findings.table.groupby(findings.setting, sort=False))
    styles = _styles([str(name) for name, _ in variants])
    quantities = itertools.product(("variance", "mean"), ("activation", "gradient"))
    for axes, (moment, signal) in zip(panels, quantities, strict=True):
        axes.set_yscale("log")
        axes.axhspan(*_FP16, color=GRID, alpha=0.7, linewidth=0, label="fp16's range")
        for (name, rows), style in zip(variants, styles, strict=True):
            values = rows[f"{signal}_{moment}"].to_numpy(float)
            sizes = np.sqrt(values) if moment == "variance" else np.abs(values)
            legend = f"{name}: {rows['verdict'].iloc[0]}"
            axes.plot(rows["layer"], np.where(sizes > 0, sizes, np.nan), marker=".", label=legend, **style)
        axes.set_ylabel(f"{signal}: {'√variance' if moment == 'variance' else '|mean|'}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in panels[2:]:
        axes.set_xlabel("layer")
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def _styles(names: list[str]) -> list[dict[str, Any]]:
    """For names of the form "init + activation", a dash for each init and a colour for each activation."""
    inits, _, activations = zip(*(name.rpartition(" + ") for name in names), strict=True)
    dashes = dict(zip(dict.fromkeys(inits), itertools.cycle(_DASHES)))
    colours = dict(zip(dict.fromkeys(activations), itertools.cycle(COLOURS)))
    return [
        {"linestyle": dashes[init], "color": colours[activation], "linewidth": 1.2, "markersize": 3}
        for init, activation in zip(inits, activations, strict=True)
    ]
