"""The plots of a run's page."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lit_d2l.report.curves import Losses
from lit_d2l.report.figures import new_figure, scale_to_fit
from lit_d2l.report.predictions import Predictions, evenly
from lit_d2l.report.style import COLOURS, MUTED
from lit_d2l.selection.search.records import Record

_SIZE = (6.4, 3.8)
_MOST_POINTS = 1000


def loss_curves(folds: Sequence[Losses]) -> Figure:
    figure, (axes,) = new_figure(size=_SIZE, quick=True)
    for place, fold in enumerate(folds):
        for name, curve, colour in zip(
            ("training", "validation"), (fold.training, fold.validation), COLOURS, strict=False
        ):
            epochs = np.flatnonzero(np.isfinite(curve))
            label = name if len(epochs) and not place else None
            axes.plot(epochs + 1, curve[epochs], color=colour, linewidth=1.2, alpha=0.8, label=label)
    kept = [fold.kept_epoch for fold in folds], [fold.validation[fold.kept_epoch - 1] for fold in folds]
    axes.plot(*kept, "o", color=COLOURS[-1], markersize=4, label="delivered weights")
    scale_to_fit(axes, [curve for fold in folds for curve in (fold.training, fold.validation)])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="epoch", ylabel="loss")
    axes.legend(loc="upper right")
    return figure


def predicted_against_true(held: Predictions, name: str) -> Figure:
    figure, (axes,) = new_figure(size=_SIZE, quick=True)
    some = evenly(len(held.rows), _MOST_POINTS)
    true, predicted = held.target[some, 0].numpy(), held.values[some, 0].numpy()
    axes.plot([true.min(), true.max()], [true.min(), true.max()], color=MUTED, linewidth=1)
    axes.plot(true, predicted, ".", color=COLOURS[0], alpha=0.5, markeredgewidth=0)
    axes.set(xlabel=f"true {name[:60]}", ylabel="predicted")
    return figure


def search_history(records: Sequence[Record], metric: str) -> Figure:
    figure, (axes,) = new_figure(size=_SIZE, quick=True)
    scored = [record for record in records if record.score is not None]
    trials, scores, losses = np.array([(r.trial, r.score, r.loss) for r in scored]).T
    is_best = losses == np.minimum.accumulate(losses)
    axes.plot(trials, scores, "o", color=COLOURS[0], markersize=4, alpha=0.7, label="complete")
    steps = [*trials[is_best], records[-1].trial], [*scores[is_best], scores[is_best][-1]]
    axes.step(*steps, where="post", color=COLOURS[1], label="best so far")
    if stopped := [record.trial for record in records if record.score is None]:
        top = axes.get_xaxis_transform()
        axes.plot(
            stopped, [1] * len(stopped), "x", color=MUTED, transform=top, clip_on=False, label="stopped"
        )
    scale_to_fit(axes, [scores])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel=metric)
    axes.legend(loc="center right")
    return figure
