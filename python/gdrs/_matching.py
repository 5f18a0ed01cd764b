"""Later rows, matched to a schema: by name if they have names, and each column as the kind that the model knows."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gdrs import _core, _frames, _rows, _sparse, _table
from gdrs._frames import Frame
from gdrs._rows import Array, Columns, Csr, Matrix
from gdrs._table import Codes, Column, Numbers, Request, Table, quoted

_WORDS = {"number": "numbers", "date": "dates", "time": "times of day"}


class Options(NamedTuple):
    """The parameters that say how a table is read."""

    categorical: tuple[str | int, ...] = ()
    learns_gaps: bool = False
    threads: int | None = None
    # Levels and numbers that meant a gap in the file from which the command made the model.
    markers: frozenset[str | float] = frozenset()

    @classmethod
    def of(cls, categorical: Any, missing: Any, threads: int | None) -> "Options":
        if not isinstance(missing, str) or missing not in ("error", "learn"):
            raise ValueError(f"missing must be one of 'error', 'learn', not {missing!r}")
        return cls(() if categorical is None else _columns(categorical), missing == "learn", threads)

    @property
    def are_usual(self) -> bool:
        return not (self.categorical or self.learns_gaps)

    @property
    def keys(self) -> frozenset[str]:
        """`categorical` for records, which have no positions."""
        return frozenset(map(str, self.categorical))


def _columns(categorical: Any) -> tuple[str | int, ...]:
    is_list = hasattr(categorical, "__len__") and not isinstance(categorical, str | bytes | Mapping)
    given = list(categorical) if is_list else [categorical]
    for column in given:
        if isinstance(column, bool) or not isinstance(column, str | int | np.integer):
            raise TypeError(f"categorical must be None or a list of column names or positions, not {column!r}")
    return tuple(str(column) if isinstance(column, str) else int(column) for column in given)


class _Categories:
    """A model of words has too many features to list for each call."""

    def __init__(self, schema: _core.Schema, others: frozenset[str]) -> None:
        self.schema, self.others = schema, others

    def __contains__(self, name: Any) -> bool:
        kind = self.schema.kind(name)
        return name in self.others if kind is None else kind == "category"


def is_sparse(X: Any) -> bool:
    return isinstance(X, Csr) or _sparse.is_sparse(X) or _sparse.is_sparse(_rows.first_row(X))


def read(X: Any, schema: _core.Schema, options: Options, *, learning: bool) -> Table | Matrix:
    """A table with the schema's names, or a matrix in the model's own columns."""
    if is_sparse(X):
        return _in_model_order(_rows.matrix(X), schema)
    if not _frames.is_table(X) and _rows.column_labels(X) is None:
        X = _rows.two_dimensional(X, max(schema.width, 1))
        if not _is_raw(X, schema, options):
            return _in_model_order(_rows.matrix(X), schema)
    elif _is_named_like_coef(X, schema, options) and (x := _rows.of_numeric_frame(X)) is not None:
        return _in_model_order(x, schema)
    return table(X, schema, options, learning=learning)


def table(X: Any, schema: _core.Schema, options: Options, *, learning: bool) -> Table:
    """While `learning`, a model that began with records also wants their new keys."""
    request = Request(_Categories(schema, options.keys), schema, threads=options.threads)
    if not _frames.is_records(X):
        found = _read_frame(_frames.frame(X), schema, request)
    elif schema.origin == "records":
        found = _frames.of_records(X, request._replace(wanted=None if learning else schema), None)
    else:
        found = _frames.of_records(X, request, schema.names())
    # The command has applied its own markers.
    if options.markers and not isinstance(X, Table):
        found = found._replace(columns=[_unmarked(column, options.markers) for column in found.columns])
    return as_kinds(found, schema)


def as_kinds(table: Table, schema: _core.Schema) -> Table:
    pairs = zip(table.names, table.columns, strict=True)
    return table._replace(columns=[_as_kind(column, name, schema) for name, column in pairs])


def _is_named_like_coef(X: Any, schema: _core.Schema, options: Options) -> bool:
    """Whether a frame's columns are the model's own: plain numbers with no gaps to fill, or already encoded."""
    if not (_rows.is_pandas(X) or _rows.is_polars(X)) or X.shape[1:] != (schema.width,):
        return False
    if schema.width == len(schema) and (options.learns_gaps or _marked_numbers(options.markers) or not schema.is_plain):
        return False
    return list(map(str, _rows.column_labels(X) or [])) == schema.coef_names()


def _is_raw(array: Array, schema: _core.Schema, options: Options) -> bool:
    """Whether an array has the table's columns, and not those of `coef_`."""
    if array.shape[1] != len(schema):
        return False
    if (
        len(schema) != schema.width
        or array.dtype.kind not in "fiub"
        or (schema.origin == "unnamed" and not schema.is_plain)
    ):
        return True
    return options.learns_gaps and bool(np.isnan(array).any())


