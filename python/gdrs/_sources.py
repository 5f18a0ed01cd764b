"""Training rows in memory or in blocks. `_dask` adds rows on other machines."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from gdrs import _core, _frames, _indexes, _labels, _partitions, _rows, _schema
from gdrs._dask_graphs import is_lazy
from gdrs._matching import Options
from gdrs._rows import Array, Floats, Matrix, Rows
from gdrs._table import Table

# The model, why its fit ended, and for each further target its model, if it could share in the fit.
Outcome = tuple[_core.Model, str, list[_core.Model | None]]


class Summary(NamedTuple):
    """What has to be known of every block before the first pass, for a classifier or a half-life."""

    rows: int
    counted_rows: int
    classes: _labels.Tally | None


class Block(NamedTuple):
    x: Matrix | Table
    y: Array
    weights: Floats | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any = None, *, read_x: Callable[[Any], Matrix | Table]) -> "Block":
        X, y, sample_weight = _partitions.computed(X, y, sample_weight)
        x = read_x(X)
        block = cls(x, _rows.targets(y, x.shape[0]), _rows.weights(sample_weight, x.shape[0]))
        _indexes.check(X, y, sample_weight)
        return block

    @property
    def targets(self) -> int:
        return math.prod(self.y.shape[1:])

    def summary(self, with_classes: bool) -> Summary:
        weights = None if self.weights is None else _rows.finite(self.weights, "sample_weight", signed=False)
        counted_rows = len(self.y) if weights is None else int(np.count_nonzero(weights))
        classes = _labels.tally(_rows.single_target(self.y), weights) if with_classes else None
        return Summary(len(self.y), counted_rows, classes)


def scored_rows(X: Any, predicted: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Floats | None]:
    """The predictions for `X`, the targets and the weights, in memory and row for row."""
    predicted, y, sample_weight = _partitions.computed(predicted, y, sample_weight)
    rows = np.asarray(predicted), _rows.targets(y, len(predicted)), _rows.weights(sample_weight, len(predicted))
    _indexes.check(predicted if is_lazy(X) else X, y, sample_weight)
    return rows


class Encoding(NamedTuple):
    """How targets and weights become the numbers that the core takes."""

    classes: Array | None = None
    class_factors: Floats | None = None
    half_life: float | None = None
    # Labels whose rows `class_weight` has made weightless are among `classes` here, but not in the model.
    class_numbers: Floats | None = None
    # The one column of a 2-D `y` to take.
    target: int | None = None

    def apply(self, block: Block, later_rows: int = 0) -> Rows:
        x: Any
        x, y, weights = block
        if self.half_life is not None:
            weights = _core.aged_weights(np.ones(len(y)) if weights is None else weights, self.half_life, later_rows)
        if self.classes is None:
            y = y if self.target is None or y.ndim == 1 else y[:, self.target]
            return x, y if _core.is_floats(y) else _rows.target_floats(y), weights
        codes = _labels.encode(_rows.single_target(y), self.classes, weights)
        if self.class_factors is not None:
            factors = self.class_factors[codes]
            weights = factors if weights is None else _rows.finite(weights, "sample_weight", signed=False) * factors
        return x, codes.astype(np.float64) if self.class_numbers is None else self.class_numbers[codes], weights


class Source(Protocol):
    # For blocks, these are known only once a block has been read.
    targets: int
    columns: int | None
    schema: _core.Schema | None

    def summaries(self, with_classes: bool) -> list[Summary]: ...

    def fit(self, encoding: Encoding, *job: Any) -> Outcome:
        """Calls the core's fit for this kind of source. `job` is the settings, the start and the observer."""
        ...


def later_rows(summaries: list[Summary]) -> list[int]:
    """For each block, how many rows of positive weight follow it."""
    total = sum(summary.counted_rows for summary in summaries)
    return [total - passed for passed in itertools.accumulate(summary.counted_rows for summary in summaries)]


class InMemory:
    def __init__(self, X: Any, y: Any, sample_weight: Any, options: Options) -> None:
        self.schema: _core.Schema | None = None
        if sample_weight is None and type(X) is np.ndarray and options.are_usual and _core.is_block(X, y):
            block = Block(X, y, None)
        else:
            block = Block.read(X, y, sample_weight, read_x=lambda X: _schema.first(X, options))
        if len(block.y) == 0:
            raise ValueError("X has 0 rows, and a fit needs at least 1")
        if isinstance(block.x, Table):
            encoder = _schema.of_table(block.x, block.weights, options)
            block, self.schema = block._replace(x=encoder.encode(block.x)), encoder.schema
        elif block.x is not X:
            self.schema = _schema.of_matrix(X)
        self.given, self.block, self.targets = X, block, block.targets
        self.columns: int | None = block.x.shape[1]

    def summaries(self, with_classes: bool) -> list[Summary]:
        return [self.block.summary(with_classes)]

    def fit(self, encoding: Encoding, *job: Any) -> Outcome:
        return _core.fit_rows(encoding.apply(self.block), *job)


