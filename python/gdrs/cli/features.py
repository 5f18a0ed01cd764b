"""From a block of numbers and category codes to what an estimator takes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdrs._rows import Csr
from gdrs.cli.levels import UNSEEN
from gdrs.cli.schema import Schema
from gdrs.cli.terminal import listed, note, quoted

Floats = NDArray[np.float64]

MAX_DENSE_LEVELS = 64  # past this, zeros cost more than indices
MAX_CELLS = 1 << 21  # in one X, so that one-hot encoding cannot swell a block past 16 MB
FEWEST_IDS = 20  # rows, each with its own level, that make a column an identifier


class Rows(NamedTuple):
    X: Floats | Csr
    y: Floats  # quantities, or codes of classes
    weights: Floats | None

    def labelled(self, classes: NDArray[Any] | None) -> NDArray[Any]:
        return self.y if classes is None else classes[self.y.astype(np.intp)]


def measure_levels(schema: Schema, blocks: Iterable[Floats], rows: int) -> None:
    """Record each level's share of the weight, which defines the average level."""
    for column in schema.columns:
        if len(column.levels) == rows >= FEWEST_IDS:
            raise ValueError(f"column {quoted(column.name)} differs in every row, like an id. See --drop and --target")
        spellings = Counter(map(str.casefold, column.levels))
        if twins := [level for level in column.levels if spellings[level.casefold()] > 1]:
            note(f"in column {quoted(column.name)}, letter case alone tells these apart: {listed(twins)}")
    categories, first = schema.categories, len(schema.numbers)
    totals = [np.zeros(len(column.levels)) for column in categories]
    for values in blocks if categories else ():
        weights = values[-1] if schema.having("weight") else None
        for total, codes in zip(totals, values[first:], strict=False):
            total += np.bincount(codes.astype(np.intp), weights, len(total))
    for column, total in zip(categories, totals, strict=True):
        if not total.any():
            raise ValueError("every row has a weight of 0")
        column.shares = (total / total.sum()).tolist()


class Features:
    """X holds the numbers, then a column for each level. An unseen level fills those with the levels' shares."""

    def __init__(self, schema: Schema) -> None:
        self.numbers = len(schema.numbers)
        self.weighted = bool(schema.having("weight"))
        self.sizes = np.array([len(column.levels) for column in schema.categories], np.int32)
        self.starts = self.numbers + np.cumsum(self.sizes) - self.sizes
        self.shares = np.concatenate([np.zeros(self.numbers), *(column.shares for column in schema.categories)])
        self.width = len(self.shares)

    def split(self, values: Floats) -> Iterator[Rows]:
        target = self.numbers + len(self.sizes)
        dense = self.sizes.sum() <= MAX_DENSE_LEVELS
        has_unseen = (values[self.numbers : target] == UNSEEN).any(axis=1)
        cells_in_row = self.width if dense else target + int(self.sizes[has_unseen].sum())
        step = max(1, MAX_CELLS // cells_in_row if len(self.sizes) else values.shape[1])
        for start in range(0, values.shape[1], step):
            part = values[:, start : start + step]
            numbers, codes = part[: self.numbers], part[self.numbers : target].astype(np.int32)
            X = self._dense(numbers, codes) if dense else self._sparse(numbers, codes)
            yield Rows(X, part[target], part[-1] if self.weighted else None)

    def _dense(self, numbers: Floats, codes: NDArray[np.int32]) -> Floats:
        if not len(codes):
            return numbers.T
        columns = np.empty((self.width, numbers.shape[1]))
        columns[: self.numbers] = numbers
        for start, size, code in zip(self.starts, self.sizes, codes, strict=True):
            levels = slice(start, start + size)
            columns[levels] = np.arange(size, dtype=np.int32)[:, None] == code
            columns[levels, code == UNSEEN] = self.shares[levels, None]
        return columns.T

    def _sparse(self, numbers: Floats, codes: NDArray[np.int32]) -> Csr:
        shape = (codes.shape[1], self.numbers + len(codes))
        data, indices, lengths = np.ones(shape), np.empty(shape, np.int32), np.ones(shape, np.int32)
        data[:, : self.numbers] = numbers.T
        indices[:, : self.numbers] = np.arange(self.numbers)
        indices[:, self.numbers :] = self.starts + np.maximum(codes.T, 0)
        unseen = np.zeros(shape, bool)
        unseen[:, self.numbers :] = codes.T == UNSEEN
        if not unseen.any():
            return Csr(data.ravel(), indices.ravel(), np.arange(shape[0] + 1) * shape[1], (shape[0], self.width))

        # Stretch each unseen entry into a run over its column's levels.
        lengths[:, self.numbers :] = np.where(codes.T == UNSEEN, self.sizes, 1)
        runs = lengths.ravel()
        ends = np.cumsum(runs)
        stretched = (np.repeat(indices.ravel() - (ends - runs), runs) + np.arange(ends[-1])).astype(np.int32)
        filled = np.where(np.repeat(unseen, runs), self.shares[stretched], np.repeat(data, runs))
        return Csr(filled, stretched, np.append(0, ends[shape[1] - 1 :: shape[1]]), (shape[0], self.width))
