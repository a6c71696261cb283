"""The variants that `TableModel` blends. They were tuned together, on tables of many kinds."""

_NAMES = ("lr", "shrink", "dropout", "input_l1", "column_l1", "ramp_gain", "deep_gain", "init_gain")
# fmt: off
_VALUES = (
    (0.025, 8,  0.3,  0,   2, 1,    1,   1),     # an all-rounder, for use on its own
    (0.05,  8,  0.1,  0.3, 0, 0.15, 1,   0.25),  # smooth interactions
    (0.037, 1,  0.1,  0.5, 6, 1.2,  0.3, 1),     # a few columns matter, each in its own way
    (0.025, 20, 0,    0,   0, 0.15, 1,   1),     # small and noisy
    (0.009, 1,  0.03, 0,   0, 2,    1,   1),     # sharp, with little noise
    (0.025, 3,  0.3,  3,   0, 0,    1,   0.25),  # a few smooth inputs among many
    (0.025, 3,  0,    0,   0, 0,    0,   1),     # linear
)
# fmt: on
_SMOOTHING = (0, 0, 0, 0, 0.03, 0.05, 0)

VARIANTS: list[dict[str, float]] = [
    {**dict(zip(_NAMES, values, strict=True)), "label_smoothing": smoothing}
    for values, smoothing in zip(_VALUES, _SMOOTHING, strict=True)
]

#: A search tries single variants. The best of them then join the blend.
SPACE = {
    "model.variants": [1],
    "model.lr": {"low": 0.004, "high": 0.06, "log": True},
    "model.shrink": {"low": 0.7, "high": 25.0, "log": True},
    "model.dropout": {"low": 0.0, "high": 0.3},
    "model.input_l1": {"low": 0.02, "high": 4.0, "log": True},
    "model.column_l1": {"low": 0.1, "high": 12.0, "log": True},
    "model.ramp_gain": {"low": 0.05, "high": 2.5, "log": True},
}
