"""Class labels of any type, and the class numbers that the core works with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gdrs._errors import TooLargeError
from gdrs._numbers import number
from gdrs._rows import Array, Floats

MOST_CLASSES = 10_000


class Tally(NamedTuple):
    """Sorted labels, and the weight of the rows that have each."""

    labels: Array
    weights: Floats


def tally(y: Array, weights: Floats | None = None) -> Tally:
    labels, codes = _distinct(y)
    return Tally(labels, np.bincount(codes, weights, len(labels)).astype(np.float64))


def merge(tallies: Sequence[Tally]) -> Tally:
    filled = [part for part in tallies if len(part.labels)] or tallies[:1]
    if len({part.labels.dtype.kind in "US" for part in filled if part.labels.dtype != object}) > 1:
        raise TypeError("the labels are text in one place and numbers in another")
    return tally(np.concatenate([part.labels for part in filled]), np.concatenate([part.weights for part in filled]))


def _distinct(y: Array) -> tuple[Array, Array]:
    """Like `np.unique(y, return_inverse=True)`, without sorting every row."""
    if y.dtype.kind in "OT":
        places: dict[Any, int] = {}
        codes = np.fromiter((places.setdefault(label, len(places)) for label in y.tolist()), np.intp, len(y))
        _check_count(len(places))
        labels = np.fromiter(places, object, len(places))
        _check_labels(labels, y)
        try:
            order = np.argsort(labels)
        except TypeError:
            kinds = sorted({type(label).__name__ for label in places})
            raise TypeError(f"Unknown label type: y mixes {' and '.join(kinds)}, which cannot be sorted") from None
        return labels[order], np.argsort(order)[codes]
    labels = np.unique(y[:: max(1, len(y) // 256)])
    codes, is_known = _look_up(y, labels)
    if not is_known.all():
        labels = np.union1d(labels, y[~is_known])
        codes = np.searchsorted(labels, y)
    _check_labels(labels, y)
    _check_count(len(labels))
    return labels, codes


def _look_up(y: Array, labels: Array) -> tuple[Array, Array]:
    codes = (y == labels[1]).view(np.uint8) if len(labels) == 2 else labels.searchsorted(y)
    return codes, labels.take(codes, mode="clip") == y


def _check_count(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise TooLargeError(f"y has {classes:,} classes, and the limit is {MOST_CLASSES:,}: is it an id, or a number?")


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label) or label in (np.inf, -np.inf)


def _check_labels(labels: Array, y: Array) -> None:
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y contains complex numbers")
    if labels.dtype.kind in "iubUS":
        return
    values = labels[: MOST_CLASSES + 1].tolist() + labels[-1:].tolist()
    if any(map(_is_missing, values)):
        row = next(row for row, label in enumerate(y.tolist()) if _is_missing(label))
        raise ValueError(f"y contains NaN, an infinite or a missing value at row {row}")
    for label in values:
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(f"Unknown label type: y looks continuous ({label}). GDRegressor predicts numbers")


def encode(y: Array, classes: Array, weights: Floats | None) -> Array:
    """Each row's place in `classes`. A weightless row may have any label."""
    if y.dtype.kind == classes.dtype.kind and y.dtype.kind in "iubfU":
        codes, is_known = _look_up(y, classes)
    else:
        places = {label: place for place, label in enumerate(classes.tolist())}
        labels, codes = _distinct(y)
        codes = np.array([places.get(label, -1) for label in labels.tolist()], np.intp)[codes]
        is_known = codes >= 0
    if not is_known.all():
        is_stray = ~is_known if weights is None else ~is_known & (weights != 0)
        if is_stray.any():
            row = int(np.argmax(is_stray))
            _check_labels(y[row : row + 1], y)
            label = y[row : row + 1].tolist()[0]
            raise ValueError(f"y has the unknown class {label!r} at row {row}: the classes are {_listed(classes)}")
        codes = np.where(is_known, codes, 0)
    return codes


def class_factors(class_weight: object, classes: Array, totals: Floats | None) -> Floats | None:
    """What `class_weight` multiplies each class's rows by. `totals` is their weight: a stream keeps its own."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        if totals is None:
            return None
        balanced: Floats = np.divide(
            totals.sum() / np.count_nonzero(totals), totals, out=np.zeros(len(totals)), where=totals > 0
        )
        return balanced
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict from label to weight, not {class_weight!r}')
    labels = classes.tolist()
    strays = [label for label in class_weight if label not in set(labels)]
    # A fold of a cross-validation may lack a class. A stray key beside a class without one is a typing error.
    if strays and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {strays[0]!r}, but the classes are {_listed(classes)}")
    return np.array([number(f"class_weight[{label!r}]", class_weight.get(label, 1.0)) for label in labels])


def check_enough(classes: Array) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"y has {len(classes)} class with any weight ({_listed(classes)}), and a classifier needs 2 or more"
        )


def _listed(classes: Array) -> str:
    return ", ".join(map(repr, classes[:10].tolist())) + (", ..." if len(classes) > 10 else "")
