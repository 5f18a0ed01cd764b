"""What each column is for: chosen at `fit`, kept in the model as `table_`, and found again in later files."""

import math
import unicodedata
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gdrs.cli.cells import find_decimal, find_format
from gdrs.cli.layout import ASK, MISSING
from gdrs.cli.source import Source
from gdrs.cli.terminal import counted, listed, note, quoted

VERSION = 1
ROLES = ("feature", "target", "weight", "dropped")
KINDS = ("number", "date", "time", "category")


@dataclass(eq=False)
class Column:
    name: str
    role: str = "feature"
    kind: str = "number"
    levels: list[str] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)  # of the training weight, for each level


Places = dict[Column, int]


@dataclass
class Schema:
    columns: list[Column]
    named: bool  # whether the names came from a header
    missing: Sequence[str] = MISSING

    def having(self, *roles: str) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    @property
    def target(self) -> Column:
        return self.having("target")[0]

    @property
    def numbers(self) -> list[Column]:
        return [column for column in self.having("feature") if column.kind != "category"]

    @property
    def categories(self) -> list[Column]:
        return [column for column in self.having("feature") if column.kind == "category"]

    @property
    def feature_names(self) -> list[str]:
        one_hot = [f"{column.name}={level}" for column in self.categories for level in column.levels]
        return [column.name for column in self.numbers] + one_hot

    def to_table(self) -> dict[str, Any]:
        columns = [
            {"name": column.name, "role": column.role, "kind": column.kind}
            | ({"levels": column.levels, "shares": column.shares} if column in self.categories else {})
            for column in self.columns
        ]
        return {"version": VERSION, "named": self.named, "missing": list(self.missing), "columns": columns}


def schema_of(model: Any) -> Schema:
    """The columns of a saved model. One saved from Python has only numbers, and a target with no name."""
    classifies = hasattr(model, "classes_")
    if not hasattr(model, "table_"):
        names = getattr(model, "feature_names_in_", [f"column {i + 1}" for i in range(model.n_features_in_)])
        target = Column("", "target", "category" if classifies else "number")
        return Schema([*(Column(str(name)) for name in names), target], hasattr(model, "feature_names_in_"))
    table = model.table_
    try:
        if table["version"] != VERSION:
            raise ValueError(f"the model's table_ has version {table['version']!r}: it needs a newer gdrs")
        schema = Schema([Column(**column) for column in table["columns"]], table["named"], table["missing"])
        sound = (
            all(map(is_sound, schema.columns))
            and isinstance(schema.named, bool)
            and are_texts(schema.missing)
            and len(schema.having("target")) == 1 >= len(schema.having("weight"))
            and (schema.target.kind == "category") == classifies
            and len(schema.feature_names) == model.n_features_in_
        )
    except (KeyError, TypeError):
        sound = False
    if not sound:
        raise ValueError("the model's description of its columns (table_) is malformed. Fit the model again")
    return schema


