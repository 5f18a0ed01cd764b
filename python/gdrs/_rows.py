"""Turns what users pass as X, y and weights into arrays that the Rust core reads in place.

SciPy, pandas and polars objects are recognised by what they offer, so none of them is imported. NaN and infinity are
left for the core, which meets them during its first pass.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdrs import _core, _sparse
from gdrs._errors import DataConversionWarning, TooLargeError, warn
from gdrs._sparse import Csr as Csr

Array = NDArray[Any]
Floats = NDArray[np.float64]

MOST_COLUMNS = 1 << 28
_NUMERIC = "fiub"
# A frame of fewer rows, or of fewer cells, is copied whole, which is quicker than asking it for each column.
_TALL, _LARGE = 2048, 1 << 18
# A frame with sparse columns that stores more of its cells than this is about as small without their indices.
_DENSE_SHARE = 0.5


class Columns(NamedTuple):
    arrays: list[Array]
    shape: tuple[int, int]


class Coded(NamedTuple):
    """A table whose columns a schema has numbered."""

    # The values, their column, what a gap is read as, and the column that marks it.
    numbers: list[tuple[Any, ...]]
    # The codes, and the column of each code and last of a null.
    categories: list[tuple[Array, Array]]
    # The first column of each category, and the one after its last.
    ranges: list[tuple[int, int]]
    shape: tuple[int, int]


Matrix = Array | Csr | Columns | Coded
Rows = tuple[Matrix, Floats, Floats | None]


def matrix(X: Any, columns_if_empty: int | None = None) -> Matrix:
    """For numbers alone: an array, a list of rows or a sparse matrix."""
    if isinstance(X, Csr | Columns | Coded):
        return X
    if _sparse.is_sparse(X):
        _check_dimensions(X.shape)
        check_width(X.shape)
        return _readable_csr(_sparse.of_array(X))
    if _sparse.is_sparse(first_row(X)):
        x: Matrix = _readable_csr(_sparse.of_rows(X))
    else:
        x = readable(_numbers(two_dimensional(X, columns_if_empty), "X"))
    check_width(x.shape)
    return x


def _check_dimensions(shape: tuple[int, ...], is_series: bool = False) -> None:
    if len(shape) != 2:
        column, row = ("X.to_frame()", "X.to_frame().T") if is_series else ("X.reshape((-1, 1))", "X.reshape((1, -1))")
        advice = f" Reshape your data: {column} for one column, or {row} for one row."
        raise ValueError(f"X must be 2-dimensional, but its shape is {shape}.{advice * (len(shape) == 1)}")


def check_width(shape: tuple[int, ...]) -> None:
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MOST_COLUMNS:
        raise TooLargeError(f"X has {shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}")


def _is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def is_pandas(values: Any) -> bool:
    return hasattr(type(values), "iat")


def is_polars(frame: Any) -> bool:
    return hasattr(type(frame), "get_columns")


def first_row(X: Any) -> Any:
    """Of a list of rows."""
    return X[0] if type(X) in (list, tuple) and X else None


def as_is(X: Any) -> Any:
    """SciPy's CSR for a quick attempt on the core, which declines whatever needs `matrix`."""
    return (X.data, X.indices, X.indptr, X.shape) if type(X).__name__ in ("csr_array", "csr_matrix") else None


def column_labels(X: Any) -> list[Any] | None:
    """The column labels of a data frame or a list of named rows."""
    if not _is_frame(X):
        return _names_in_row(first_row(X))
    labels = X.columns
    return list(labels.tolist() if hasattr(labels, "tolist") else labels)


def _names_in_row(row: Any) -> list[Any] | None:
    if is_pandas(row):
        return list(row.index.tolist())
    fields = getattr(type(row), "_fields", None)
    # A named tuple puts an underscore and a number in the place of a name that is not an identifier.
    return None if fields is None or any(field.startswith("_") for field in fields) else list(fields)


def _check_named_alike(rows: Any) -> None:
    if (names := _names_in_row(first_row(rows))) is None:
        return
    for number, row in enumerate(rows):
        if _names_in_row(row) not in (names, None):
            raise ValueError(f"row {number} of X has other names than row 0, or has them in another order")


