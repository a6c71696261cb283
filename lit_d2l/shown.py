"""How results and models show themselves.

Their tables and plots are made in `report/`, which is above them. So they only declare here that they can
be shown, and `report/display.py` registers how.
"""

from functools import singledispatch


@singledispatch
def as_text(thing: object) -> str:
    return object.__repr__(thing)


@singledispatch
def as_html(thing: object) -> str | None:
    return None


class Shown:
    """Prints its summary, and shows its report in a notebook. A dataclass needs `repr=False` to keep this."""

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)
