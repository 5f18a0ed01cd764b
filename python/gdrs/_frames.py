"""Reads pandas and polars frames, Arrow streams, records and arrays as a `Table`, importing none of the libraries."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gdrs import _arrow, _rows, _sparse, _table
from gdrs._rows import Array
from gdrs._table import Column, Numbers, Request, Table

# A number that this share of the records have is stored with its zeros, which costs less than a sparse matrix.
_DENSE_SHARE = 0.25


class Frame(NamedTuple):
    """A table whose columns have not been read yet."""

    labels: list[Any]
    rows: int
    # Gives what `read_column` takes, for each label.
    sources: Callable[[], Iterable[Any]]
    read_column: Callable[[Any, bool, int | None], Column]
    named: bool = True
    is_array: bool = False

    def read(self, request: Request) -> Table:
        table = request.read(zip(self.labels, self.sources(), strict=True), self.rows, self.read_column)
        return table if self.named else table._replace(named=False)


def is_record(row: Any) -> bool:
    """One of SciPy's sparse formats is a dict too."""
    return isinstance(row, Mapping) and not _sparse.is_sparse(row)


def is_records(X: Any) -> bool:
    return type(X) in (list, tuple) and len(X) > 0 and is_record(X[0])


def is_table(X: Any) -> bool:
    kind = type(X)
    if kind is np.ndarray or kind in (_rows.Columns, _rows.Coded):
        return False
    is_stream = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "dtype")
    return is_stream or hasattr(kind, "columns") or is_records(X)


def of_one(record: Any) -> list[Any]:
    if isinstance(record, str | bytes) or (is_table(record) and not isinstance(record, tuple)):
        advice = "parse it first" if isinstance(record, str | bytes) else "a table goes to predict or partial_fit"
        raise TypeError(f"record must be one row, such as a dict, not a {type(record).__name__}: {advice}")
    return [record]


def frame(X: Any) -> Frame:
    """For anything but records."""
    if isinstance(X, Table):
        return Frame(list(X.names), X.rows, lambda: X.columns, _table.of_column, X.named)
    if not is_table(X):
        return _of_rows(X)
    if _rows.is_pandas(X):
        return Frame(X.columns.tolist(), len(X), lambda: (column for _, column in X.items()), _of_pandas)
    if _rows.is_polars(X):
        return Frame(X.columns, len(X), X.get_columns, _of_polars)
    if not hasattr(type(X), "__arrow_c_stream__"):
        raise TypeError(f"X is a {type(X).__name__}, whose rows are not in memory: collect it first")
    columns = _arrow.chunked_columns(X)
    return Frame(
        [name for name, _ in columns], _arrow.row_count(columns), lambda: (c for _, c in columns), _arrow.of_chunks
    )


def made_up_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def _of_rows(X: Any) -> Frame:
    """An array, or a list of rows, which may be named."""
    array, labels = _rows.two_dimensional(X), _rows.column_labels(X)
    columns = functools.cache(lambda: np.asfortranarray(array).T)
    return Frame(
        labels or made_up_names(array.shape[1]),
        len(array),
        columns,
        _table.of_array,
        labels is not None,
        labels is None,
    )


def _of_polars(series: Any, as_category: bool, threads: int | None) -> Column:
    if series.dtype.is_object() or str(series.dtype).endswith("Int128"):
        return _table.of_array(_objects(series.to_list()), as_category, threads)
    return _arrow.of_stream(series, as_category, threads)


def _of_pandas(series: Any, as_category: bool, threads: int | None) -> Column:
    """Also reads an index."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _table.of_array(series.to_numpy(), as_category, threads)
    array = series.array
    if dtype.name == "category":
        codes, categories = array.codes, array.categories
        # A few rows of a large frame should not pay for all its categories.
        if len(codes) < len(categories):
            codes, categories = np.where(codes < 0, -1, np.arange(len(codes))), categories.take(codes)
        return _table.of_dictionary(codes, _of_pandas(categories, True, threads))
    if getattr(dtype, "storage", "").startswith("pyarrow"):
        return _arrow.of_stream(array.__arrow_array__(), as_category, threads)
    if _rows.leaves_out_zeros(dtype) and not as_category:
        return Numbers(_rows.readable(array.sp_values), "number", array.sp_index.to_int_index().indices)
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "fiub":
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _table.with_nulls(Numbers(values), array.isna(), as_category, threads)
    is_zoned = dtype.kind == "M" and hasattr(dtype, "tz")
    return _table.of_array(np.asarray(array.tz_convert(None) if is_zoned else array), as_category, threads)


def _objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def of_records(records: Sequence[Any], request: Request, names: list[str] | None) -> Table:
    """With `names`, those are the columns and an absent key is a gap. Otherwise an absent key is a zero."""
    found = _by_key(records)
    count = len(records)

    def read(key: str, as_category: bool, threads: int | None) -> Column:
        values, listed = found.get(key, ([], []))
        if len(listed) == count:
            return _table.of_array(_objects(values), as_category, threads)
        rows = np.array(listed, np.int32)
        if names is not None:
            return _table.of_array(_spread(_objects(values), rows, count, None), as_category, threads)
        column = _table.of_array(_objects(values), as_category, threads, rows)
        if isinstance(column, Numbers) and len(rows) >= _DENSE_SHARE * count and not np.isnan(column.values).all():
            return Numbers(_spread(column.values, rows, count, 0.0), column.kind)
        return column

    return request.read(((key, key) for key in (found if names is None else names)), count, read)._replace(
        of_records=True
    )


def _spread(values: Array, rows: Array, count: int, filler: Any) -> Array:
    spread = np.full(count, filler, values.dtype)
    spread[rows] = values
    return spread


def _by_key(records: Sequence[Any]) -> dict[str, tuple[list[Any], Sequence[int]]]:
    """For each key as text, its values and their rows."""
    for kind in set(map(type, records)):
        if not issubclass(kind, Mapping):
            row = next(row for row, record in enumerate(records) if type(record) is kind)
            raise TypeError(f"X is a list of dicts, but has a {kind.__name__} at row {row}")
    found: Mapping[Any, tuple[list[Any], Any]]
    keys = records[0].keys()
    if all(record.keys() == keys for record in records):
        found = {key: ([record[key] for record in records], range(len(records))) for key in keys}
    else:
        found = defaultdict(lambda: ([], []))
        for row, record in enumerate(records):
            for key, value in record.items():
                values, rows = found[key]
                values.append(value)
                rows.append(row)
    by_name: dict[str, tuple[list[Any], Sequence[int]]] = {}
    for key, column in found.items():
        if by_name.setdefault(str(key), column) is not column:
            raise ValueError(f"two keys of X are both {_table.quoted(str(key))} as text: rename one")
    return by_name