def targets(y: Any, rows: int) -> Array:
    """`y` as one value for each row, or a row of several, of whatever type it has."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    array = plain(y, "y")
    if array.ndim == 2 and array.shape[1] == 1:
        warn(
            DataConversionWarning, "A column-vector y was passed when a 1d array was expected. It is read as y.ravel()."
        )
        array = array[:, 0]
    is_several = array.ndim == 2 and array.shape[1] > 1
    _one_for_each_row(array[:, 0] if is_several else array, "y", rows)
    return array


def single_target(y: Array) -> Array:
    """Refuses several targets."""
    return _one_for_each_row(y, "y", len(y))


def target_floats(y: Array) -> Floats:
    """As the core reads them."""
    return y if y.ndim == 2 and y.dtype == np.float64 and _core.reads_in_place(y) else floats(y, "y")


def weights(sample_weight: Any, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    array = plain(sample_weight, "sample_weight")
    array = _one_for_each_row(np.full(rows, array) if array.ndim == 0 else array, "sample_weight", rows)
    return floats(array, "sample_weight")


def floats(values: Any, name: str) -> Floats:
    array = np.asarray(_numbers(plain(values, name), name), np.float64, order="C")
    return array if array.flags.aligned else array.copy()


def finite(values: Any, name: str, *, signed: bool = True) -> Floats:
    """For values that the core does not read as rows."""
    array = floats(values, name)
    is_fine = np.isfinite(array) if signed else np.isfinite(array) & (array >= 0)
    if not is_fine.all():
        at = int(np.argmin(is_fine))
        what = "NaN" if np.isnan(array.flat[at]) else f"the value {array.flat[at]}"
        raise ValueError(f"{name} contains {what}{_place(array, at)}")
    return array


def shaped_like(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """Finite values, flat, that have `shape` apart from axes of length one."""
    array, wanted = finite(values, name), tuple(length for length in shape if length != 1)
    if np.squeeze(array).shape != wanted:
        raise ValueError(f"{name} must have the shape {wanted or (1,)}, not {np.shape(values)}")
    return array.ravel()


def _one_for_each_row(array: Array, name: str, rows: int) -> Array:
    if array.ndim != 1:
        raise ValueError(f"{name} must be a 1d array with one value for each row, but its shape is {array.shape}")
    if len(array) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(array)}")
    return array


def two_dimensional(X: Any, columns_if_empty: int | None = None) -> Array:
    if isinstance(X, Mapping):
        raise TypeError("X is a dict: pass a frame or a list of dicts, or for one record call predict_one or learn_one")
    if isinstance(X, Iterator):
        raise TypeError("X is an iterator: pass a list of its rows, or give fit_blocks a function that yields blocks")
    array = plain(X, "X")
    if array.dtype.names and array.ndim == 1:
        raise TypeError("X is a structured array: make a frame of it, as with pandas.DataFrame(X)")
    if array.shape == (0,):
        array = array.reshape(0, columns_if_empty or 1)
    _check_dimensions(array.shape, is_pandas(X))
    _check_named_alike(X)
    return array


def readable(array: Array) -> Array:
    if _core.reads_in_place(array):
        return array
    narrowest = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return np.array(array, dtype=narrowest, order="F" if array.flags.f_contiguous else "C")


def plain(values: Any, name: str) -> Array:
    if type(values) is np.ndarray:
        return values
    if "numpy.ma" in sys.modules and _has_masked_values(values):
        mask = np.ma.getmaskarray(np.ma.asarray(values))
        raise ValueError(f"{name} contains a masked value{_place(mask, int(np.argmax(mask)))}")
    if _sparse.is_sparse(values):
        if sum(length > 1 for length in values.shape) > 1:
            raise ValueError(f"{name} must be a 1d or a dense array, but is sparse with the shape {values.shape}")
        return np.asarray(values.todense())
    try:
        array = np.asarray(_decoded(values))
    except ValueError as error:
        lengths = [np.size(np.asarray(row, dtype=object)) for row in values]
        row = next((i for i, length in enumerate(lengths) if length != lengths[0]), None)
        cause = error if row is None else f"row {row} has {lengths[row]} values, but row 0 has {lengths[0]}"
        raise ValueError(f"{name} is not rectangular: {cause}") from None
    # One piece of text in a list makes text of all its numbers, which would hide where it is.
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" and isinstance(values, list | tuple) else array


def _decoded(values: Any) -> Any:
    """Arrow's dictionary columns as plain ones: pyarrow gives NumPy a level in the place of each of their nulls."""
    if hasattr(type(values), "from_batches") and hasattr(type(values), "column_names"):
        return type(values).from_arrays([_decoded(column) for column in values.columns], values.column_names)
    is_dictionary = hasattr(type(values), "chunks") and hasattr(getattr(values, "type", None), "index_type")
    return values.cast(values.type.value_type) if is_dictionary else values


def _has_masked_values(values: Any) -> bool:
    has_array_rows = isinstance(values, list | tuple) and len(values) > 0 and isinstance(values[0], np.ndarray)
    return any(
        isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part)
        for part in (values if has_array_rows else [values])
    )


def _place(array: Array, flat_index: int) -> str:
    index = np.unravel_index(flat_index, array.shape or (1,))
    return " at " + ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))


