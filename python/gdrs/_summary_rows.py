"""The rows of a fit, read again in the model's own columns: from memory, from blocks or on Dask's workers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from gdrs import _core, _dask, _frames, _indexes, _partitions, _rows, _schema, _table
from gdrs._matching import Options
from gdrs._params import Checked
from gdrs._rows import Array, Coded, Matrix, Rows
from gdrs._sources import Block, Encoding


class Training(NamedTuple):
    # The rows and each one's group, or a function that has every part of them answer a request.
    rows: tuple[Rows, Array | None] | Callable[[bytes], bytes]
    groups: int = 0


class Reader(NamedTuple):
    schema: _core.Schema | None
    columns: int
    options: Options
    encoding: Encoding

    def read(self, X: Any) -> Matrix:
        x = _schema.Encoder(self.schema, self.options, has_bad_number=True).read(X)
        if x.shape[1] != self.columns and x.shape[0]:
            features = self.columns if self.schema is None else len(self.schema)
            raise ValueError(f"X has {x.shape[1]} columns, but the model was fitted to {features}")
        # A stream's new levels lie apart from the rest of their category.
        is_scattered = self.schema is not None and self.schema.order() is not None
        return x._replace(ranges=[]) if isinstance(x, Coded) and is_scattered else x

    def rows(self, X: Any, y: Any, sample_weight: Any = None) -> Rows:
        block = Block.read(X, y, sample_weight, read_x=self.read)
        _check_one_target(block.targets)
        return self.encoding.apply(block)


def of_rows(reader: Reader, checked: Checked, X: Any, y: Any, sample_weight: Any, groups: Any) -> Training:
    if np.isscalar(groups):
        raise ValueError(f"groups must have one value for each row, as in groups=frame.firm, but is {groups!r:.100}")
    if _dask.is_lazy(X):
        return _on_workers(reader, checked, X, y, sample_weight, groups)
    rows = reader.rows(X, y, sample_weight)
    if len(rows[1]) == 0:
        raise ValueError("X has 0 rows: give summary the rows that were fitted")
    if groups is None:
        return Training((rows, None))
    with _indexes.about_groups():
        groups = _partitions.computed(X, None, groups)[2]
        _indexes.check(X, y, groups)
    codes, count = _numbered(groups, len(rows[1]), checked.threads)
    return Training((rows, codes), count)


def of_blocks(reader: Reader, open_blocks: Callable[[], Iterable[Any]]) -> Training:
    def ask(request: bytes) -> bytes:
        total = _core.add_answers(request[0], [])
        for block in open_blocks():
            answer = _core.answer(request, reader.rows(*block), 0, reader.options.threads)
            total = _core.add_answers(request[0], [total, answer])
        return total

    return Training(ask)


def _on_workers(reader: Reader, checked: Checked, X: Any, y: Any, sample_weight: Any, groups: Any) -> Training:
    reader = reader._replace(options=reader.options._replace(threads=1))
    source = _dask.OnWorkers(X, y, sample_weight, checked._replace(method="batch"), reader.options, reader, groups)
    _check_one_target(source.targets)
    if groups is None:
        return Training(source.asker(reader.encoding))
    # Every partition must give a group the same number, so this one column comes to the client.
    pieces = source.dask.compute(*source.groups)
    bounds = [*source.first_rows, sum(map(len, pieces))]
    codes, count = _numbered(_partitions.joined("groups", *pieces), bounds[-1], checked.threads)
    return Training(source.asker(reader.encoding, _partitions.handed_out(codes, "groups", bounds)), count)


def _check_one_target(count: int) -> None:
    if count != 1:
        raise ValueError(f"y has {count} columns, but the model was fitted to one")


def _numbered(groups: Any, rows: int, threads: int | None) -> tuple[Array, int]:
    """Each row's group as a number, and how many numbers there are."""
    shape = np.shape(groups)
    if shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups must have one value for each of the {rows} rows, but its shape is {shape}")
    if _rows.is_pandas(groups):
        table = _frames.frame(groups.to_frame() if len(shape) == 1 else groups)
        column = table.read(_table.Request(frozenset(map(str, table.labels)), threads=threads)).columns[0]
    else:
        column = _table.of_array(_rows.plain(groups, "groups").ravel(), True, threads)
    assert isinstance(column, _table.Codes)
    # A categorical type may list one level twice, as 1 and "1", and may list a null.
    places: dict[str | None, int] = {None: -1}
    numbers = [places.setdefault(level, len(places) - 1) for level in _table.dictionary(column).levels()]
    codes = np.array([*numbers, -1], np.int32)[column.codes]
    if codes.min() < 0:
        raise ValueError(f"groups contains NaN or a missing value at row {codes.argmin()}")
    return codes.view(np.uint32), len(places) - 1
