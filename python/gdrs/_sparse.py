"""Sparse containers as CSR, never dense. Their values are checked by `_rows`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Csr(NamedTuple):
    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


def is_sparse(values: Any) -> bool:
    """Whether `values` is an array of SciPy's or of the `sparse` package."""
    return hasattr(type(values), "asformat")


def of_array(X: Any) -> Csr:
    if not hasattr(type(X), "toarray"):
        return _of_coordinates(X.asformat("coo"))
    csr = X if X.format == "csr" else _checked(X).tocsr()
    return Csr(csr.data, csr.indices, csr.indptr, X.shape)


def of_rows(rows: Sequence[Any]) -> Csr:
    """Stacks sparse arrays that are one row each."""
    columns = rows[0].shape[-1]
    for number, row in enumerate(rows):
        if not is_sparse(row) or row.shape not in ((columns,), (1, columns)):
            raise ValueError(f"X is a list of sparse rows, but item {number} is not one sparse row of {columns} values")
    parts = [of_array(row.reshape((1, columns))) for row in rows]
    return Csr(
        np.concatenate([part.data for part in parts]),
        np.concatenate([part.indices for part in parts]),
        np.cumsum([0, *(len(part.data) for part in parts)]),
        (len(rows), columns),
    )


def of_columns(columns: Sequence[tuple[Array, Array]], height: int) -> Csr:
    """Each column is the numbers of the rows that it stores, and their values."""
    rows, values = map(np.concatenate, zip(*columns, strict=True))
    places = np.repeat(np.arange(len(columns), dtype=np.int32), [len(stored) for stored, _ in columns])
    return _of_entries(rows, places, values, (height, len(columns)))


def _of_coordinates(coo: Any) -> Csr:
    if coo.fill_value != 0:
        raise ValueError(f"X is a sparse array with the fill_value {coo.fill_value}, not 0: pass X.todense()")
    rows, columns = coo.coords
    if len(rows) and not 0 <= rows.min() <= rows.max() < coo.shape[0]:
        raise ValueError("X is a broken sparse matrix: a row index is outside its shape")
    return _of_entries(rows.astype(np.intp, copy=False), columns, coo.data, coo.shape)


def _of_entries(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Csr:
    order = np.argsort(rows, kind="stable")
    return Csr(values[order], columns[order], np.append(0, np.bincount(rows, minlength=shape[0]).cumsum()), shape)


def _checked(X: Any) -> Any:
    """SciPy's conversions trust their indices, and write out of bounds if those were edited. This checks them on a
    second matrix over the same arrays, because checking may also trim or recast a matrix's attributes."""
    try:
        if X.format == "coo":
            return type(X)((X.data, (X.row, X.col)), shape=X.shape)
        if X.format in ("csc", "bsr"):
            X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
            if np.any(np.diff(X.indptr) < 0):
                raise ValueError("indptr must not decrease")
        if X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
            raise ValueError("its rows and data differ in length")
    except ValueError as error:
        raise ValueError(f"X is a broken sparse matrix: {error}") from None
    return X
