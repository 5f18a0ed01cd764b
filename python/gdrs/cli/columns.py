"""What each column of a file is for: chosen at `fit`, kept in the model as `table_`, and found again in later files."""

import unicodedata
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gdrs.cli.cells import MISSING
from gdrs.cli.json_lines import JsonLines
from gdrs.cli.layout import ASK
from gdrs.cli.source import Source
from gdrs.cli.terminal import counted, listed, note, quoted

VERSION = 1
ROLES = ("feature", "target", "weight", "dropped")
KINDS = ("number", "date", "time", "category")


@dataclass(eq=False)
class Column:
    name: str
    role: str = "feature"
    kind: str | None = None  # None until one of its cells has been seen
    levels: Sequence[str | None] = field(default=(), repr=False)  # those of a saved model


Places = dict[Column, int]


@dataclass
class Roles:
    columns: list[Column]
    named: bool  # whether the names came from a header
    missing: Sequence[str] = MISSING
    first_index: int | None = None  # if the features are LIBSVM's, which are not among the columns
    offset: str | None = None  # the feature that `fit` was given as --offset

    def having(self, *roles: str) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    @property
    def targets(self) -> list[Column]:
        return self.having("target")

    def to_table(self) -> dict[str, Any]:
        columns = [{"name": each.name, "role": each.role, "kind": each.kind or "number"} for each in self.columns]
        table = {"version": VERSION, "named": self.named, "missing": list(self.missing), "columns": columns}
        return table if self.first_index is None else table | {"first_index": self.first_index}


def roles_of(model: Any) -> Roles:
    """The columns of a saved model. One saved from Python has a target with no name."""
    features = {each.name: Column(each.name, "feature", each.kind, each.levels) for each in model._features() or ()}
    classifies, target_count = hasattr(model, "classes_"), model._learned().target_count
    if not hasattr(model, "table_"):
        names = getattr(model, "feature_names_in_", None)
        plain = [f"column {i + 1}" for i in range(model.n_features_in_)] if names is None else names
        columns = list(features.values()) or [Column(str(name), kind="number") for name in plain]
        targets = [Column("", "target", "category" if classifies else "number") for _ in range(target_count)]
        return Roles([*columns, *targets], names is not None)
    table = model.table_
    try:
        if table["version"] != VERSION:
            raise ValueError(f"the model's table_ has version {table['version']!r}: it needs a newer gdrs")
        columns = [
            features.pop(each["name"])
            if each["role"] == "feature"
            else Column(each["name"], each["role"], each["kind"])
            for each in table["columns"]
        ]
        # A stream of records may have added columns since.
        roles = Roles([*columns, *features.values()], table["named"], table["missing"], table.get("first_index"))
        is_sound = (
            all(isinstance(each.name, str) and each.role in ROLES and each.kind in KINDS for each in columns)
            and isinstance(roles.named, bool)
            and isinstance(roles.missing, list)
            and all(isinstance(marker, str) for marker in roles.missing)
            and len(roles.targets) == target_count
            and len(roles.having("weight")) <= 1
            and all((target.kind == "category") == classifies for target in roles.targets)
            and roles.first_index in ([None] if roles.having("feature") else [0, 1])
        )
    except (KeyError, TypeError):
        is_sound = False
    if not is_sound:
        raise ValueError("the model's description of its columns (table_) is malformed. Fit the model again")
    return roles


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Header:
    """Finds a file's columns by name or by position."""

    def __init__(self, source: Source) -> None:
        self.names, self.has_names = source.layout.names, source.layout.has_header
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for place, name in self.names.items():
            self._places[folded(name)].append(place)

    def __str__(self) -> str:
        return listed(list(self.names.values()))

    def named(self, name: str) -> list[int]:
        alike = self._places.get(folded(name), [])
        return [place for place in alike if self.names[place] == name] or alike

    def find(self, wanted: str) -> int:
        """The place of a column given by name or, failing that, by position from 1."""
        found = self.named(wanted)
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {quoted(wanted)}. Rename all but one")
        if found:
            return found[0]
        if wanted.strip().isdecimal() and int(wanted) - 1 in self.names:
            return int(wanted) - 1
        advice = "" if self.has_names else ". If its first row is a header, give --header"
        raise ValueError(f"it has no column {quoted(wanted)}, only {self}{advice}")

    def find_all(self, lists: Iterable[str]) -> list[int]:
        """The places in comma-separated lists. A whole name wins, since names may hold commas."""
        names = (name for text in lists for name in ([text] if self.named(text) else text.split(",")))
        return list(dict.fromkeys(self.find(name) for name in names if name.strip()))


