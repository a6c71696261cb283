"""Scores against whatever a study varied."""

import textwrap

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from lit_d2l.report.figures import new_figure, scale_to_fit
from lit_d2l.report.style import COLOURS, INK, MUTED
from lit_d2l.score_names import candidates, training_name
from lit_d2l.selection.studies.findings import Findings, label

_WIDE = (6.8, 4.0)
#: A curve that climbs this far above the highest starting loss would flatten all the others.
_HEADROOM = 10
_MOST_TICKS = 20
_MOST_UPRIGHT_CHARACTERS = 48
_PARTS = {"bias2": "bias²", "bias2_and_noise": "bias² + noise", "variance": "variance", "noise": "noise"}


def capacity(findings: Findings) -> Figure:
    figure, (axes,) = new_figure(size=_WIDE)
    _draw_scores(axes, findings)
    _count_parameters(axes, findings)
    return figure


def learning(findings: Findings) -> Figure:
    figure, (axes,) = new_figure(size=_WIDE)
    axes.set_xscale("log")
    _draw_scores(axes, findings, findings.table["rows"].to_numpy())
    axes.set_xlabel("training rows")
    axes.set_xticks([], minor=True)
    return figure


def scores_and_curves(findings: Findings) -> Figure:
    epochs = max(len(curves.get("train/loss", ())) for curves in findings.curves.values())
    figure, panels = new_figure(columns=2 if epochs > 1 else 1, size=(5.4, 4.0))
    _draw_scores(panels[0], findings)
    if epochs > 1:  # an exact solution has no curve
        _draw_curves(panels[1], findings)
    return figure


def bias_variance(findings: Findings) -> Figure:
    figure, (axes,) = new_figure(size=_WIDE)
    table, places = findings.table, _lay_out(axes, findings)
    parts = [name for name in _PARTS if name in table]
    for name, colour in zip(parts, COLOURS, strict=False):
        axes.plot(places, table[name], "o-", color=colour, markersize=4, label=_PARTS[name])
    axes.plot(places, table["error"], "x--", color=INK, linewidth=1, label="measured error")
    if scale_to_fit(axes, [table[name].to_numpy() for name in (*parts, "error")]):
        # A part of under a thousandth of the lowest error is as good as none.
        axes.set_ylim(bottom=max(axes.get_ylim()[0], table["error"].min() / 1000))
    axes.set_ylabel("squared error")
    _count_parameters(axes, findings)
    axes.legend()
    return figure


def _lay_out(axes: Axes, findings: Findings, places: np.ndarray | None = None) -> np.ndarray:
    """Give each variant a place on the x axis, and mark the picked one and those that diverged."""
    table = findings.table
    names = [label(value) for value in table[findings.setting].tolist()]
    places = np.arange(len(names)) if places is None else places
    _set_ticks(axes, places, [textwrap.fill(name, 14, break_long_words=False) for name in names])
    axes.set_xlabel(findings.setting)
    if findings.picked is not None:
        picked = float(places[names.index(label(findings.picked))])
        axes.axvline(picked, color=MUTED, linestyle=":", label=f"picked: {label(findings.picked)}")
    for place in places[table["state"] == "diverged"]:
        axes.update_datalim([(place, 1)], updatey=False)
        across = axes.get_xaxis_transform()
        axes.text(place, 0.5, "diverged", transform=across, rotation=90, ha="center", va="center", c=MUTED)
    return places


def _set_ticks(axes: Axes, places: np.ndarray, names: list[str]) -> None:
    step = -(-len(names) // _MOST_TICKS)
    longest = max(len(line) for name in names for line in name.splitlines() or [""])
    is_crowded = longest * len(names[::step]) > _MOST_UPRIGHT_CHARACTERS
    axes.set_xticks(places[::step], names[::step], rotation=45 * is_crowded)


def _count_parameters(axes: Axes, findings: Findings) -> None:
    counts = findings.table["parameters"]
    top = axes.twiny()
    top.set(xlim=axes.get_xlim(), xlabel="parameters")
    top.grid(visible=False)
    top.spines[:].set_visible(False)
    top.tick_params(colors=MUTED, labelsize="small")
    _set_ticks(top, np.arange(len(counts)), [f"{count:,}" for count in counts])


def _draw_scores(axes: Axes, findings: Findings, places: np.ndarray | None = None) -> None:
    table, metric = findings.table, str(findings.metric)
    places = _lay_out(axes, findings, places)
    training, validation = table[training_name(metric)].to_numpy(), table[metric].to_numpy()
    style = "o-" if is_numeric_dtype(table[findings.setting]) else "o"  # names have no order to follow
    axes.plot(places, training, style, color=COLOURS[0], markersize=4, label="training")
    errors = table["standard_error"].fillna(0).to_numpy()
    is_logarithmic = scale_to_fit(axes, [training, validation])
    below = np.minimum(errors, 0.9 * validation) if is_logarithmic else errors  # a bar must end above 0
    axes.errorbar(
        places, validation, [below, errors], fmt=style, color=COLOURS[1], markersize=4, label="validation"
    )
    axes.set_ylabel(metric.removeprefix("val/"))
    axes.legend()


def _draw_curves(axes: Axes, findings: Findings) -> None:
    trained = {name: curves for name, curves in findings.curves.items() if curves}
    is_graded = is_numeric_dtype(findings.table[findings.setting]) or len(trained) > len(COLOURS)
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(trained))) if is_graded else COLOURS
    drawn = []
    for (name, curves), colour in zip(trained.items(), colours, strict=False):
        losses = [curves[key] for key in curves if "loss" in key and "train" not in key]
        validation = (
            curves[candidates(None, [n for n in curves if "val" in n] or curves)[0]]
            if losses
            else np.empty(0)
        )
        for curve, style in ((validation, "-"), (curves["train/loss"], "--")):
            epochs = np.flatnonzero(np.isfinite(curve))  # validation may skip some
            axes.plot(epochs + 1, curve[epochs], style, color=colour, linewidth=1.2)
            drawn += [curve[epochs]] if len(epochs) else []
        axes.plot([], [], color=colour, label=name)
    if scale_to_fit(axes, drawn):
        start = float(np.median([curve[0] for curve in drawn]))
        axes.set_ylim(top=min(axes.get_ylim()[1], _HEADROOM * start))
    axes.set(xlabel="epoch", ylabel="loss: validation solid, training dashed")
    axes.legend(title=findings.setting, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