def are_texts(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def is_sound(column: Column) -> bool:
    return (
        isinstance(column.name, str)
        and column.role in ROLES
        and column.kind in KINDS
        and are_texts(column.levels)
        and len(set(column.levels)) == len(column.levels) == len(column.shares)
        and (column.role != "feature" or column.kind != "category" or math.isclose(sum(column.shares), 1))
    )


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def places_named(source: Source, name: str) -> list[int]:
    names = source.layout.names.items()
    wanted = folded(name)
    return [i for i, each in names if each == name] or [i for i, each in names if folded(each) == wanted]


def find_column(source: Source, wanted: str) -> int:
    """The place of a column given by name or, failing that, by position from 1."""
    found = places_named(source, wanted)
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {quoted(wanted)}. Rename all but one")
    if found:
        return found[0]
    if wanted.strip().isdecimal() and int(wanted) - 1 in source.layout.names:
        return int(wanted) - 1
    advice = "" if source.layout.has_header else ". If its first row is a header, give --header"
    raise ValueError(f"it has no column {quoted(wanted)}, only {listed(list(source.layout.names.values()))}{advice}")


def find_columns(source: Source, lists: Iterable[str]) -> set[int]:
    """The places in comma-separated lists. A whole name wins, since names may hold commas."""
    names = (name for text in lists for name in ([text] if places_named(source, text) else text.split(",")))
    return {find_column(source, name) for name in names if name.strip()}


def choose_columns(source: Source, choices: Namespace) -> tuple[Schema, Places]:
    """Apply `fit`'s flags to the first file."""
    names = source.layout.names
    roles = dict.fromkeys(find_columns(source, choices.drop), "dropped")
    for role in "weight", "target":
        if (wanted := getattr(choices, role)) is not None:
            place = find_column(source, wanted)
            if roles.setdefault(place, role) != role:
                raise ValueError(f"column {quoted(names[place])} cannot be both {roles[place]} and {role}")
    free = [place for place in names if place not in roles]
    if choices.target is None and free:
        roles[free.pop()] = "target"
    if not free:
        raise ValueError(
            f"a fit needs a target and at least one more column, and it has {listed(list(names.values()))}. "
            "Check --separator and --drop"
        )

    categorical = find_columns(source, choices.categorical)
    columns = {Column(name, roles.get(place, "feature")): place for place, name in names.items()}
    places = {column: place for column, place in columns.items() if column.role != "dropped"}
    for column, place in places.items():
        find_column(source, column.name)  # a later file could not be matched by a name used twice
        if column.role == "target" and choices.classify:
            column.kind = "category"
        elif place in categorical:
            if column.role != "feature":
                raise ValueError(f"{quoted(column.name)} is the {column.role}, not a feature. See --target, --classify")
            column.kind = "category"
    numbers = {column: place for column, place in places.items() if column.kind != "category"}
    decimal = find_decimal(source, numbers.values())
    for column, place in numbers.items():
        column.kind = find_format(source, place, decimal).kind
    missing = MISSING if choices.missing is None else [marker.strip() for marker in choices.missing.split(",")]
    return Schema(list(columns), source.layout.has_header, missing), places


def match_columns(source: Source, schema: Schema, learning: bool, target: str | None = None) -> Places:
    """Where the schema's columns are in a later file. To predict, only the features must be there."""
    places = {} if target is None else {schema.target: find_column(source, target)}
    if schema.named and source.layout.has_header:
        places = match_by_name(source, schema, learning, places)
    else:
        places = match_by_position(source, schema, learning, places)
    if len(set(places.values())) < len(places):
        raise ValueError("one of its columns stands for two of the model's. Check the names and --target")
    return {column: place for column, place in places.items() if column.role != "dropped"}


def match_by_name(source: Source, schema: Schema, learning: bool, places: Places) -> Places:
    for column in schema.having("feature", "target", "weight"):
        if column in places or not column.name:
            continue
        if places_named(source, column.name):
            places[column] = find_column(source, column.name)
        elif learning or column.role == "feature":
            advice = "" if places else ". If that is data, give --no-header"
            present = listed(list(source.layout.names.values()))
            raise ValueError(f"it lacks the model's column {quoted(column.name)}. Its header has {present}{advice}")
    taken = {*places.values(), *(i for column in schema.having("dropped") for i in places_named(source, column.name))}
    others = {place: name for place, name in source.layout.names.items() if place not in taken}
    if learning and schema.target not in places:
        if len(others) != 1:
            raise ValueError("the model does not know its target's name. Give --target")
        places[schema.target], name = others.popitem()
        note(f"{source.path}: the target is {quoted(name)}")
    if others:
        note(f"{source.path}: left out columns that the model does not use: {listed(list(others.values()))}")
    return places


def match_by_position(source: Source, schema: Schema, learning: bool, places: Places) -> Places:
    """Expect the training file's columns, of which those not needed may be absent."""
    free = [place for place in source.layout.names if place not in places.values()]
    absences = [(), ("dropped",)] if learning else [(), ("target",), ("target", "weight"), ROLES[1:]]
    orders = [[each for each in schema.columns if each.role not in roles and each not in places] for roles in absences]
    order = next((order for order in orders if len(order) == len(free)), None)
    if order is None:
        expected = " or ".join(map(str, sorted({len(order) for order in orders})))
        raise ValueError(f"it has {counted(len(free), 'column')} to match by position, and the model needs {expected}")
    if not source.layout.has_header and any(
        len(order) < len(longer) <= source.width - len(places) and longer[: len(order)] != order for longer in orders
    ):
        raise ValueError("its rows end in a separator, which may or may not be a missing cell. Add a header")
    first_row = zip(order, map(source.layout.names.__getitem__, free), strict=True)
    if source.options.header is None and source.separator and any(name in each.levels for each, name in first_row):
        raise ValueError(f"its first row looks like a header, but holds one of the model's categories. {ASK}")
    if schema.named or source.layout.has_header:
        note(f"{source.path}: matched by position, as {listed([column.name or 'the target' for column in order])}")
    return places | dict(zip(order, free, strict=True))