class InBlocks:
    def __init__(self, open_blocks: Callable[[], Iterable[Any]], options: Options) -> None:
        if not callable(open_blocks):
            raise TypeError(
                "open_blocks must be a function that yields the blocks anew for each pass, such as "
                f"lambda: iter(blocks), not a {type(open_blocks).__name__}"
            )
        self.open_blocks, self.options = open_blocks, options
        self.schema: _core.Schema | None = None
        # The first block makes one of these. A survey takes a pass of its own, which ends in an encoder.
        self.surveyor: _schema.Surveyor | None = None
        self.encoder: _schema.Encoder | None = None
        self.columns: int | None = None
        self.summary: Summary | None = None
        self.surveyed_rows = self.targets = 0
        self.target_labels: list[Any] | None = None
        # None once a whole pass has been checked.
        self.drift: _indexes.Drift | None = _indexes.Drift()

    def summaries(self, with_classes: bool) -> list[Summary]:
        total = Summary(0, 0, None)
        for rows, counted_rows, classes in self._read(lambda block: block.summary(with_classes)):
            if classes and total.classes:
                classes = _labels.merge([total.classes, classes])
            total = Summary(total.rows + rows, total.counted_rows + counted_rows, classes)
        if total.rows == 0:
            raise ValueError("open_blocks() gave no rows")
        self.summary = total
        return [total]

    def fit(self, encoding: Encoding, *job: Any) -> Outcome:
        def open_encoded() -> Iterator[Rows]:
            rows, left = 0, self.summary.counted_rows if self.summary else 0

            def encode(block: Block) -> Rows:
                nonlocal rows, left
                rows += len(block.y)
                left -= block.summary(with_classes=False).counted_rows if encoding.half_life else 0
                return encoding.apply(block, max(left, 0))

            yield from self._read(encode)
            if self.summary and rows != self.summary.rows:
                raise ValueError(
                    f"open_blocks() gave {self.summary.rows} rows in one pass and {rows} in a later one: "
                    "each call must start anew and give the same rows"
                )

        return _core.fit_blocks(open_encoded, *job)

    def _read(self, use: Callable[[Block], Any]) -> Iterator[Any]:
        """Holds no block while the next one is being made."""
        numbers = itertools.count()
        results = map(lambda item: self._use(item, next(numbers), use), self.open_blocks())  # noqa: C417
        yield from filter(None, results)
        if self.drift is not None:
            self.drift.check()
            self.drift = None
        if self.surveyor is not None:
            self.summary = self.summary or Summary(self.surveyed_rows, self.surveyor.rows, None)
            self._encode_by(self.surveyor.finish())
            yield from self._read(use)

    def _encode_by(self, encoder: _schema.Encoder) -> None:
        self.surveyor, self.encoder, self.schema = None, encoder, encoder.schema
        self.columns = self.columns if encoder.schema is None else encoder.schema.width

    def _read_x(self, X: Any) -> Matrix | Table:
        if isinstance(X, list) and not X:
            return _rows.matrix(X)
        if reader := self.encoder or self.surveyor:
            return reader.read(X)
        # Even a frame of numbers is looked at, because an empty text column passes for one.
        return (_schema.first_table if _frames.is_table(X) else _schema.first)(X, self.options)

    def _begin(self, X: Any, x: Matrix | Table) -> None:
        if not isinstance(x, Table):
            self.columns = x.shape[1]
            self._encode_by(_schema.Encoder(_schema.of_matrix(X), self.options))
        elif _schema.needs_survey(x, self.options):
            self.surveyor = _schema.Surveyor(x.origin, _schema.by_name(self.options, x))
        else:
            self._encode_by(_schema.unsurveyed(x, self.options))

    def _check_targets(self, y: Any, count: int) -> None:
        self.targets = self.targets or count
        if count != self.targets:
            raise ValueError(f"y has {count} columns, but the first block's has {self.targets}")
        if count > 1 and (labels := _rows.column_labels(y)):
            self.target_labels = self.target_labels or labels
            if labels != self.target_labels:
                raise ValueError(
                    f"y has the columns {labels!r:.200}, but an earlier block's has {self.target_labels!r:.200}: "
                    "give every block the same targets in the same order"
                )

    def _use(self, item: Any, number: int, use: Callable[[Block], Any]) -> Any:
        try:
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise TypeError(f"a block must be (X, y) or (X, y, weights), not a {type(item).__name__}")
            block = Block.read(*item, read_x=self._read_x)
            if len(block.y) == 0:
                return None
            self._check_targets(item[1], block.targets)
            if self.drift is not None:
                self.drift.add(_indexes.Drift.of(*item))
            if not (self.encoder or self.surveyor):
                self._begin(item[0], block.x)
            if isinstance(block.x, Table):
                if self.surveyor:
                    self.surveyed_rows += len(block.y)
                    return self.surveyor.add(_schema.Findings.of(block.x, block.weights, self.options.threads))
                assert self.encoder
                block = block._replace(x=self.encoder.encode(block.x))
            if block.x.shape[1] != self.columns:
                raise ValueError(f"X has {block.x.shape[1]} columns, but the first block has {self.columns}")
            return use(block)
        except (TypeError, ValueError) as error:
            error.args = (f"in block {number}: {error}",)
            raise