def choose_columns(source: Source, choices: Namespace) -> tuple[Roles, Places]:
    """Apply `fit`'s flags to the first file."""
    missing = MISSING if choices.missing is None else [marker.strip() for marker in choices.missing.split(",")]
    if source.is_sparse:
        if given := [name for name in ("target", "weight", "drop", "categorical", "offset") if getattr(choices, name)]:
            raise ValueError(f"--{given[0]} does not go with LIBSVM, whose rows are a label and numbered features")
        label = Column("label", "target", "category" if choices.classify else None)
        return Roles([label], False, missing, first_index=1), {label: 0}

    source.add_partitions(
        [
            choices.target,
            choices.weight,
            choices.offset,
            *",".join([choices.target or "", *choices.categorical]).split(","),
        ]
    )
    header = Header(source)
    roles = dict.fromkeys(header.find_all(choices.drop), "dropped")
    targets = [] if choices.target is None else header.find_all([choices.target]) or [header.find(choices.target)]
    if choices.classify and len(targets) > 1:
        raise ValueError("--classify takes one --target")
    wanted = {
        role: [header.find(name)] for role in ("weight", "offset") if (name := getattr(choices, role)) is not None
    }
    for role, chosen in (wanted | {"target": targets}).items():
        for place in chosen:
            if roles.setdefault(place, role) != role:
                raise ValueError(f"column {quoted(header.names[place])} cannot be both {roles[place]} and {role}")
    free = [place for place in header.names if place not in roles]
    if choices.target is None and free:
        roles[max(free, key=lambda place: (place not in source.partitions, place))] = "target"
    # To the model an offset is one of the features.
    offset = next((header.names[place] for place in wanted.get("offset", [])), None)
    roles = {place: role for place, role in roles.items() if role != "offset"}
    if len(roles) == len(header.names):
        raise ValueError(
            f"a fit needs a target and at least one more column, and it has {header}. Check --separator and --drop"
        )

    categorical = header.find_all(choices.categorical)
    columns = {Column(name, roles.get(place, "feature")): place for place, name in header.names.items()}
    places = {column: place for column, place in columns.items() if column.role != "dropped"}
    for column, place in places.items():
        header.find(column.name)  # a later file could not be matched by a name used twice
        if column.role == "target" and choices.classify:
            column.kind = "category"
        elif place in categorical:
            if column.role != "feature":
                raise ValueError(f"{quoted(column.name)} is the {column.role}, not a feature. See --target, --classify")
            column.kind = "category"
        elif column.role == "weight":
            column.kind = "number"
    return Roles(list(columns), source.layout.has_header, missing, offset=offset), places


