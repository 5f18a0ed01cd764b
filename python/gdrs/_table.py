"""A batch of named columns: what every kind of frame is read into, and what the core's table layer takes."""

from collections.abc import Callable, Container, Iterable, Sequence, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdrs import _cells, _core, _rows
from gdrs._rows import Array

Source = TypeVar("Source")


class Numbers(NamedTuple):
    """NaN is a gap. A `kind` of "date" is in seconds since 1970, and "time" in seconds since midnight."""

    values: Array
    kind: str = "number"
    # The rising row of each value, as int32, if the other rows are zeros.
    rows: Array | None = None


class Codes(NamedTuple):
    """Positions in `levels`, with -1 for a null."""

    codes: Array
    levels: _core.Dictionary | Sequence[str | None]
    # Text may be numbers or ids in disguise. A categorical type is taken at its word.
    is_text: bool = False
    rows: Array | None = None


Column = Numbers | Codes


class Table(NamedTuple):
    names: list[str]
    columns: list[Column]
    rows: int
    # Whether the names are the user's own text, and not numbers or made up.
    named: bool = True
    of_records: bool = False

    @property
    def origin(self) -> str:
        """That of a schema which begins with this table."""
        return "records" if self.of_records else "named" if self.named else "unnamed"

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.columns)


class Request(NamedTuple):
    """What to read of a table."""

    # Columns to take as categories, whatever they hold.
    categories: Container[str] = frozenset()
    # None is every column.
    wanted: Container[str] | None = None
    # What to call the columns, in place of their own names.
    names: Sequence[str] | None = None
    threads: int | None = None

    def read(
        self, columns: Iterable[tuple[Any, Source]], rows: int, read: Callable[[Source, bool, int | None], Column]
    ) -> Table:
        """`columns` are labels, each with what `read` turns into a column."""
        names, done, named = [], [], True
        for position, (label, source) in enumerate(columns):
            name = str(label) if self.names is None else self.names[position]
            if self.wanted is None or name in self.wanted:
                try:
                    done.append(read(source, name in self.categories, self.threads))
                except UnicodeError:
                    raise ValueError(f"column {quoted(name)} holds text that is not valid Unicode") from None
                except (TypeError, ValueError) as error:
                    error.args = (f"column {quoted(name)} {error}",)
                    raise
                names.append(name)
                named = named and isinstance(label, str)
        return Table(names, done, rows, named)


def quoted(text: str) -> str:
    """A user's text, made safe and short enough for a message."""
    return repr(text if len(text) <= 60 else text[:60] + "...")


def of_array(values: Array, as_category: bool, threads: int | None, rows: Array | None = None) -> Column:
    """A column from a 1-d array of any type."""
    kind = values.dtype.kind
    if kind in "OUT":
        first, second = _core.read_objects(np.asarray(values, object), as_category, rows)
        return (
            Numbers(first, second, rows) if isinstance(second, str) else narrowed(first, second, not as_category, rows)
        )
    if kind in "mM":
        numbers = Numbers(_cells.seconds(values), "date" if kind == "M" else "number", rows)
    elif kind in "fiub":
        numbers = Numbers(values, "number", rows)
    else:
        raise TypeError(f"has the type {values.dtype}, which is neither numbers, dates nor text")
    return with_nulls(numbers, None, as_category, threads)


def with_nulls(numbers: Numbers, is_null: Array | None, as_category: bool, threads: int | None) -> Column:
    """A column that the core can read, from numbers of any type whose gaps may be marked apart."""
    values, kind, rows = numbers
    if not as_category:
        if is_null is not None and is_null.any():
            values = values.astype(np.promote_types(values.dtype, np.float32))
            values[is_null] = np.nan
        return Numbers(_rows.readable(values), kind, rows)
    if values.dtype == np.uint64 and values.max(initial=0) >> 63:
        return of_array(np.where(False if is_null is None else is_null, np.array(None), values), True, threads, rows)
    if values.dtype == bool:
        codes = np.where(False if is_null is None else is_null, np.int8(-1), values)
        return Codes(codes, _core.Dictionary(["false", "true"]), False, rows)
    # As floats, long ids would run together.
    values = _rows.readable(values.astype(np.int64) if values.dtype == np.uint64 else values)
    return narrowed(*_core.code_numbers(values, kind, is_null, threads), False, rows)


def code_type(levels: Sized) -> np.dtype[Any]:
    return np.min_scalar_type(-1 - len(levels))


def narrowed(codes: Array, levels: _core.Dictionary, is_text: bool, rows: Array | None = None) -> Codes:
    """The core writes four bytes a cell, and most categories need one."""
    return Codes(codes.astype(code_type(levels), copy=False), levels, is_text, rows)


def of_dictionary(codes: Array, entries: Column) -> Codes:
    """A categorical column, from its codes and from its list of categories, which was read as a category."""
    assert isinstance(entries, Codes)
    is_in_place = codes.itemsize <= 4 and codes.flags.aligned and codes.flags.c_contiguous
    return Codes(codes if is_in_place else codes.astype(np.int32), dictionary(entries).take(entries.codes))


def of_column(column: Column, as_category: bool, threads: int | None) -> Column:
    """A column of a `Table` that the caller has made."""
    if isinstance(column, Numbers):
        return with_nulls(column, None, as_category, threads)
    return Codes(
        np.ascontiguousarray(column.codes), dictionary(column), column.is_text and not as_category, column.rows
    )


def dictionary(column: Codes) -> _core.Dictionary:
    return column.levels if isinstance(column.levels, _core.Dictionary) else _core.Dictionary(column.levels)
