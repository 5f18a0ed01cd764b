"""The first rows decide a model's schema. A fit surveys all its rows, and then encodes them, a part at a time."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gdrs import _ambiguity, _core, _frames, _matching, _rows
from gdrs._matching import Options
from gdrs._rows import Coded, Columns, Csr, Floats, Matrix
from gdrs._table import Codes, Numbers, Request, Table, quoted


def as_it_stands(X: Any, options: Options) -> Matrix | None:
    """The first rows, if their columns are the model's."""
    if _frames.is_table(X):
        return _rows.of_numeric_frame(X) if options.are_usual else None
    if _rows.column_labels(X) is not None:
        return None
    if options.are_usual or (isinstance(X, list) and not X):
        return _rows.matrix(X)
    if not _matching.is_sparse(X):
        return None
    check_sparse(options)
    return _rows.matrix(X)


def check_sparse(options: Options) -> None:
    if options.categorical:
        raise TypeError("categorical needs a table or a dense array, but X is sparse")


def first(X: Any, options: Options) -> Table | Matrix:
    x = as_it_stands(X, options)
    return first_table(X, options) if x is None else x


def by_position(X: Any, width: int = 1) -> Matrix:
    """For a model with no schema, which began with an array."""
    x = _rows.of_numeric_frame(X) if _frames.is_table(X) else _rows.matrix(X, width)
    if x is not None:
        return x
    if _frames.is_records(X):
        raise ValueError("X has dicts, but the model's columns have no names: set feature_names_in_, or pass arrays")
    table = _frames.frame(X).read(Request())
    schema = _core.Schema.of_numbers(table.names, None, "unnamed")
    return Encoder(schema).encode(_matching.as_kinds(table, schema))


def blank(origin: str) -> _core.Schema:
    return _core.Schema.of_numbers([], None, origin)


def of_matrix(X: Any) -> _core.Schema | None:
    """An array has no schema, and a frame of numbers only its names."""
    labels = _rows.column_labels(X)
    if labels is None:
        return None
    origin = "named" if all(isinstance(label, str) for label in labels) else "unnamed"
    return _core.Schema.of_numbers(list(map(str, labels)), None, origin)


def first_table(X: Any, options: Options) -> Table:
    if _frames.is_records(X):
        return _frames.of_records(X, Request(options.keys, threads=options.threads), None)
    frame = _frames.frame(X)
    table = frame.read(Request(categories(frame.labels, options), threads=options.threads))
    _rows.check_width(table.shape)
    return table


def categories(labels: list[Any], options: Options) -> frozenset[str]:
    """The names of the columns in `categorical`. A number is a position, unless it is a label."""

    def name(given: str | int) -> str:
        if given in labels:
            return str(given)
        if isinstance(given, int) and -len(labels) <= given < len(labels):
            return str(labels[given])
        shown = quoted(given) if isinstance(given, str) else given
        raise ValueError(f"categorical names {shown}, but X has the columns {_matching.listed(map(str, labels))}")

    return frozenset(map(name, options.categorical))


def by_name(options: Options, table: Table) -> Options:
    """Later tables may have their columns in other positions."""
    labels: list[Any] = (
        table.names if table.named else [int(name) if name.isdecimal() else name for name in table.names]
    )
    return options if table.of_records else options._replace(categorical=tuple(categories(labels, options)))


def needs_survey(table: Table, options: Options) -> bool:
    """Numbers alone need no pass of their own. But a column that starts with a gap may be text in later blocks."""
    are_numbers = all(isinstance(column, Numbers) and not np.isnan(column.values[:1]).any() for column in table.columns)
    return options.learns_gaps or table.of_records or not are_numbers


class Findings(NamedTuple):
    """What one part of the rows holds."""

    survey: _core.Survey
    # Only the rows that have weight are counted.
    rows: int
    rows_with_level: dict[str, int]
    text_columns: list[str]

    @classmethod
    def of(cls, table: Table, weights: Floats | None, threads: int | None) -> "Findings":
        _matching.check_distinct(table.names)
        survey = _core.Survey(table, weights, threads)
        rows = table.rows if weights is None else int(np.count_nonzero(weights))
        with_level = {name: count for name, count in zip(table.names, survey.rows_with_level, strict=True) if count}
        return cls(survey, rows, with_level, list(_text_columns(table)))


def _text_columns(table: Table) -> dict[str, Codes]:
    pairs = zip(table.names, table.columns, strict=True)
    return {name: column for name, column in pairs if isinstance(column, Codes) and column.is_text}


