"""The columns that the user's flags name, as the table spells them."""

from dataclasses import dataclass

from lit_d2l.data.tables.inference import may_be_id
from lit_d2l.data.tables.names import Header, shown
from lit_d2l.data.tables.reader import Reader
from lit_d2l.data.tables.repeats import names_a_bearer
from lit_d2l.data.tables.schema import Kind, TableOptions
from lit_d2l.errors import SEVERAL_TARGETS, require

_FLAGS: dict[Kind, str] = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}


@dataclass(frozen=True)
class Roles:
    target: str
    id: str | None
    group: str | None
    time: str | None
    weight: str | None
    dropped: set[str]
    kinds: dict[str, Kind]
    possible_ids: set[str]

    @property
    def unused(self) -> set[str]:
        """A dropped id is still read, since its rows are alike whether or not the model is told."""
        return {name for name in self.dropped if not names_a_bearer(name)} - {
            self.id,
            self.group,
            self.time,
            self.weight,
        }

    @property
    def verbatim(self) -> set[str | None]:
        """The columns whose text matters even if it looks like numbers."""
        not_numbers = (name for name, kind in self.kinds.items() if kind != "number")
        return {self.target, self.id, self.group, *self.possible_ids, *not_numbers}

    @classmethod
    def resolve(cls, reader: Reader, options: TableOptions) -> "Roles":
        header = reader.header
        _require_one_target(header, str(options.target))
        target = header.resolve(options.target, "target")
        id_, group, time, weight = (
            None if (name := getattr(options, flag)) is None else header.resolve(name, flag)
            for flag in ("id", "group", "time", "weight")
        )
        drop = {name.strip() for name in map(str, options.drop)}
        exact = drop.intersection(header.names)  # which may be repeated in the header
        dropped = exact | {header.resolve(name, "drop") for name in sorted(drop - exact)}
        named = {"drop": dropped, "id": [id_], "group": [group], "time": [time], "weight": [weight]}
        for flag, names in named.items():
            require(
                target not in names, f"--data.{flag} names the target {shown(target)}: name another column"
            )
        kinds = _declared_kinds(header, options)
        taken = {target, id_, group, time, weight, *dropped, *kinds}
        possible_ids = {
            name for position, name in enumerate(header.names) if may_be_id(name, position)
        } - taken
        for name in {header.names[index] for index in reader.categorical} - {time}:
            kinds.setdefault(name, "category")
        return cls(target, id_, group, time, weight, dropped, kinds, possible_ids)


def _require_one_target(header: Header, target: str) -> None:
    names = [name.strip(" '\"") for name in target.strip("[]()").split(",")]
    is_several = len(names) > 1 and all(header.find(name) is not None for name in names)
    require(not is_several or header.find(target) is not None, SEVERAL_TARGETS)


def _declared_kinds(header: Header, options: TableOptions) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for kind, flag in _FLAGS.items():
        for name in (header.resolve(name, flag) for name in getattr(options, flag) or ()):
            first = _FLAGS[kinds.setdefault(name, kind)]
            require(first == flag, f"{shown(name)} is in both --data.{first} and --data.{flag}: choose one")
    return kinds