def _in_model_order(x: Matrix, schema: _core.Schema) -> Matrix:
    """From the order of `coef_`. A matrix of another width is left for the caller to refuse."""
    order = schema.order()
    if order is None or x.shape[1] != len(order):
        return x
    if isinstance(x, Csr):
        # A stray index stays one.
        is_inside = (x.indices >= 0) & (x.indices < len(order))
        return x._replace(indices=np.where(is_inside, order.take(x.indices, mode="clip").astype(np.int32), -1))
    columns = x.arrays if isinstance(x, Columns) else np.ascontiguousarray(np.asarray(x).T)
    return Columns([columns[place] for place in np.argsort(order)], (x.shape[0], x.shape[1]))


def _read_frame(frame: Frame, schema: _core.Schema, request: Request) -> Table:
    given, names = list(map(str, frame.labels)), schema.names()
    if given == names:
        return frame.read(request)
    if frame.is_array and len(given) == len(names):
        return frame.read(request._replace(names=names))
    present = set(given)
    has_no_names = schema.origin == "unnamed" or not frame.named or frame.labels == list(range(len(given)))
    if has_no_names and len(given) == len(names) and present.isdisjoint(names):
        return frame.read(request._replace(names=names))
    if absent := [name for name in names if name not in present]:
        raise ValueError(
            f"X lacks the model's column{'s' * (len(absent) > 1)} {listed(absent)}. It has {listed(given)}"
        )
    check_distinct(names)
    table = frame.read(request)
    check_distinct(table.names)
    # In the model's order, a row's terms are added up alike whatever the order of the frame.
    by_name = dict(zip(table.names, table.columns, strict=True))
    return Table(names, [by_name[name] for name in names], table.rows)


def check_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"{count} columns are named {quoted(name)}, so they cannot be matched by name: rename them")


def in_order_of(schema: _core.Schema | None, coef: Any) -> Any:
    """Coefficients in a pandas object go by its labels, if any of those is a coefficient's name."""
    if schema is None or not _rows.is_pandas(coef):
        return coef
    labels, names = [str(label) for label in coef.keys().tolist()], schema.coef_names()
    if labels == names or set(labels).isdisjoint(names):
        return coef
    if sorted(labels) != sorted(names):
        odd = listed(sorted(set(labels) ^ set(names))) or "a repeated name"
        raise ValueError(f"the coefficients' labels differ from coef_names_ in {odd}")
    places = {label: place for place, label in enumerate(labels)}
    return np.asarray(coef)[..., [places[name] for name in names]]


def listed(names: Iterable[str]) -> str:
    first = [quoted(name) for name in itertools.islice(names, 11)]
    return ", ".join(first[:10] + ["..."] * (len(first) > 10))


def _marked_numbers(markers: frozenset[str | float]) -> list[float]:
    return [marker for marker in markers if isinstance(marker, float)]


def _unmarked(column: Column, markers: frozenset[str | float]) -> Column:
    if isinstance(column, Codes):
        dictionary = _table.dictionary(column)
        kept = [-1 if level in markers else code for code, level in enumerate(dictionary.levels())]
        return column._replace(levels=dictionary.take(np.array(kept, np.int32)))
    if isinstance(column, Numbers) and column.kind == "number" and (numbers := _marked_numbers(markers)):
        marked = np.array(numbers, column.values.dtype if column.values.dtype.kind == "f" else None)
        return _table.with_nulls(column, np.isin(column.values, marked), False, None)
    return column


def _as_kind(column: Column, name: str, schema: _core.Schema) -> Column:
    """Gaps alone fit any kind, and text in ISO 8601 is a date or a time. The core refuses other differences."""
    kind = schema.kind(name)
    if kind == "category" and isinstance(column, Codes):
        padded = schema.padded(name, _table.dictionary(column))
        return column if padded is None else column._replace(levels=padded)
    if kind is None or kind == "category":
        return column
    if isinstance(column, Numbers):
        return column._replace(kind=kind) if column.kind != kind and np.isnan(column.values).all() else column
    dictionary = _table.dictionary(column)
    values = np.append(dictionary.seconds(kind), np.nan)[column.codes]
    if (is_text := np.isinf(values)).any():
        cell = int(np.argmax(is_text))
        row, level = cell if column.rows is None else column.rows[cell], dictionary.levels()[column.codes[cell]]
        form = "" if kind == "number" else ", and reads text only in ISO 8601"
        raise ValueError(
            f"column {quoted(name)} holds text or categories, such as {quoted(level or '')} at row {row}, "
            f"but the model has {_WORDS[kind]} there{form}"
        )
    return Numbers(values, kind, column.rows)
