"""How numbers and series look, on the terminal, in pages and in plots."""

import math
from typing import Any

#: After Okabe and Ito, so that colour-blind readers can tell them apart. Training first, then validation.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#1f2933")
INK, MUTED, GRID = "#1f2933", "#616e7c", "#e4e7eb"


def number(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "" if value is None else str(value)
