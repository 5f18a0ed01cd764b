"""Rows in a Dask array or frame. The workers run each pass on their partitions, and only sums and samples travel.

Dask is imported only once one of its collections has been passed in.
"""

import contextlib
import copy
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdrs import _core, _indexes, _partitions, _rows, _schema, _sparse
from gdrs._dask_graphs import is_frame
from gdrs._dask_graphs import is_lazy as is_lazy
from gdrs._matching import Options
from gdrs._params import Checked
from gdrs._rows import Array, Floats, Matrix
from gdrs._sources import Block, Encoding, Outcome, Summary, later_rows

# How many partitions' sums one task adds.
_FAN_IN = 8


def _whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(f"X must be 2-dimensional, but its shape is {X.shape}. Reshape your data.")
    return _partitions.whole_rows(X)


def _no_rows(X: Any) -> Any:
    """An empty partition, with all the columns."""
    return X._meta if is_frame(X) else np.zeros((0, X.shape[1]))


def _target_count(y: Any) -> int:
    if not is_lazy(y):
        y = _rows.plain(y, "y")
    return 1 if y.ndim != 2 else len(y.columns) if is_frame(y) else int(y.shape[1])


class OnWorkers:
    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        checked: Checked,
        options: Options,
        encoder: Any = None,
        groups: Any = None,
    ) -> None:
        """For a model that has learned these rows, an `encoder` reads each partition."""
        import dask

        if checked.method != "batch":
            raise ValueError(f'method="{checked.method}" takes one step after another: with Dask, use method="batch"')
        if y is None:
            raise ValueError("this estimator requires y to be passed, but the target y is None")
        if np.isscalar(y):
            raise ValueError(f"y must have one value for each row, but is {y!r}")
        self.dask: Any = dask
        X = _whole_rows(X)
        self.columns: int | None = len(X.columns) if is_frame(X) else X.shape[1]
        self.schema = _schema.of_matrix(X) if is_frame(X) else None
        self.targets = _target_count(y)
        self.known_summaries: list[Summary] | None = None
        self.xs, self.ys, self.weights, self.groups, self.first_rows = _partitions.cut_alike(
            X, y, sample_weight, groups
        )
        if any(is_frame(values) or _rows.is_pandas(values) for values in (X, y, sample_weight)):
            targets = _rows.column_labels(y) if self.targets > 1 and is_frame(y) else None
            self._check_labels((_rows.column_labels(X), targets), self.weights)
        if is_frame(groups) or _rows.is_pandas(groups):
            with _indexes.about_groups():
                self._check_labels((None, None), self.groups)
        if encoder is not None:
            self._encode_by(encoder)
        elif _sparse.is_sparse(X._meta):
            _schema.check_sparse(options)
        elif _schema.as_it_stands(_no_rows(X), options) is None:
            self._encode_tables(_schema.first_table(_no_rows(X), options).origin, options._replace(threads=1))

    def _encode_tables(self, origin: str, options: Options) -> None:
        """Each partition is surveyed where it is, and then kept as numbers and codes."""
        delayed = self.dask.delayed
        shared = itertools.repeat(delayed(_Opaque(options), traverse=False))
        findings = self.dask.compute(*map(delayed(_survey), shared, self.xs, self.weights, self.first_rows))
        encoder = _schema.Surveyor(origin, options, (each.value for each in findings)).finish()
        assert encoder.schema is not None
        self.schema, self.columns = encoder.schema, encoder.schema.width
        self._encode_by(encoder)

    def _encode_by(self, encoder: Any) -> None:
        delayed = self.dask.delayed
        shared = itertools.repeat(delayed(_Opaque(encoder), traverse=False))
        self.xs = list(self.dask.persist(*map(delayed(_encode_table), shared, self.xs, self.first_rows)))

    def _check_labels(self, columns: tuple[list[Any] | None, list[Any] | None], weights: list[Any]) -> None:
        """`columns` are those that `X` and `y` declare."""
        declared = itertools.repeat(self.dask.delayed(_Opaque(columns), traverse=False))
        drift = _indexes.Drift()
        for part in self.dask.compute(*map(self.dask.delayed(_check_partition), declared, self.xs, self.ys, weights)):
            drift.add(part)
        drift.check()

    def summaries(self, with_classes: bool) -> list[Summary]:
        summarise = self.dask.delayed(_summarise)
        tasks = map(summarise, self.ys, self.weights, self.first_rows, itertools.repeat(with_classes))
        self.known_summaries = list(self.dask.compute(*tasks))
        return self.known_summaries

    def fit(self, encoding: Encoding, *job: Any) -> Outcome:
        return _core.fit_on_workers(self.asker(encoding), *job)

    def asker(self, encoding: Encoding, codes: list[Any] | None = None) -> Callable[[bytes], bytes]:
        """A function that runs a pass on the workers. `codes` has the numbers of each partition's groups."""
        delayed = self.dask.delayed
        later = later_rows(self.known_summaries) if self.known_summaries else [0] * len(self.xs)
        shared = delayed(_Opaque(encoding), traverse=False)
        encoded = self.dask.persist(
            *map(delayed(_encode), self.ys, self.weights, self.first_rows, itertools.repeat(shared), later)
        )

        def ask_workers(request: bytes) -> bytes:
            message = delayed(_Opaque(request), traverse=False)
            parts = self.xs, encoded, codes or itertools.repeat(None), self.first_rows
            answers = list(map(delayed(_answer), itertools.repeat(message), *parts))
            while len(answers) > 1:
                groups = (answers[start : start + _FAN_IN] for start in range(0, len(answers), _FAN_IN))
                answers = [delayed(_add)(request[0], *group) for group in groups]
            total: bytes = answers[0].compute(optimize_graph=False)
            return total

        return ask_workers


