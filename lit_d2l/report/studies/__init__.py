"""The plot of each kind of study."""

from lit_d2l.report.studies import layers, sweeps

PLOTS = {
    "capacity": sweeps.capacity,
    "curve": sweeps.scores_and_curves,
    "learning": sweeps.learning,
    "bias_variance": sweeps.bias_variance,
    "gradients": layers.gradients,
    "lr": sweeps.scores_and_curves,
}