def match_columns(source: Source, roles: Roles, learning: bool, target: str | None = None) -> Places:
    """Where the model's columns are in a later file. To predict, only the features must be there."""
    if source.is_sparse:
        if any(each.kind != "number" for each in roles.having("feature")) or (learning and roles.having("weight")):
            raise ValueError("it is LIBSVM, which cannot hold the model's categories, dates or weights")
        if len(roles.targets) > 1 and learning:
            raise ValueError("it is LIBSVM, which cannot hold the model's several targets")
        return {roles.targets[0]: 0} if len(roles.targets) == 1 else {}
    if roles.first_index is not None:
        raise ValueError("the model was fitted to LIBSVM rows, and this file has none")
    if isinstance(source, JsonLines) and roles.named:
        expect_features(source, roles)
    source.add_partitions({column.name for column in roles.columns})
    header = Header(source)
    given = [] if target is None else header.find_all([target])
    if target is not None and len(given) != len(roles.targets):
        raise ValueError(f"the model has {counted(len(roles.targets), 'target')}, and --target names {len(given)}")
    places = dict(zip(roles.targets, given, strict=False))
    if roles.named and header.has_names:
        places = match_by_name(source, header, roles, learning, places)
    else:
        places = match_by_position(source, roles, learning, places)
    if len(set(places.values())) < len(places):
        raise ValueError("one of its columns stands for two of the model's. Check the names and --target")
    return {column: place for column, place in places.items() if column.role != "dropped"}


def expect_features(source: JsonLines, roles: Roles) -> None:
    header, features = Header(source), [column.name for column in roles.having("feature")]
    absent = [name for name in features if not header.named(name) and name not in source.origin.partitions]
    if 0 < len(absent) < len(features):
        note(f"{source}: no record at its start has {listed(absent)}")
        source.expect(absent)


def match_by_name(source: Source, header: Header, roles: Roles, learning: bool, places: Places) -> Places:
    absent = []
    for column in roles.having("feature", "target", "weight"):
        if column in places or not column.name:
            continue
        if header.named(column.name):
            places[column] = header.find(column.name)
        elif learning or column.role == "feature":
            absent.append(column.name)
    if absent:
        advice = "" if places else ". If that is data, give --no-header"
        raise ValueError(f"it lacks the model's {listed(absent)}. Its header has {header}{advice}")
    taken = {*places.values(), *(i for column in roles.having("dropped") for i in header.named(column.name))}
    others = {place: name for place, name in header.names.items() if place not in taken}
    if learning and roles.targets[0] not in places:
        if len(roles.targets) > 1:
            raise ValueError("the model does not know its targets' names. Give them all, as --target A,B")
        places[roles.targets[0]] = unnamed_target(source, list(others))
        others.clear()
    if others:
        note(f"{source}: left out columns that the model does not use: {listed(list(others.values()))}")
    return places


def unnamed_target(source: Source, unused: Sequence[int]) -> int:
    if len(unused) != 1:
        raise ValueError("the model does not know its target's name. Give --target")
    note(f"{source}: the target is {quoted(source.layout.names[unused[0]])}")
    return unused[0]


def match_by_position(source: Source, roles: Roles, learning: bool, places: Places) -> Places:
    """Expect the training file's columns, of which those not needed may be absent."""
    free = [place for place in source.layout.names if place not in places.values()]
    absences = [(), ("dropped",)] if learning else [(), ("target",), ("target", "weight"), ROLES[1:]]
    orders = [[each for each in roles.columns if each.role not in gone and each not in places] for gone in absences]
    order = next((order for order in orders if len(order) == len(free)), None)
    if order is None:
        expected = " or ".join(map(str, sorted({len(order) for order in orders})))
        raise ValueError(f"it has {counted(len(free), 'column')} to match by position, and the model needs {expected}")
    if not source.layout.has_header and any(
        len(order) < len(longer) <= source.width - len(places) and longer[: len(order)] != order for longer in orders
    ):
        raise ValueError("its rows end in a separator, which may or may not be a missing cell. Add a header")
    first_row = zip(order, map(source.layout.names.__getitem__, free), strict=True)
    if source.header_is_guessed and any(name in each.levels for each, name in first_row):
        raise ValueError(f"its first row looks like a header, but holds one of the model's categories. {ASK}")
    if roles.named or source.layout.has_header:
        note(f"{source}: matched by position, as {listed([column.name or 'the target' for column in order])}")
    return places | dict(zip(order, free, strict=True))