def _numbers(
    array: Array,
    name: str,
) -> Array:
    """Refuses all that is not a real number. Text is refused even if it spells one."""
    if array.dtype.kind in _NUMERIC:
        return array
    if array.size == 0:
        return np.zeros(array.shape)
    if array.dtype.kind == "c":
        where = _place(array, int(np.argmax(array.imag != 0)))
        raise ValueError(f"Complex data not supported: {name} contains a complex number{where}")
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} contains dates or times{_place(array, 0)}: convert them to numbers, such as seconds")
    never = str | bytes | complex | np.complexfloating | np.datetime64 | np.timedelta64 | np.void
    if array.dtype.kind == "O" and not any(issubclass(kind, never) for kind in set(map(type, array.flat))):
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            pass
    for at, value in enumerate(array.flat):
        if isinstance(value, never):
            what = "text" if isinstance(value, str | bytes) else f"a {type(value).__name__}"
            raise ValueError(f"{name} contains {what}{_place(array, at)}, not a real number: {str(value)[:40]!r}")
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            raise ValueError(f"{name} contains NaN or a missing value{_place(array, at)}")
        try:
            float(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{name} contains a {type(value).__name__}{_place(array, at)}: {error}") from None
    raise TypeError(f"{name} must hold numbers, but has dtype {array.dtype}")


def of_numeric_frame(frame: Any) -> Matrix | None:
    """None unless it is a pandas frame of numbers or a polars frame of floats, which need no table in between."""
    if not (is_pandas(frame) or is_polars(frame)):
        return None
    dtypes = set(frame.dtypes)
    if not all(dtype.is_float() if is_polars(frame) else dtype.kind in _NUMERIC for dtype in dtypes):
        return None
    shape = int(frame.shape[0]), int(frame.shape[1])
    check_width(shape)
    is_small = shape[0] < _TALL or shape[0] * shape[1] < _LARGE
    if is_polars(frame):
        return readable(frame.to_numpy()) if is_small else Columns([readable(each.to_numpy()) for each in frame], shape)
    are_plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if are_plain and (is_small or (len(dtypes) == 1 and _is_one_array(frame))):
        return readable(frame.to_numpy(dtype=None if len(dtypes) == 1 else np.float64))
    columns = [column for _, column in frame.items()]
    labels = column_labels(frame) or []
    if any(map(leaves_out_zeros, dtypes)) and _stored_cells(columns) <= _DENSE_SHARE * shape[0] * shape[1]:
        entries = [_entries(column, j, labels[j]) for j, column in enumerate(columns)]
        return _readable_csr(_sparse.of_columns(entries, shape[0]))
    return Columns([_column(column, j, labels[j]) for j, column in enumerate(columns)], shape)


def leaves_out_zeros(dtype: Any) -> bool:
    """Whether this is the type of a sparse pandas column of numbers, in which an absent value is a zero."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and bool(fill == 0) and dtype.kind in _NUMERIC


def _stored_cells(columns: list[Any]) -> int:
    return sum(column.array.npoints if leaves_out_zeros(column.dtype) else len(column) for column in columns)


def _entries(column: Any, position: int, label: object) -> tuple[Array, Array]:
    """The rows in which a pandas column may be other than zero, and its values there."""
    if leaves_out_zeros(column.dtype):
        return column.array.sp_index.to_int_index().indices, column.array.sp_values
    values = _column(column, position, label)
    rows = np.flatnonzero(values)
    return rows, values[rows]


def _is_one_array(frame: Any) -> bool:
    """Whether pandas can give the frame as one array without copying it, and the core can read that."""
    head = frame.iloc[:2]
    array = head.to_numpy()
    return bool(np.may_share_memory(array, head.to_numpy())) and _core.reads_in_place(array)


def _column(column: Any, position: int, label: object) -> Array:
    where, dtype = f"column {position} ({label!r})", column.dtype
    # Found here, before the rest of a sparse frame has been made dense.
    if hasattr(dtype, "fill_value") and column.hasnans:
        raise ValueError(
            f"X contains NaN or a missing value at row {np.argmax(np.asarray(column.isna()))}, {where}, whose type is "
            f"{dtype}. If absent values are zeros, use X.fillna(0)"
        )
    is_nullable = not isinstance(dtype, np.dtype)
    return readable(column.to_numpy(dtype=np.float64, na_value=np.nan) if is_nullable else column.to_numpy())


def _readable_csr(csr: Csr) -> Csr:
    if csr.data.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X is a sparse matrix of {csr.data.dtype}")
    return Csr(readable(_numbers(csr.data, "X")), _indices(csr.indices), _indices(csr.indptr), csr.shape)


def _indices(array: Array) -> Array:
    return array if array.dtype.kind == "i" and _core.reads_in_place(array) else np.array(array, np.int64)
