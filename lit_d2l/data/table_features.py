"""From a table's columns and its settings to the layout of its features, and to their scaling."""

from collections.abc import Collection
from dataclasses import replace

from torch import Tensor

from lit_d2l.data.feature_layout import FeatureLayout, possible_codes
from lit_d2l.data.narrowing import Narrowing, PlainScaling
from lit_d2l.data.rich_scaling import RichScaling, effect_outputs
from lit_d2l.data.robust_scaling import RobustScaling
from lit_d2l.data.table_scaling import TableScaling, TargetScale
from lit_d2l.data.tables import Schema
from lit_d2l.data.tables.names import name_key
from lit_d2l.data.text_effects import vocabulary_of
from lit_d2l.errors import require


def basic_layout(x: Tensor, schema: Schema, ramps: int) -> FeatureLayout:
    """All that a run of format 1 has."""
    narrowing = Narrowing(schema)
    return FeatureLayout.of(narrowing(x), narrowing.levels, ramps)


def full_layout(
    x: Tensor, schema: Schema, ramps: int, amounts: Collection[object], repeated_id: int | None
) -> FeatureLayout:
    """`amounts` names the numbers that are no codes."""
    layout, keys = basic_layout(x, schema, ramps), {name_key(str(name)) for name in amounts}
    names = {at.start: name for name, at in schema.places("number").items() if name_key(name) not in keys}
    outputs = effect_outputs(schema)
    return replace(
        layout,
        codes=possible_codes(x.numpy(), names, layout.ramps, outputs, repeated_id),
        repeated_id=repeated_id,
        levels_by_fold=True,
        vocabularies=[
            vocabulary_of(x[:, at.start : at.stop], outputs) for at in schema.places("text").values()
        ],
    )


def scaling_of(
    schema: Schema, layout: FeatureLayout | None, scale: TargetScale, standardises: bool
) -> TableScaling | RichScaling:
    """Without a layout, the features are plain."""
    narrowing = Narrowing(schema)
    if layout is None:
        require(
            narrowing.width, "plain features leave out free text, which is all; set --data.features robust"
        )
        return PlainScaling(narrowing, scale, standardises)
    robust = RobustScaling(narrowing.levels, layout, scale, effect_outputs(schema))
    return RichScaling(robust, schema, layout) if narrowing.is_needed else robust
