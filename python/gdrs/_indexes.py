"""Rows are paired by position. That is a mistake, and refused, when pandas objects hold one index in two orders."""

import contextlib
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn, Self

from gdrs._rows import is_pandas

Names = tuple[str, str]


def check(X: Any, y: Any, weights: Any = None) -> None:
    for names, first, second in _unequal(X, y, weights):
        if _have_same_labels(first, second):
            _refuse(names)


@contextlib.contextmanager
def about_groups() -> Iterator[None]:
    """Groups are paired with the rows by the checks that are made for weights."""
    try:
        yield
    except ValueError as error:
        error.args = (str(error).replace("sample_weight", "groups"),)
        raise


class Drift:
    """Finds the same mistake in rows that come in pieces, where a label may have moved to another piece.

    For each two indexes that are unequal in some piece, it keeps the difference between the sums of their labels'
    hashes. That ends at zero if both have had the same labels.
    """

    def __init__(self) -> None:
        self.differences: Counter[Names] = Counter()

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None) -> Self:
        drift = cls()
        for names, first, second in _unequal(X, y, weights):
            drift.differences[names] = _sum_of_hashes(first) - _sum_of_hashes(second)
        return drift

    def add(self, other: "Drift") -> None:
        self.differences.update(other.differences)

    def check(self) -> None:
        for names, difference in self.differences.items():
            if difference % 2**64 == 0:
                _refuse(names)


def _unequal(X: Any, y: Any, weights: Any) -> Iterator[tuple[Names, Any, Any]]:
    if not (is_pandas(y) or is_pandas(weights)):
        return
    given = {"X": X, "y": y, "sample_weight": weights}
    indexes = {name: values.index for name, values in given.items() if is_pandas(values)}
    for first, second in itertools.combinations(indexes, 2):
        if not indexes[first].equals(indexes[second]):
            yield (first, second), indexes[first], indexes[second]


def _have_same_labels(first: Any, second: Any) -> bool:
    if first.nlevels != second.nlevels:
        return False
    # The usual unequal indexes are row numbers, one of them reset. Their ends tell them apart without a hash table.
    if first.dtype.kind == second.dtype.kind == "i" and (first.min(), first.max()) != (second.min(), second.max()):
        return False
    return bool(first.isin(second).all() and second.isin(first).all())


def _sum_of_hashes(index: Any) -> int:
    return int(sys.modules["pandas"].util.hash_pandas_object(index).to_numpy().sum())


def _refuse(names: Names) -> NoReturn:
    first, second = names
    raise ValueError(
        f"{first} and {second} have the same pandas index in different orders, and rows are paired by position. "
        f"To pair them by label, pass {second}.loc[{first}.index]. If the positions are right, pass {second}.to_numpy()"
    )
