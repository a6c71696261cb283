"""The plots that a decision rests on: calibration, ROC, precision and recall, and each column's effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lit_d2l.metrics import Scored
from lit_d2l.report.effects import Effect
from lit_d2l.report.figures import new_figure
from lit_d2l.report.predictions import evenly
from lit_d2l.report.style import COLOURS, MUTED
from lit_d2l.task import Task

_MOST_POINTS, _BINS, _ROWS_IN_A_BIN, _LONGEST_NAME = 300, 10, 20, 24
_SIZE = (3.6, 3.3)


def shown_classes(held: Scored) -> list[int]:
    """The positive one, or as many of the commonest as there are colours."""
    counts = np.bincount(held.target.numpy(), minlength=held.values.shape[1])
    common = np.argsort(-counts, kind="stable")[: min(len(COLOURS), np.count_nonzero(counts))]
    return [1] if len(counts) == 2 else sorted(common.tolist())


def class_curves(held: Scored, task: Task, classes: Sequence[str]) -> Figure:
    """Each class against the rest. A dot marks the cut-off in use."""
    figure, (calibration, roc, precision) = new_figure(3, size=_SIZE)
    counts = held.confusion(task)
    for label, colour in zip(shown_classes(held), COLOURS, strict=False):
        line: dict[str, Any] = {"color": colour, "linewidth": 1.4}
        calibration.plot(*calibration_points(held, label), "o-", markersize=3, **line)
        hits, misses = held.ranking(label)
        some = np.unique(np.searchsorted(hits + misses, np.linspace(0, (hits + misses)[-1], _MOST_POINTS)))
        some = np.union1d(some.clip(max=len(hits) - 1), evenly(len(hits), _MOST_POINTS))
        right = counts[label, label]
        own = np.array([right]), np.array([counts[:, label].sum() - right])
        with np.errstate(invalid="ignore"):  # where no row is predicted, there is no precision
            for (tp, fp), style in (((hits[some], misses[some]), "-"), (own, "o")):
                roc.plot(fp / misses[-1], tp / hits[-1], style, **line)
                precision.plot(tp / hits[-1], tp / (tp + fp), style, **line)
    for axes in (calibration, roc):
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, zorder=1)
    calibration.set(xlabel="predicted probability", ylabel="share that came true", title="Calibration")
    roc.set(xlabel="false alarm rate", ylabel="recall", title="ROC")
    precision.set(xlabel="recall", ylabel="precision", title="Precision and recall", ylim=(-0.05, 1.05))
    _name_classes(calibration, [classes[label] for label in shown_classes(held)])
    return figure


def calibration_points(held: Scored, label: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean probability and the share of the class, in bins of rows that share out its probability."""
    chances, is_hit = held.values[:, label].numpy(), held.target.numpy() == label
    weights = np.ones(len(chances)) if held.weights is None else held.weights.numpy()
    order = np.argsort(chances)
    # Bins of equal rows would leave a rare class's high probabilities to a single one.
    mass = (chances[order] + chances.mean()).cumsum()
    count = int(np.clip(len(order) // _ROWS_IN_A_BIN, 1, _BINS))
    edges = np.searchsorted(mass, mass[-1] * np.arange(1, count) / count)
    bins = filter(len, np.split(order, edges))
    means = [np.average([chances[rows], is_hit[rows]], 1, weights[rows]) for rows in bins]
    return tuple(np.transpose(means))


def effect_shapes(effects: Sequence[Effect], target: str, classes: dict[int, str]) -> Figure:
    """`classes` are those to show; none for a number."""
    figure, panels = new_figure(len(effects), size=(2.9, 3.0), sharey=True)
    for axes, effect in zip(panels, effects, strict=True):
        is_level, values = effect.points.dtype == object, effect.values[:, list(classes) or [0]]
        if is_level:
            axes.plot(values, "o")
            axes.set_xticks(range(len(values)), [name[:_LONGEST_NAME] for name in effect.points])
            axes.set_xmargin(0.15)
        else:
            axes.plot(effect.points, values, linewidth=1.6)
        if effect.points.dtype.kind == "f":
            axes.xaxis.set_major_locator(MaxNLocator(4))
        else:
            for text in axes.get_xticklabels():
                text.set(rotation=30, horizontalalignment="right", fontsize="small")
        axes.set_xlabel(effect.name[: 2 * _LONGEST_NAME])
    panels[0].set_ylabel("probability" if classes else target[: 2 * _LONGEST_NAME])
    _name_classes(panels[0], list(classes.values()))
    return figure


def _name_classes(axes: Axes, names: list[str]) -> None:
    if names:  # given so, a name that starts with _ is shown too
        axes.legend(axes.lines[: len(names)], [name[:_LONGEST_NAME] for name in names], fontsize="small")