class Encoder(NamedTuple):
    """Turns any part of a fit's rows into a matrix."""

    schema: _core.Schema | None
    options: Options = Options()
    has_bad_number: bool = False

    def read(self, X: Any) -> Matrix:
        x = by_position(X) if self.schema is None else _matching.read(X, self.schema, self.options, learning=False)
        return self.encode(x) if isinstance(x, Table) else x

    def encode(self, table: Table) -> Matrix:
        assert self.schema is not None
        if self.has_bad_number:
            self.schema.check(table, self.options.learns_gaps)
        parts = self.schema.encode(table, self.options.learns_gaps and self.has_bad_number)
        shape, arrays = (table.rows, self.schema.width), [column[0] for column in table.columns]
        if len(parts) == 3:
            return Csr(parts[0], parts[1], parts[2], shape)
        numbers, categories, ranges, is_plain = parts
        if is_plain:
            return Columns([arrays[position] for position, *_ in numbers], shape)
        return Coded(
            [(arrays[position], *meaning) for position, *meaning in numbers],
            [(np.zeros(table.rows, np.int8) if at is None else arrays[at], columns) for at, columns in categories],
            ranges,
            shape,
        )


def unsurveyed(table: Table, options: Options) -> Encoder:
    kinds = [column.kind for column in table.columns if isinstance(column, Numbers)]
    return Encoder(_core.Schema.of_numbers(table.names, kinds, table.origin), options)


class Surveyor:
    """Adds up the findings of the parts, in order."""

    def __init__(self, origin: str, options: Options, findings: Iterable[Findings] = ()) -> None:
        self.schema = blank(origin)
        self.options, self.rows, self.has_bad_number = options, 0, False
        self.rows_with_level: Counter[str] = Counter()
        self.text_columns: dict[str, None] = {}
        for part in findings:
            self.add(part)

    def add(self, findings: Findings) -> None:
        self.schema.absorb(findings.survey)
        self.rows += findings.rows
        self.rows_with_level.update(findings.rows_with_level)
        self.text_columns |= dict.fromkeys(findings.text_columns)
        self.has_bad_number |= findings.survey.has_bad_number

    def read(self, X: Any) -> Table:
        """A part after the first."""
        return _matching.table(X, self.schema, self.options, learning=True)

    def check(self) -> None:
        _ambiguity.check(self.schema, {name: self.rows_with_level[name] for name in self.text_columns}, self.rows)

    def finish(self) -> Encoder:
        if self.rows == 0:
            raise ValueError("every sample_weight is zero, so there are no rows to fit")
        keys = self.options.keys if self.schema.origin == "records" else ()
        if absent := sorted(key for key in keys if key not in self.schema):
            raise ValueError(
                f"categorical names {_matching.listed(absent)}, but X has the keys "
                f"{_matching.listed(self.schema.names())}"
            )
        self.check()
        self.schema.arrange()
        return Encoder(self.schema, self.options, self.has_bad_number)


def of_table(table: Table, weights: Floats | None, options: Options) -> Encoder:
    """For a table that is all the rows."""
    if not needs_survey(table, options):
        return unsurveyed(table, options)
    return Surveyor(table.origin, options, [Findings.of(table, weights, options.threads)]).finish()


def survey_for_stream(table: Table, weights: Floats | None, model: _core.Model, options: Options) -> _core.Survey:
    """Text is judged when its column is new to the model, or in records has held only markers of a gap."""
    schema = model.schema
    assert schema is not None
    if len(schema) == 0:
        _matching.check_distinct(table.names)

    def judge(columns: dict[str, Codes]) -> None:
        findings = Findings.of(Table(list(columns), list(columns.values()), table.rows), weights, options.threads)
        Surveyor(schema.origin, options, [findings]).check()

    if new := {name: column for name, column in _text_columns(table).items() if not schema.kind(name)}:
        judge(new)
    for name, column in zip(table.names, table.columns, strict=True) if schema.origin == "records" else ():
        if isinstance(column, Codes) and schema.has_only_markers(name) and name not in options.keys:
            try:
                judge({name: column._replace(is_text=True)})
            except ValueError:
                raise ValueError(
                    f"column {quoted(name)} began as a category, with only text such as '' or 'NA', but now holds "
                    'numbers, dates or ids. Start again with None for a gap and missing="learn", or if it is a '
                    f"category give categorical=[{quoted(name)}]"
                ) from None
    return _core.Survey(table, weights, options.threads)


def check_categorical(schema: _core.Schema | None, options: Options) -> None:
    """For a model that has learned rows, whose numbers cannot become levels."""
    for name in options.categorical:
        if schema and isinstance(name, str) and schema.kind(name) not in (None, "category"):
            raise ValueError(f"categorical names {quoted(name)}, which the model has learned as numbers: call fit")


def name_the_column(error: ValueError, schema: _core.Schema | None) -> None:
    """The core knows a column only by its place among the coefficients."""
    if schema is None or schema.order() is not None:
        return
    message = str(error)
    found = re.search(r"X contains (NaN)?.*, column (\d+) \(counting from 0\)$", message)
    if found and int(found[2]) < schema.width:
        advice = '. Give missing="learn" to learn from gaps' if found[1] else ""
        error.args = (f"{message}, which is {quoted(schema.coef_names()[int(found[2])])}{advice}",)
    elif found := re.match(r"(?:a few values in )?columns? (\d+(?:, \d+)*) of X", message):
        names = schema.coef_names()
        named = _matching.listed(names[int(place)] for place in found[1].split(", "))
        error.args = (message[: found.start(1)] + named + message[found.end(1) :],)