class _Opaque:
    """Keeps Dask from looking for tasks inside a value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _check_partition(declared: _Opaque, x: Any, y: Any, weights: Any) -> _indexes.Drift:
    for name, partition, columns in zip("Xy", (x, y), declared.value, strict=True):
        if columns is not None:
            _check_columns(partition, columns, name)
    _indexes.check(x, y, weights)
    return _indexes.Drift.of(x, y, weights)


def _check_columns(partition: Any, declared: list[Any], name: str = "X") -> None:
    """Dask takes it on trust that each partition has the columns of the frame."""
    found = _rows.column_labels(partition)
    if found != declared:
        raise ValueError(
            f"a partition of {name} has the columns {found!r:.200}, but the frame declares {declared!r:.200}: "
            "give every partition the same columns in the same order"
        )


@contextlib.contextmanager
def _numbered_from(first_row: int) -> Iterator[None]:
    """Makes an error count its row from the start of the collection, not of the partition."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (re.sub(r"(?<= at row )\d+", lambda row: str(first_row + int(row[0])), str(error), count=1),)
        raise


def _survey(options: _Opaque, x: Any, weights: Any, first_row: int) -> _Opaque:
    with _numbered_from(first_row):
        table = _schema.first_table(x, options.value)
        return _Opaque(_schema.Findings.of(table, _rows.weights(weights, table.rows), 1))


def _encode_table(encoder: _Opaque, x: Any, first_row: int) -> Matrix:
    with _numbered_from(first_row):
        matrix: Matrix = encoder.value.read(x)
    return matrix


def _without_x(y: Any, weights: Any) -> Block:
    return Block(np.zeros((0, 0)), _rows.targets(y, len(y)), _rows.weights(weights, len(y)))


def _summarise(y: Any, weights: Any, first_row: int, with_classes: bool) -> Summary:
    with _numbered_from(first_row):
        return _without_x(y, weights).summary(with_classes)


def _encode(y: Any, weights: Any, first_row: int, encoding: _Opaque, later: int) -> tuple[Floats, Floats | None]:
    with _numbered_from(first_row):
        _, targets, weights = encoding.value.apply(_without_x(y, weights), later)
    return targets, weights


def _answer(
    request: _Opaque, x: Any, encoded: tuple[Floats, Floats | None], groups: Array | None, first_row: int
) -> bytes:
    targets, weights = encoded
    with _numbered_from(first_row):
        rows = _schema.by_position(x), _rows.target_floats(targets), _rows.weights(weights, len(targets))
    # One thread, because Dask runs a task on each core already.
    return _core.answer(request.value, rows, first_row, 1, groups)


def _add(tag: int, *answers: bytes) -> bytes:
    return _core.add_answers(tag, list(answers))


def apply(estimator: Any, method: str, X: Any, *arguments: Any) -> Any:
    """A lazy `getattr(estimator, method)(X, *arguments)`, by the model as it is now."""
    X = _whole_rows(_in_use(X, estimator) if is_frame(X) and X.ndim == 2 else X)
    predictor = _Predictor(estimator, method, _rows.column_labels(X), arguments)
    empty = predictor.on_array(_no_rows(X))
    if is_frame(X):
        return X.map_partitions(predictor.on_frame, meta=predictor.labelled(empty, X._meta.index))
    if empty.ndim == 1:
        return X.map_blocks(predictor.on_array, drop_axis=1, meta=empty)
    return X.map_blocks(predictor.on_array, chunks=(X.chunks[0], empty.shape[1]), meta=empty)


def _in_use(frame: Any, estimator: Any) -> Any:
    """Dask then reads no other column, and after a shuffle can plan these together with a `y` of the same frame."""
    names, labels = list(getattr(estimator, "feature_names_in_", [])), frame.columns.tolist()
    return frame[names] if names and set(names) < set(labels) and labels != list(estimator.coef_names_) else frame


class _Predictor:
    def __init__(self, estimator: Any, method: str, columns: list[Any] | None, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self.estimator, self.method, self.columns = copy.copy(estimator), method, columns or []
        self.estimator.n_jobs = 1

    def on_array(self, x: Any) -> Any:
        return getattr(self.estimator, self.method)(x, *self.arguments)

    def on_frame(self, frame: Any) -> Any:
        _check_columns(frame, self.columns)
        return self.labelled(self.on_array(frame), frame.index)

    def labelled(self, values: Any, index: Any) -> Any:
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, index, name="prediction")
        labels = ["lower", "upper"] if self.method == "predict_interval" else getattr(self.estimator, "classes_", None)
        return pd.DataFrame(values, index, labels)
